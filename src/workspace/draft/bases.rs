//! What each of a draft's changes started from, for a three-way merge.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::state::{Node, State, Time};
use crate::stored::Format;

const FILE: (&str, Format) = ("bases", Format("cordon draft bases 1\n"));

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub started: Time,
    /// The checkout's, at the start.
    pub commit: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Bases {
    /// Every path of the upper layer, and every path of the checkout that the draft has removed.
    pub paths: BTreeMap<OsString, Base>,
    /// The commit of each run.
    pub commits: Vec<Option<String>>,
    pub last_saved: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Base {
    pub node: State,
    /// The checkout did not change here during the run that first touched the path.
    pub is_certain: bool,
    /// What the checkout came to hold when this path alone was applied.
    pub applied: State,
    pub content: Content,
    /// The draft hides what the checkout has beneath it, also whatever that gains later.
    pub covers: bool,
    pub commit: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// No merge needs it so far.
    Unwanted,
    /// It was binary, too large, or gone.
    Unsaved,
    Saved(u64),
}

impl Bases {
    pub fn read(dir: &Path) -> Result<Self, Error> {
        FILE.1.read_or_default(&dir.join(FILE.0))
    }

    pub fn write(&self, dir: &Path) -> Result<(), Error> {
        FILE.1.write(&dir.join(FILE.0), self)
    }

    pub fn get(&self, path: &Path) -> Option<&Base> {
        self.paths.get(path.as_os_str())
    }

    pub fn commit_of(&self, base: &Base) -> Option<&str> {
        self.commits.get(base.commit)?.as_deref()
    }

    /// Whether the draft hides whatever the checkout has at `path`.
    pub fn is_covered(&self, path: &Path) -> bool {
        let mut above = path.ancestors().skip(1);
        above.any(|dir| self.get(dir).is_some_and(|base| base.covers))
    }
}

/// Whether nothing has been done to a file between the two looks. A device's number may differ
/// after a restart, and Cordon's own reading of a locked file alters its time of change.
pub fn is_as(old: &State, new: &State) -> bool {
    let stamp = |node: &Node| (node.inode.number, node.size, node.modified);
    match (old, new) {
        (Some(old), Some(new)) => {
            (old.mode, &old.target) == (new.mode, &new.target)
                && (!old.is_file() || stamp(old) == stamp(new))
        }
        (old, new) => old.is_none() && new.is_none(),
    }
}
