//! A session's changes, by path.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::journal::record::Loss;
use crate::packed::{PackedMap, Value};
use crate::state::State;
use crate::stored;

/// Where the content is that a path had before.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// It was no regular file.
    Nothing,
    Saved,
    /// The session left the file itself unwritten, at this path.
    At(#[serde(with = "stored::path")] PathBuf),
    Lost(Loss),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "stored::path")]
    pub path: PathBuf,
    pub before: State,
    pub after: State,
    pub content: Content,
    /// Git ignores it. It is listed only so that it can go along with its directory.
    pub ignored: bool,
    /// It changed after the last sign of life of a session that crashed, perhaps by the user's hand.
    pub doubtful: bool,
}

impl Change {
    /// Whether the path has the inode that it had.
    pub fn stays(&self) -> bool {
        let both = self.before.as_ref().zip(self.after.as_ref());
        both.is_some_and(|(old, new)| old.inode == new.inode)
    }

    /// Where the session left the old file, unwritten.
    pub fn place(&self) -> Option<&Path> {
        match &self.content {
            Content::At(place) => Some(place),
            _ => None,
        }
    }
}

/// A change without its path. The content is `None` where the old file is still at that path.
type Entry = (bool, bool, State, State, Option<Content>);

/// In order of path, so that a directory comes before what it holds.
#[derive(Default)]
pub struct Changes(PackedMap<OsStr, Entry>);

fn change((path, (ignored, doubtful, before, after, content)): (PathBuf, Entry)) -> Change {
    Change {
        content: content.unwrap_or_else(|| Content::At(path.clone())),
        path,
        before,
        after,
        ignored,
        doubtful,
    }
}

impl Changes {
    pub fn insert(&mut self, change: Change) {
        let is_here = change.place() == Some(&change.path);
        let content = (!is_here).then_some(change.content);
        let entry = (
            change.ignored,
            change.doubtful,
            change.before,
            change.after,
            content,
        );
        self.0.insert(change.path.as_os_str(), entry);
    }

    pub fn get(&self, path: &Path) -> Option<Change> {
        let entry = self.0.get(path.as_os_str())?;
        Some(change((path.to_owned(), entry)))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Change> {
        self.0.iter().map(change)
    }

    /// Empties it as it goes.
    pub fn drain(&mut self) -> impl Iterator<Item = Change> + use<> {
        std::mem::take(&mut self.0).into_entries().map(change)
    }

    /// The changes at the paths of `map`, which has no others, each with its value there.
    pub fn among<'a, V: Value>(
        &'a self,
        map: &'a PackedMap<OsStr, V>,
    ) -> impl Iterator<Item = (Change, V)> {
        let mut all = self.0.iter();
        map.iter().map_while(move |(path, value)| {
            let found = all.find(|(other, _)| other.as_os_str() == path.as_os_str())?;
            Some((change(found), value))
        })
    }
}
