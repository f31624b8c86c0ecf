//! Saves the content that files had when the session began.
//!
//! Content belongs to an inode, not to a name, so it is saved only when that inode is about to be
//! written or to lose a name. Renames and changes of mode cost nothing.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cordon_files::replace_at;
use cordon_sys::portable;
use rustix::fs::{self, AtFlags};
use serde::{Deserialize, Serialize};

use super::record::Loss;
use crate::packed::PackedMap;
use crate::state::{Inode, Node, Time};
use crate::tree::{copy, open_file_at};

/// The most old content that one session saves.
pub const SESSION_BUDGET: u64 = 1 << 30;

/// The largest file that is copied. A larger one can still be saved by a link when it is removed.
pub const FILE_BUDGET: u64 = 128 << 20;

/// Ignored files have a budget of their own, so that they cannot crowd out the others.
const IGNORED_BUDGET: u64 = 256 << 20;

/// How much is done to save a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Care {
    /// It lies in an ignored directory.
    Nothing,
    /// It is ignored by its own name, and is worth a link but no copy.
    Link,
    /// It was ignored, and has moved to where an undo would remove it.
    Moved,
    Full,
    /// An undo saves all that it removes, whatever its size.
    Unlimited,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Status {
    /// Still in the workspace, unwritten.
    Intact,
    /// Saved as a hard link, which a write to the original would spoil.
    Linked,
    /// Copied, or given up.
    Settled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threat {
    Write,
    Unlink,
}

/// A file as the session first found it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Original {
    /// What the journal calls it: its inode, unless an earlier file had that number.
    id: Inode,
    size: u64,
    modified: Time,
    links: u64,
    care: Care,
    status: Status,
}

pub struct Backups {
    pub dir: OwnedFd,
    files: PackedMap<Inode, Original>,
    spent: u64,
    spent_on_ignored: u64,
}

