//! Finds a session's outcome, by comparing each path in its journal with what stands there now.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_parser::Parser;
use cordon_text::progress;
use rustix::fs::{Mode, OFlags};
use sha2::{Digest as _, Sha256};

use super::changes::{Change, Changes, Content};
use super::ignored;
use super::outcome::{Digest, Notes, Outcome, UNDO_PREFIX, digest, is_part, version};
use crate::compare::have_same_bytes;
use crate::git::index::{self, Staged};
use crate::journal::record::{Loss, Recorded};
use crate::journal::{FILE_BUDGET, SESSION_BUDGET};
use crate::packed::{PackedMap, PathSet};
use crate::state::{self, Inode, Node, State, Time};
use crate::tree::{self, SEARCH, Tree, copy, open_file_at, state_at};

/// How much of what a session wrote is read again for digests.
const DIGEST_BUDGET: u64 = 64 << 20;
/// A smaller file is read in one call.
const SMALL: u64 = 256 << 10;

/// How a session ended.
pub struct End<'a> {
    /// Its folder, with its backups.
    pub dir: &'a Path,
    /// Set after a crash.
    pub last_alive: Option<Time>,
    /// Where the scrub has taken something.
    pub taken: HashSet<&'a Path>,
    pub is_undo: bool,
    pub parser: &'a Parser,
}

pub fn observe(recorded: &Recorded, tree: &mut Tree, end: &End<'_>) -> Outcome {
    let mut outcome = Outcome {
        header: recorded.header.clone(),
        ended: end.last_alive.unwrap_or_else(state::now),
        crashed: end.last_alive.is_some(),
        changes: Changes::default(),
        bystanders: Changes::default(),
        staged: Vec::new(),
        notes: Notes::default(),
    };
    let as_set = |paths: Vec<PathBuf>| paths.into_iter().map(OsString::from).collect();
    outcome.notes.code_trees = as_set(ignored::code_trees(recorded, tree));
    if end.is_undo
        || recorded.before.iter().any(|(_, before)| !before.ignored)
        || ignored::has_any_left(recorded, tree)
    {
        outcome.notes.ignored_dirs = as_set(recorded.ignored_dirs.clone());
        compare(&mut outcome, recorded, tree, end);
        back_up_hidden(&outcome, tree, end.dir);
        take_digests(&mut outcome, tree, end.parser);
    }
    outcome
}

