//! Keeps the content that files had when the session began.
//!
//! Content belongs to an inode, not to a name, so it is kept only when that inode is about to be
//! written or to lose a name. Renames and changes of mode cost nothing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags};

use super::record::Loss;
use crate::state::{Inode, Node};
use crate::tree::{copy, create_at, open_file_at};

/// The most old content that one session keeps.
pub const SESSION_BUDGET: u64 = 1 << 30;

/// The largest file that is copied. A larger one can still be kept by a link when it is removed.
pub const FILE_BUDGET: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// Still intact in the workspace.
    Wanted,
    /// The same, but only an ignored path has had it.
    Ignored,
    /// Kept as a hard link, which a write to the original would spoil.
    Linked,
    /// Copied, or given up.
    Settled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threat {
    Write,
    Unlink,
}

pub struct Backups {
    pub dir: OwnedFd,
    files: HashMap<Inode, Status>,
    spent: u64,
}

impl Backups {
    pub fn new(dir: OwnedFd) -> Self {
        Self {
            dir,
            files: HashMap::new(),
            spent: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.files.is_empty()
    }

    /// Notes a file that predates the session. Says whether its content is newly wanted.
    pub fn want(&mut self, inode: Inode, ignored: bool) -> bool {
        let status = self.files.entry(inode).or_insert(Status::Ignored);
        let wanted = !ignored && *status == Status::Ignored;
        if wanted {
            *status = Status::Wanted;
        }
        wanted
    }

    /// Keeps the file `name` in `dir`, if it is wanted and not yet safe.
    pub fn save(
        &mut self,
        dir: BorrowedFd<'_>,
        name: &OsStr,
        node: &Node,
        threat: Threat,
    ) -> Result<(), Loss> {
        let status = match self.files.get(&node.inode) {
            None | Some(Status::Settled) => return Ok(()),
            Some(Status::Linked) if threat == Threat::Unlink => return Ok(()),
            Some(Status::Linked) => return self.detach(node),
            Some(&status) => status,
        };
        self.files.insert(node.inode, Status::Settled);
        let backup = node.inode.backup_name();
        if status == Status::Ignored {
            return Err(Loss::Ignored);
        }
        if self.spent.saturating_add(node.size) > SESSION_BUDGET {
            return Err(Loss::BudgetSpent);
        }
        // With other names left, a link would show in their link count and share their future.
        if threat == Threat::Unlink
            && node.links == 1
            && fs::linkat(dir, name, &self.dir, &backup, AtFlags::empty()).is_ok()
        {
            self.files.insert(node.inode, Status::Linked);
        } else if node.size > FILE_BUDGET {
            return Err(Loss::FileTooLarge);
        } else {
            self.copy(dir, name, &backup)
                .map_err(|_| Loss::CopyFailed)?;
        }
        self.spent += node.size;
        Ok(())
    }

    /// Replaces the link to a file, if there is one, by a copy.
    pub fn detach(&mut self, node: &Node) -> Result<(), Loss> {
        if self.files.get(&node.inode) != Some(&Status::Linked) {
            return Ok(());
        }
        self.files.insert(node.inode, Status::Settled);
        let backup = node.inode.backup_name();
        let copied = if node.size > FILE_BUDGET {
            Err(Loss::FileTooLarge)
        } else {
            self.copy(self.dir.as_fd(), backup.as_ref(), &backup)
                .map_err(|_| Loss::CopyFailed)
        };
        copied.inspect_err(|_| self.unlink(&backup, node))
    }

    /// Takes back the link to a file whose removal failed.
    pub fn release(&mut self, node: &Node) {
        if self.files.get(&node.inode) == Some(&Status::Linked) {
            self.unlink(&node.inode.backup_name(), node);
            self.files.insert(node.inode, Status::Wanted);
        }
    }

    fn unlink(&mut self, backup: &str, node: &Node) {
        let _ = fs::unlinkat(&self.dir, backup, AtFlags::empty());
        self.spent = self.spent.saturating_sub(node.size);
    }

    /// A copy gets its name only when it is whole.
    fn copy(&self, dir: BorrowedFd<'_>, name: &OsStr, backup: &str) -> io::Result<()> {
        const DRAFT: &str = "draft";
        let mut original = open_file_at(dir, name)?;
        let copied = copy(&mut original, &mut create_at(self.dir.as_fd(), DRAFT)?)
            .and_then(|()| Ok(fs::renameat(&self.dir, DRAFT, &self.dir, backup)?));
        if copied.is_err() {
            let _ = fs::unlinkat(&self.dir, DRAFT, AtFlags::empty());
        }
        copied
    }
}
