//! What a session changed in the end.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_parser::Parser;
use sha2::{Digest as _, Sha256};

use super::changes::{Change, Changes, Content};
use crate::git::index::{self, Staged};
use crate::journal::record::{Header, Loss};
use crate::packed::{PackedMap, PathSet};
use crate::state::{Inode, Node, Time};
use crate::tree::Tree;

/// Starts the name of a file that an undo has set aside for a moment.
pub const UNDO_PREFIX: &str = ".cordon-undo-";

/// The name of the session that `part` belongs to.
pub fn whole(part: &str) -> &str {
    part.split('.').next().unwrap_or(part)
}

pub fn is_part(name: &str) -> bool {
    name.contains('.')
}

/// A file as a build tool knows it.
pub type Version = (Inode, u64, Time);

pub fn version(node: &Node) -> Version {
    (node.inode, node.size, node.modified)
}

pub type Digest = [u8; 32];

pub fn digest(file: File) -> io::Result<Digest> {
    let (mut file, mut digest) = (BufReader::with_capacity(64 << 10, file), Sha256::new());
    while let bytes @ [_, ..] = file.fill_buf()? {
        digest.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(digest.finalize().into())
}

/// What an outcome of version 1 lacks.
#[derive(Default)]
pub struct Notes {
    /// Of the files that the session wrote, as it left them.
    pub digests: PackedMap<OsStr, Digest>,
    /// When somebody else changed one of the session's paths while it ran.
    pub foreign: Vec<(OsString, Time)>,
    /// The outermost ignored directories that the session had to do with.
    pub ignored_dirs: BTreeSet<OsString>,
    /// The ignored trees that hold code, and that the session changed.
    pub code_trees: BTreeSet<OsString>,
    /// It changed what is held. Its folder says so, and the outcome's file does not.
    pub has_held: bool,
}

pub struct Outcome {
    pub header: Header,
    pub ended: Time,
    pub crashed: bool,
    pub changes: Changes,
    /// Names that did not change, of files that lost another name. In a part of a live session, all
    /// that it touched: another part may have changed them.
    pub bystanders: Changes,
    /// What was staged in each git index that the session left.
    pub staged: Vec<(Version, Digest)>,
    pub notes: Notes,
}

/// An ignored file, or an outermost ignored directory, that content has left.
pub struct IgnoredLoss {
    pub path: PathBuf,
    /// The change at `path` itself, if that removed it, moved it or put another file there.
    pub removal: Option<Change>,
    /// All that has left it has a backup, or has only moved.
    pub is_saved: bool,
}

impl Outcome {
    /// The outermost ignored directory that holds `path`, or else `path`.
    pub fn ignored_top<'a>(&self, path: &'a Path) -> &'a Path {
        let is_top = |dir: &&Path| {
            self.notes.ignored_dirs.contains(dir.as_os_str())
                || self.change_at(dir).is_some_and(|change| change.ignored)
        };
        let dirs: Vec<_> = path.ancestors().collect();
        dirs.into_iter().rfind(is_top).unwrap_or(path)
    }

    /// In order of path.
    pub fn ignored_losses(&self) -> impl Iterator<Item = IgnoredLoss> {
        // Each with whether anything is lost there.
        let mut tops = PackedMap::<OsStr, bool>::default();
        for change in self.changes.iter().filter(|change| change.ignored) {
            if change.content != Content::Nothing && change.place() != Some(&change.path) {
                let top = self.ignored_top(&change.path).as_os_str();
                tops.update(top, |it| *it |= matches!(change.content, Content::Lost(_)));
            }
        }
        let places = match tops.is_empty() {
            true => PathSet::default(),
            false => self.destinations(),
        };
        let has_left = move |change: &Change| match change.content {
            _ if change.after.is_none() => true,
            Content::Nothing => false,
            // Inode numbers are used again, so they do not tell this from a file written in place.
            Content::Lost(_) => places.contains_key(change.path.as_os_str()),
            Content::Saved | Content::At(_) => !change.stays(),
        };
        tops.into_entries().map(move |(path, is_lost)| IgnoredLoss {
            removal: self.change_at(&path).filter(&has_left),
            path,
            is_saved: !is_lost,
        })
    }

    /// The paths that old files have moved to.
    pub(super) fn destinations(&self) -> PathSet {
        let moves = self
            .changes
            .iter()
            .filter_map(|change| match change.content {
                Content::At(place) if place != change.path => Some(place),
                _ => None,
            });
        moves.collect()
    }

    /// The changes at the ignored names, outside ignored directories, that ignored files have moved to.
    pub fn ignored_arrivals(&self) -> impl Iterator<Item = Change> {
        let ignored = self.changes.iter().filter(|change| change.ignored);
        ignored
            .filter_map(|change| self.change_at(change.place()?))
            .filter(|it| it.ignored && !it.stays() && self.ignored_top(&it.path) == it.path)
    }

    /// Whether `change` left a git index that has only been refreshed since, as by `git status`.
    pub(super) fn is_only_refreshed(&self, tree: &mut Tree, change: &Change) -> bool {
        let left = change.after.as_ref().map(version);
        let then = self.staged.iter().find(|(index, _)| Some(*index) == left);
        then.is_some_and(|(_, then)| {
            let file = tree.open_file(&change.path).ok();
            file.and_then(|file| index::read::<Staged>(file, &Parser::confined())?) == Some(*then)
        })
    }

    /// Whether it may matter to an undo, be it only with the other parts of its session.
    pub(super) fn is_work(&self) -> bool {
        let matters = |change: &Change| {
            !change.ignored
                || change.after.is_none() && self.ignored_top(&change.path) == change.path
        };
        is_part(&self.header.session) && self.touched().any(|change| matters(&change))
            || self.has_changes()
    }

    /// The changes, and then the bystanders.
    pub(super) fn touched(&self) -> impl Iterator<Item = Change> {
        self.changes.iter().chain(self.bystanders.iter())
    }

    /// Whether the session is worth showing.
    pub(super) fn is_listed(&self) -> bool {
        !self.notes.code_trees.is_empty() || self.has_changes()
    }

    /// Whether it did more than build. Even `git status` rewrites the index.
    pub fn has_changes(&self) -> bool {
        let is_refresh = |change: &Change| {
            let sizes = change.before.as_ref().zip(change.after.as_ref());
            self.header
                .own
                .first()
                .is_some_and(|git_dir| change.path == git_dir.join("index"))
                && sizes.is_some_and(|(old, new)| (old.mode, old.size) == (new.mode, new.size))
        };
        let mut changes = self.changes.iter();
        self.notes.has_held
            || changes.any(|change| !change.ignored && !is_refresh(&change))
            || self.ignored_losses().any(|loss| loss.removal.is_some())
            || self.ignored_arrivals().next().is_some()
    }

    /// The changes that cannot be undone for want of the old content.
    pub fn unsaved(&self) -> impl Iterator<Item = (PathBuf, Loss)> {
        self.changes
            .iter()
            .filter_map(|change| match change.content {
                Content::Lost(loss) if !change.ignored => Some((change.path, loss)),
                _ => None,
            })
    }

    /// What the session did at `path`, or that it left a file there that it took another name from.
    pub fn change_at(&self, path: &Path) -> Option<Change> {
        self.changes.get(path).or_else(|| self.bystanders.get(path))
    }

    pub fn is_object(&self, path: &Path) -> bool {
        let git_dir = self.git_dir_of(path);
        git_dir.is_some_and(|git_dir| path.starts_with(git_dir.join("objects")))
    }

    /// The git directory that holds `path`, or is `path`. Undo treats each as one whole.
    pub fn git_dir_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        // Every change comes by here, so this much compares bytes alone.
        let bytes = path.as_os_str().as_encoded_bytes();
        let is_above = |dir: &PathBuf| bytes.starts_with(dir.as_os_str().as_encoded_bytes());
        if !bytes.contains_str(".git") && !self.header.own.last().is_some_and(is_above) {
            return None;
        }
        let root = &self.header.root;
        let is_git = |dir: &&Path| {
            let is_named_so =
                !root.starts_with(dir) && dir.as_os_str().as_encoded_bytes().ends_with(b".git");
            is_named_so || self.header.own.last().is_some_and(|common| common == dir)
        };
        let is_dir = |dir: &&Path| {
            let states = |change: Change| {
                [&change.before, &change.after]
                    .into_iter()
                    .flatten()
                    .all(Node::is_dir)
            };
            *dir != path || self.change_at(dir).is_some_and(states)
        };
        path.ancestors().filter(is_git).filter(is_dir).last()
    }
}