fn compare(outcome: &mut Outcome, recorded: &Recorded, tree: &mut Tree, end: &End<'_>) {
    let backups = fs::read_dir(end.dir).into_iter().flatten().flatten();
    let backups: PathSet = backups.map(|entry| entry.file_name()).collect();
    let mut looker = Looker { tree, dir: None };
    let mut places = PackedMap::<Inode, OsString>::default();
    let is_part = end.is_undo || is_part(&recorded.header.session);
    let mut foreign = recorded.foreign.clone();
    let all = recorded.before.iter();
    for (path, before) in progress::each("comparing the files", recorded.before.len(), all) {
        let path = &path;
        let Ok(mut after) = looker.state(path) else {
            continue;
        };
        if let Some(node) = &mut after {
            node.inode = *recorded.reused.get(&node.inode).unwrap_or(&node.inode);
        }
        let (mut content, mut same) = (Content::Nothing, state::look_alike(&before.state, &after));
        if let Some(old) = before.state.as_ref().filter(|old| old.is_file()) {
            content = match recorded.lost.get(&old.inode) {
                Some(loss) => Content::Lost(loss),
                None if backups.contains_key(OsStr::new(&old.inode.backup_name())) => {
                    Content::Saved
                }
                None => Content::At(path.clone()),
            };
            same = after
                .as_ref()
                .is_some_and(|new| looker.is_same(path, old, new, &content, end.dir));
        }
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let is_undos_own = end.is_undo && name.starts_with(UNDO_PREFIX.as_bytes());
        let left = after.as_ref();
        let left = left.filter(|_| !same && !is_undos_own && !end.taken.contains(path.as_path()));
        let doubtful = left
            .zip(end.last_alive)
            .is_some_and(|(node, alive)| !node.is_dir() && node.changed > with_grace(alive));
        let closed = left.zip(recorded.closed.get(path.as_os_str()));
        let changed = closed.and_then(|(node, closed)| node.changed_after(closed));
        foreign.extend(changed.map(|time| (path.clone(), time)));
        let change = Change {
            path: path.clone(),
            before: before.state,
            after,
            content,
            ignored: before.ignored && !is_undos_own,
            doubtful,
        };
        if let Some(node) = change.after.as_ref().filter(|node| node.is_file())
            && (change.stays() || !places.contains_key(&node.inode))
        {
            places.insert(&node.inode, path.into());
        }
        if !same {
            outcome.changes.insert(change);
        } else if is_part && !change.ignored || change.stays() && change.content != Content::Nothing
        {
            outcome.bystanders.insert(change);
        }
    }
    let mut needed = PackedMap::default();
    for mut change in outcome.changes.drain() {
        if let Some(old) = &change.before {
            needed.insert(&old.inode, ());
            if let Content::At(_) = change.content {
                let place = places.get(&old.inode).map(PathBuf::from);
                change.content = place.map_or(Content::Lost(Loss::CopyFailed), Content::At);
            }
        }
        outcome.changes.insert(change);
    }
    let is_needed = |old: &Node| needed.contains_key(&old.inode);
    for change in outcome.bystanders.drain() {
        if is_part || change.before.as_ref().is_some_and(is_needed) {
            outcome.bystanders.insert(change);
        }
    }
    let foreign = foreign.into_iter().map(|(path, time)| (path.into(), time));
    outcome.notes.foreign = foreign.collect();
}

/// Copies what has moved to an ignored name, where a later command could destroy it unrecorded.
fn back_up_hidden(outcome: &Outcome, tree: &mut Tree, dir: &Path) {
    let mut left = SESSION_BUDGET;
    for change in outcome.changes.iter().filter(|change| !change.ignored) {
        if let (Some(old), Content::At(place)) = (&change.before, &change.content)
            && *place != change.path
            && outcome.change_at(place).is_some_and(|it| it.ignored)
            && old.size <= left.min(FILE_BUDGET)
            && let Ok(file) = tree.open_file(place)
        {
            left -= old.size;
            back_up(file, dir, old.inode);
        }
    }
}

/// Adds a backup to a session's folder. Undo finds out for itself whether there is one.
pub fn back_up(mut file: File, dir: &Path, inode: Inode) {
    let backup = dir.join(inode.backup_name());
    let _ = cordon_files::replace_at(rustix::fs::CWD, backup, |to| copy(&mut file, to));
}

/// Of what the session wrote, and so an undo would destroy. Git's objects never change.
fn take_digests(outcome: &mut Outcome, tree: &mut Tree, parser: &Parser) {
    let moved = outcome.destinations();
    let (mut digests, mut staged, mut left) = (PackedMap::default(), Vec::new(), DIGEST_BUDGET);
    let mut looker = Looker { tree, dir: None };
    let count = outcome.changes.count() + outcome.bystanders.count();
    for change in progress::each("reading what was written", count, outcome.touched()) {
        let (path, Some(node)) = (&change.path, &change.after) else {
            continue;
        };
        if path.ends_with("index") && outcome.git_dir_of(path).is_some() {
            let index = looker
                .tree
                .open_file(path)
                .ok()
                .and_then(|file| index::read::<Staged>(file, parser)?);
            staged.extend(index.map(|index| (version(node), index)));
        }
        if node.is_file()
            && !change.ignored
            && node.size <= left
            && !moved.contains_key(path.as_os_str())
            && change.place() != Some(path)
            && !outcome.is_object(path)
            && let Ok(digest) = looker.digest(path, node.size)
        {
            left -= node.size;
            digests.insert(path.as_os_str(), digest);
        }
    }
    (outcome.notes.digests, outcome.staged) = (digests, staged);
}

