//! A finished session, and what has become of its files since.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::changes::{Change, Content};
use super::outcome::{Outcome, digest};
use crate::compare::have_same_bytes;
use crate::packed::PackedMap;
use crate::state::{Inode, Node, look_alike};
use crate::tree::{Tree, open_file_at};

pub struct Past {
    /// The folder of its first part.
    pub(super) dir: PathBuf,
    /// For a session of several parts.
    pub(super) backups: PackedMap<Inode, OsString>,
    /// The names of its parts.
    pub parts: Vec<String>,
    /// If an undo of it was interrupted, what that did is counted in, and this is the name under
    /// which it goes on.
    pub interrupted: Option<String>,
    pub outcome: Outcome,
}

/// How a path compares with what the session left there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    AsLeft,
    /// It looks the same, but something has been done to it, and there is no digest to go by.
    Touched,
    Changed,
}

impl Past {
    /// Whether it is itself an undo, and not a live session that had one among its parts.
    pub(crate) fn is_undo(&self) -> bool {
        self.dir.join(super::UNDONE).exists()
    }

    /// The content that `change` had before, from wherever it is now.
    pub fn old_content(&self, tree: &mut Tree, change: &Change) -> io::Result<File> {
        match self.place(tree, change) {
            Some(place) => tree.open_file(place),
            None => Ok(self.backup(change)?.0),
        }
    }

    /// Where the file that `change` took away still is.
    pub fn place<'a>(&self, tree: &mut Tree, change: &'a Change) -> Option<&'a Path> {
        let place = change.place()?;
        let size = self.outcome.change_at(place)?.after?.size;
        (size == change.before.as_ref()?.size && self.is_as_left(tree, place)).then_some(place)
    }

    /// Also says whether somebody else has written it, as whoever had the file open can a link.
    pub fn backup(&self, change: &Change) -> io::Result<(File, bool)> {
        let gone = || io::Error::other("its old content is gone");
        let old = change.before.as_ref();
        let old = old.filter(|_| !matches!(change.content, Content::Lost(_)));
        let old = old.ok_or_else(gone)?;
        let own = || self.dir.join(old.inode.backup_name());
        let path = self.backups.get(&old.inode).map_or_else(own, PathBuf::from);
        let (dir, name) = path.parent().zip(path.file_name()).ok_or_else(gone)?;
        let file = open_file_at(File::open(dir)?.as_fd(), name).map_err(|_| gone())?;
        let node = Node::new(&rustix::fs::fstat(&file)?);
        // A backup is named after its original, with which a copy cannot share a number.
        let is_link = *name == *node.inode.backup_name();
        Ok((
            file,
            node.size != old.size || is_link && node.modified != old.modified,
        ))
    }

    pub fn condition(&self, tree: &mut Tree, path: &Path) -> Condition {
        let change = self
            .outcome
            .change_at(path)
            .filter(|change| !change.doubtful);
        let Some((change, now)) = change.zip(tree.state(path).ok()) else {
            return Condition::Changed;
        };
        let then = self.outcome.notes.digests.get(path.as_os_str());
        let is_same = match (&now, &change.after, then) {
            _ if !look_alike(&now, &change.after) => false,
            (.., Some(then)) => tree
                .open_file(path)
                .and_then(digest)
                .is_ok_and(|now| now == then),
            (Some(now), Some(left), None) if now.is_file() && now.changed != left.changed => {
                return Condition::Touched;
            }
            _ => true,
        };
        match is_same || self.outcome.is_only_refreshed(tree, &change) {
            true => Condition::AsLeft,
            false => Condition::Changed,
        }
    }

    pub fn is_as_left(&self, tree: &mut Tree, path: &Path) -> bool {
        self.condition(tree, path) != Condition::Changed
    }

    /// Whether what stands at the path of `change` is, as far as can be told, what stood there before.
    pub fn is_back(&self, tree: &mut Tree, change: &Change) -> bool {
        let now = tree.state(&change.path);
        now.is_ok_and(|now| look_alike(&now, &change.before))
            && self.old_content(tree, change).ok().is_none_or(|old| {
                let now = tree.open_file(&change.path);
                now.and_then(|now| have_same_bytes(old, now))
                    .unwrap_or(false)
            })
    }

    pub fn tree(&self) -> Tree {
        Tree::open(&self.outcome.header.trees)
    }

    /// The workspace's folder in the state folder.
    pub(crate) fn store(&self) -> &Path {
        self.dir.ancestors().nth(2).unwrap_or(&self.dir)
    }
}
