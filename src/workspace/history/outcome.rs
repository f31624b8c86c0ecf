//! What a session changed in the end.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::join::{Version, is_part, version};
use crate::git::index;
use crate::journal::record::{Header, Loss, Recorded};
use crate::state::{self, Inode, Node, State, Time};
use crate::stored;
use crate::tree::{self, SEARCH, Tree, open_file_at, state_at};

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub header: Header,
    pub ended: Time,
    pub crashed: bool,
    /// In order of path, so that a directory comes before what it holds.
    pub changes: Vec<Change>,
    /// Names that did not change, of files that lost another name. In a part of a live session, all
    /// that it touched: another part may have changed them.
    pub bystanders: Vec<Change>,
    /// What was staged in each git index that the session left.
    pub staged: Vec<(Version, [u8; 32])>,
}

impl Outcome {
    /// Compares each path in the journal with what stands there now. `taken` is the scrub's work.
    pub(crate) fn observe(
        recorded: &Recorded,
        backups: &Path,
        tree: &mut Tree,
        last_alive: Option<Time>,
        taken: &HashSet<&Path>,
    ) -> Self {
        let mut paths: Vec<_> = recorded.before.iter().collect();
        if paths.iter().all(|(_, before)| before.ignored) {
            paths.clear();
        }
        // Bytes compare faster than components do, and put a directory before its contents too.
        paths.sort_unstable_by_key(|(path, _)| path.as_os_str());
        let backup_names: HashSet<_> = fs::read_dir(backups)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name())
            .collect();
        let is_saved =
            |inode: Inode| backup_names.contains(std::ffi::OsStr::new(&inode.backup_name()));
        let mut looker = Looker { tree, dir: None };
        let (mut changes, mut bystanders) = (Vec::new(), Vec::new());
        let mut places = HashMap::new();
        let is_part = is_part(&recorded.header.session);
        for (path, before) in paths {
            let Ok(after) = looker.state(path) else {
                continue;
            };
            let (mut content, mut same) =
                (Content::Nothing, state::look_alike(&before.state, &after));
            if let Some(old) = before.state.as_ref().filter(|old| old.is_file()) {
                content = match recorded.lost.get(&old.inode) {
                    Some(&loss) => Content::Lost(loss),
                    None if is_saved(old.inode) => Content::Saved,
                    None => Content::At(path.clone()),
                };
                same = after
                    .as_ref()
                    .is_some_and(|new| looker.is_same(path, old, new, &content, backups));
            }
            let node = after
                .as_ref()
                .filter(|_| !same && !taken.contains(path.as_path()));
            let doubtful = node
                .zip(last_alive)
                .is_some_and(|(node, alive)| !node.is_dir() && node.changed > with_grace(alive));
            let stays = before
                .state
                .as_ref()
                .zip(after.as_ref())
                .is_some_and(|(old, new)| old.inode == new.inode);
            if let Some(node) = after.as_ref().filter(|node| node.is_file())
                && (stays || !places.contains_key(&node.inode))
            {
                places.insert(node.inode, path);
            }
            let change = Change {
                path: path.clone(),
                before: before.state.clone(),
                after,
                content,
                ignored: before.ignored,
                doubtful,
            };
            if !same {
                changes.push(change);
            } else if is_part && !change.ignored || stays && change.content != Content::Nothing {
                bystanders.push(change);
            }
        }
        let mut needed = HashSet::new();
        for change in &mut changes {
            let Some(old) = &change.before else { continue };
            needed.insert(old.inode);
            if let Content::At(_) = change.content {
                let place = places
                    .get(&old.inode)
                    .map(|&path| Content::At(path.clone()));
                change.content = place.unwrap_or(Content::Lost(Loss::CopyFailed));
            }
        }
        bystanders.retain(|change| {
            is_part
                || change
                    .before
                    .as_ref()
                    .is_some_and(|old| needed.contains(&old.inode))
        });
        let mut outcome = Self {
            header: recorded.header.clone(),
            ended: last_alive.unwrap_or_else(state::now),
            crashed: last_alive.is_some(),
            changes,
            bystanders,
            staged: Vec::new(),
        };
        let staged = |change: &Change| {
            let path = &change.path;
            let left = change.after.as_ref().filter(|_| path.ends_with("index"))?;
            outcome.git_dir_of(path)?;
            Some((version(left), index::staged(tree.open_file(path).ok()?)?))
        };
        let all = outcome.changes.iter().chain(&outcome.bystanders);
        outcome.staged = all.filter_map(staged).collect();
        outcome
    }

    /// Whether `change` left a git index that has only been refreshed since, as by `git status`.
    pub(super) fn is_only_refreshed(&self, tree: &mut Tree, change: &Change) -> bool {
        let left = change.after.as_ref().map(version);
        let then = self.staged.iter().find(|(index, _)| Some(*index) == left);
        then.is_some_and(|(_, then)| {
            tree.open_file(&change.path).ok().and_then(index::staged) == Some(*then)
        })
    }

    pub(crate) fn is_worth_filing(&self) -> bool {
        match is_part(&self.header.session) {
            true => self
                .changes
                .iter()
                .chain(&self.bystanders)
                .any(|change| !change.ignored),
            false => !self.is_empty(),
        }
    }

    /// Whether the session is not worth showing. Even `git status` rewrites the index.
    pub(super) fn is_empty(&self) -> bool {
        let is_refresh = |change: &Change| {
            let sizes = change.before.as_ref().zip(change.after.as_ref());
            self.header
                .own
                .first()
                .is_some_and(|git_dir| change.path == git_dir.join("index"))
                && sizes.is_some_and(|(old, new)| (old.mode, old.size) == (new.mode, new.size))
        };
        self.changes
            .iter()
            .all(|change| change.ignored || is_refresh(change))
    }

    /// The changes that cannot be undone for want of the old content.
    pub fn unsaved(&self) -> impl Iterator<Item = (&Path, Loss)> {
        self.changes
            .iter()
            .filter_map(|change| match change.content {
                Content::Lost(loss) if !change.ignored => Some((change.path.as_path(), loss)),
                _ => None,
            })
    }

    /// What the session did at `path`, or that it left a file there that it took another name from.
    pub fn change_at(&self, path: &Path) -> Option<&Change> {
        [&self.changes, &self.bystanders]
            .into_iter()
            .find_map(|list| {
                let at =
                    list.binary_search_by_key(&path.as_os_str(), |change| change.path.as_os_str());
                list.get(at.ok()?)
            })
    }

    /// The git directory that holds `path`, or is `path`. Undo treats each as one whole.
    pub fn git_dir_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let root = &self.header.root;
        let is_git = |dir: &&Path| {
            let is_named_so =
                !root.starts_with(dir) && dir.as_os_str().as_encoded_bytes().ends_with(b".git");
            is_named_so || self.header.own.last().is_some_and(|common| common == dir)
        };
        let is_dir = |dir: &&Path| {
            let states = |change: &'_ Change| {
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
    dir: Option<(&'a Path, Option<OwnedFd>)>,
}

impl<'a> Looker<'a> {
    fn state(&mut self, path: &'a Path) -> io::Result<State> {
        let Some((parent, name)) = path
            .parent()
            .zip(path.file_name())
            .filter(|(parent, _)| self.tree.covers(parent))
        else {
            return self.tree.state(path);
        };
        if self
            .dir
            .as_ref()
            .is_none_or(|(open, _)| open.as_os_str() != parent.as_os_str())
        {
            self.dir = match self.tree.dir(parent, SEARCH) {
                Err(error) if tree::is_absent(&error) => Some((parent, None)),
                dir => Some((parent, Some(dir?))),
            };
        }
        let Some((_, Some(dir))) = &self.dir else {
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

fn have_same_bytes(one: File, other: File) -> io::Result<bool> {
    let (mut one, mut other) = (BufReader::new(one), BufReader::new(other));
    loop {
        let (these, those) = (one.fill_buf()?, other.fill_buf()?);
        let length = these.len().min(those.len());
        if length == 0 || these[..length] != those[..length] {
            return Ok(these.is_empty() && those.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

pub(super) fn open_backup(dir: &Path, inode: Inode) -> io::Result<File> {
    open_file_at(File::open(dir)?.as_fd(), inode.backup_name().as_ref())
}