impl Backups {
    pub fn new(dir: OwnedFd) -> Self {
        Self {
            dir,
            files: PackedMap::default(),
            spent: 0,
            spent_on_ignored: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.files.is_empty()
    }

    /// Notes a file that the session has not made, and gives its name in the journal. The kernel
    /// hands a removed file's number to the next, so a known number may be another file by now.
    pub fn identify(&mut self, node: &Node) -> Inode {
        let id = match self.files.get(&node.inode) {
            None => node.inode,
            Some(known)
                if known.status != Status::Settled
                    && (known.size, known.modified) == (node.size, node.modified) =>
            {
                return known.id;
            }
            Some(known) => known.id.successor(),
        };
        let original = Original {
            id,
            size: node.size,
            modified: node.modified,
            links: node.links,
            care: Care::Nothing,
            status: Status::Intact,
        };
        self.files.insert(&node.inode, original);
        id
    }

    /// Whether the file had several names from the start, and only ignored ones are known so far.
    pub fn is_shared_and_ignored(&self, node: &Node) -> bool {
        let file = self.files.get(&node.inode);
        file.is_some_and(|file| file.links > 1 && file.care < Care::Full)
    }

    /// Says whether that is more care than the file had.
    pub fn want(&mut self, inode: Inode, care: Care) -> bool {
        let file = self.files.get_mut(&inode).filter(|file| file.care < care);
        file.map(|file| file.care = care).is_some()
    }

    /// Saves the file `name` in `dir`, if it is wanted and not yet safe.
    pub fn save(
        &mut self,
        dir: BorrowedFd<'_>,
        name: &OsStr,
        node: &Node,
        threat: Threat,
    ) -> Result<(), (Inode, Loss)> {
        let file = match self.files.get(&node.inode) {
            Some(file) if file.status == Status::Intact => file,
            Some(_) if threat == Threat::Write => return self.detach(node),
            _ => return Ok(()),
        };
        let saved = self.link_or_copy(dir, name, node, file, threat);
        // An undo leaves alone what it cannot save, and so must be told again.
        if saved.is_ok() || file.care != Care::Unlimited {
            self.set(node, saved.unwrap_or(Status::Settled));
        }
        saved.map(drop).map_err(|loss| match file.care {
            Care::Full | Care::Unlimited => (file.id, loss),
            _ => (file.id, Loss::Ignored),
        })
    }

    fn link_or_copy(
        &mut self,
        dir: BorrowedFd<'_>,
        name: &OsStr,
        node: &Node,
        file: Original,
        threat: Threat,
    ) -> Result<Status, Loss> {
        let left = match file.care {
            Care::Nothing => return Err(Loss::Ignored),
            Care::Link | Care::Moved => IGNORED_BUDGET.saturating_sub(self.spent_on_ignored),
            Care::Full => SESSION_BUDGET.saturating_sub(self.spent),
            Care::Unlimited => u64::MAX,
        };
        if node.size > left {
            return Err(Loss::BudgetSpent);
        }
        let backup = file.id.backup_name();
        let may_copy = file.care >= Care::Moved && node.size <= FILE_BUDGET;
        // A link shares the file's future: other names stay, and a writer goes on writing. A link
        // whose time has changed is later taken for one that was written.
        let is_still = || {
            node.modified == file.modified
                && !open_file_at(dir, name).is_ok_and(portable::has_writer)
        };
        let status = if threat == Threat::Unlink
            && node.links == 1
            && (!may_copy || is_still())
            && fs::linkat(dir, name, &self.dir, &backup, AtFlags::empty()).is_ok()
        {
            Status::Linked
        } else if may_copy || file.care == Care::Unlimited {
            self.copy(dir, name, &backup)?;
            Status::Settled
        } else {
            return Err(Loss::FileTooLarge);
        };
        let spent = self.spent_on(file);
        *spent = spent.saturating_add(node.size);
        Ok(status)
    }

    /// Replaces the link to a file, if there is one, by a copy.
    pub fn detach(&mut self, node: &Node) -> Result<(), (Inode, Loss)> {
        let Some(file) = self.linked(node) else {
            return Ok(());
        };
        self.set(node, Status::Settled);
        let backup = file.id.backup_name();
        let copied = if node.size > FILE_BUDGET {
            Err(Loss::FileTooLarge)
        } else {
            self.copy(self.dir.as_fd(), backup.as_ref(), &backup)
        };
        copied.map_err(|loss| {
            self.unlink(file, node);
            (file.id, loss)
        })
    }

    /// Takes back the link to a file whose removal failed.
    pub fn release(&mut self, node: &Node) {
        if let Some(file) = self.linked(node) {
            self.unlink(file, node);
            self.set(node, Status::Intact);
        }
    }

    /// Lets a file go unsaved, and gives its name in the journal.
    pub fn give_up(&mut self, node: &Node) -> Option<Inode> {
        self.set(node, Status::Settled);
        self.files.get(&node.inode).map(|file| file.id)
    }

    fn linked(&self, node: &Node) -> Option<Original> {
        let file = self.files.get(&node.inode);
        file.filter(|file| file.status == Status::Linked)
    }

    fn set(&mut self, node: &Node, status: Status) {
        if let Some(file) = self.files.get_mut(&node.inode) {
            file.status = status;
        }
    }

    fn spent_on(&mut self, file: Original) -> &mut u64 {
        match file.care < Care::Full {
            true => &mut self.spent_on_ignored,
            false => &mut self.spent,
        }
    }

    fn unlink(&mut self, file: Original, node: &Node) {
        let _ = fs::unlinkat(&self.dir, file.id.backup_name(), AtFlags::empty());
        let spent = self.spent_on(file);
        *spent = spent.saturating_sub(node.size);
    }

    fn copy(&self, dir: BorrowedFd<'_>, name: &OsStr, backup: &str) -> Result<(), Loss> {
        let fill = |to: &mut _| copy(&mut open_file_at(dir, name)?, to);
        let copied = replace_at(&self.dir, backup, fill);
        copied.map(drop).map_err(|_| Loss::CopyFailed)
    }
}