/// Allows for a sign of life that came late on a busy machine, and for a sandbox's time to die.
fn with_grace((seconds, nanos): Time) -> Time {
    const GRACE_NANOS: u32 = 20_000_000;
    let nanos = nanos + GRACE_NANOS;
    (
        seconds + i64::from(nanos / 1_000_000_000),
        nanos % 1_000_000_000,
    )
}

/// Looks at paths in sorted order, keeping the last directory open.
struct Looker<'a> {
    tree: &'a mut Tree,
    dir: Option<(PathBuf, Option<OwnedFd>)>,
}

impl Looker<'_> {
    /// The directory at `path`, if there is one.
    fn dir(&mut self, path: &Path) -> io::Result<Option<&OwnedFd>> {
        let is_other = |(open, _): &(PathBuf, _)| open.as_os_str() != path.as_os_str();
        if self.dir.as_ref().is_none_or(is_other) {
            self.dir = match self.tree.dir(path, SEARCH) {
                Err(error) if tree::is_absent(&error) => Some((path.to_owned(), None)),
                dir => Some((path.to_owned(), Some(dir?))),
            };
        }
        Ok(self.dir.as_ref().and_then(|(_, dir)| dir.as_ref()))
    }

    /// Of the file that has just been found at `path`, with this size.
    fn digest(&mut self, path: &Path, size: u64) -> io::Result<Digest> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let flags = flags | cordon_sys::portable::UNSEEN;
        if size < SMALL
            && let Some((parent, name)) = path.parent().zip(path.file_name())
            && let Ok(Some(dir)) = self.dir(parent)
            && let Ok(file) = rustix::fs::openat(dir, name, flags, Mode::empty())
            // There is room for a byte more, so a count of `size` shows that it ends there.
            && let mut bytes = vec![0; size as usize + 1]
            && File::from(file).read(&mut bytes).ok() == Some(size as usize)
        {
            return Ok(Sha256::digest(&bytes[..size as usize]).into());
        }
        self.tree.open_file(path).and_then(digest)
    }

    fn state(&mut self, path: &Path) -> io::Result<State> {
        let Some((parent, name)) = path
            .parent()
            .zip(path.file_name())
            .filter(|(parent, _)| self.tree.covers(parent))
        else {
            return self.tree.state(path);
        };
        let Some(dir) = self.dir(parent)? else {
            return Ok(None);
        };
        match state_at(dir.as_fd(), name)? {
            // Only the tree knows the true mode of a directory that it has opened up.
            Some(node) if node.is_dir() => self.tree.state(path),
            state => Ok(state),
        }
    }

    /// Whether the file that [`Self::state`] just found is, but for its times, the one from before.
    fn is_same(
        &self,
        path: &Path,
        old: &Node,
        new: &Node,
        content: &Content,
        backups: &Path,
    ) -> bool {
        if (old.mode, old.size) != (new.mode, new.size) {
            return false;
        }
        match (content, &self.dir, path.file_name()) {
            _ if old.is_untouched(new) => true,
            // Another file with the same bytes has other names, which undo must part it from.
            _ if old.inode != new.inode && old.links.max(new.links) > 1 => false,
            (Content::At(_), ..) => old.inode == new.inode,
            (Content::Saved, Some((_, Some(dir))), Some(name)) => {
                let files = open_backup(backups, old.inode)
                    .and_then(|old| Ok((old, open_file_at(dir.as_fd(), name)?)));
                files
                    .and_then(|(old, new)| have_same_bytes(old, new))
                    .unwrap_or(false)
            }
            _ => false,
        }
    }
}

fn open_backup(dir: &Path, inode: Inode) -> io::Result<File> {
    open_file_at(File::open(dir)?.as_fd(), inode.backup_name().as_ref())
}
