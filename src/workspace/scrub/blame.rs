//! Tells what a session did from what the user had there before.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::git::content::Mark;
use crate::git::marks::VALID_HEAD;
use crate::git::names::in_dot_git;
use crate::journal::record::Recorded;
use crate::state::{Inode, Node};
use crate::tree::Tree;

pub struct Blame<'a> {
    recorded: &'a Recorded,
    /// The session's folder, with the content that it saved.
    backups: &'a Path,
    unknown: HashSet<&'a Path>,
    /// Where a session that overlapped this one made or armed a repository. This session may have
    /// taken that one's work for the user's, or hold a descriptor of a file that was moved there.
    distrusted: HashSet<&'a Path>,
    /// Files that Cordon itself has put back as the user had them.
    vouched: HashSet<PathBuf>,
    /// The files in git directories that the session found at some path, and that path.
    in_git: OnceCell<HashMap<Inode, (PathBuf, Node)>>,
    /// The marks that the user's files had, by the files' paths at the start.
    marks: OnceCell<HashSet<(PathBuf, Mark)>>,
    /// Where the configuration of each whole repository stood at the start.
    configs: OnceCell<HashMap<Inode, PathBuf>>,
    /// All that differs now, by inode.
    altered: Option<HashSet<Inode>>,
}

impl<'a> Blame<'a> {
    pub fn new(
        recorded: &'a Recorded,
        backups: &'a Path,
        distrusted: &'a [PathBuf],
        vouched: HashSet<PathBuf>,
    ) -> Self {
        Self {
            recorded,
            backups,
            unknown: recorded.unknown.iter().map(PathBuf::as_path).collect(),
            distrusted: distrusted.iter().map(PathBuf::as_path).collect(),
            vouched,
            in_git: OnceCell::new(),
            marks: OnceCell::new(),
            configs: OnceCell::new(),
            altered: None,
        }
    }

    pub fn vouch_for(&mut self, path: &Path) {
        self.vouched.insert(path.to_owned());
    }

    /// Whether what stands at the real path `path` is the session's doing.
    pub fn changed(&mut self, tree: &mut Tree, path: &Path) -> bool {
        if !tree.covers(path) || self.vouched.contains(path) || self.is_guarded(path) {
            return false;
        }
        let now = match tree.state(path) {
            Ok(Some(now)) => now,
            state => return state.is_err(),
        };
        if is_within(&self.unknown, path) {
            true
        } else if is_within(&self.distrusted, path) && !now.is_dir() {
            now.changed >= self.recorded.header.settled || self.differs(path, &now)
        } else if self.recorded.before.contains_key(path) {
            self.differs(path, &now)
        } else {
            // The session may have reached it by another link, or in another letter case.
            self.altered(tree).contains(&now.inode)
        }
    }

    pub fn is_guarded(&self, path: &Path) -> bool {
        let mut guarded = self.recorded.header.guarded.iter();
        guarded.any(|guarded| path.starts_with(guarded))
    }

    /// Whether the journal may not know of all that the session did beneath `dir`.
    pub fn is_distrusted(&self, dir: &Path) -> bool {
        is_within(&self.distrusted, dir) || is_within(&self.unknown, dir)
    }

    /// Whether the session touched `path`, be that only to move it, or to save vetted configuration.
    pub fn touched(&self, path: &Path) -> bool {
        self.recorded.before.contains_key(path) && !self.vouched.contains(path)
    }

    /// Whether the session made `path`, or moved something there, where nothing stood.
    pub fn arrived(&self, path: &Path) -> bool {
        let before = self.recorded.before.get(path);
        self.touched(path) && before.is_some_and(|before| before.state.is_none())
    }

    /// Whether the user's own file at `path` had this line.
    pub fn had(&self, path: &Path, mark: Mark) -> bool {
        let marks = self.marks.get_or_init(|| {
            let before = self.recorded.before.iter();
            let marks = before.flat_map(|(path, before)| std::iter::repeat(path).zip(before.marks));
            marks.collect()
        });
        self.original(path).is_some() && marks.contains(&(path.to_owned(), mark))
    }

    /// Whether the file at `path` had this line already, in a repository that the session moved.
    pub fn brought(&self, tree: &mut Tree, path: &Path, mark: Mark) -> bool {
        let configs = self.configs.get_or_init(|| {
            let was_there = |path: &Path| self.original(path).is_some();
            let was_whole = |config: &Path| {
                let head = self.original(&config.with_file_name("HEAD"));
                head.is_some_and(|(_, marks)| marks.contains(&VALID_HEAD))
                    && ["objects", "refs"]
                        .iter()
                        .all(|name| was_there(&config.with_file_name(name)))
            };
            let paths = self.recorded.before.keys();
            let paths = paths.filter(|path| path.ends_with("config") && was_whole(path));
            paths
                .filter_map(|path| Some((self.original(&path)?.0.inode, path)))
                .collect()
        });
        let now = tree.state(path).ok().flatten();
        let origin = now.and_then(|now| configs.get(&now.inode));
        origin.is_some_and(|origin| self.had(origin, mark))
    }

    fn differs(&self, path: &Path, now: &Node) -> bool {
        match self.recorded.before.get(path).map(|before| before.state) {
            None => false,
            Some(Some(old)) if old.is_untouched(now) || self.is_intact(&old, now) => false,
            Some(_) => !self.rode_along(path, now),
        }
    }

    /// Whether only such things as a file's times have changed.
    fn is_intact(&self, old: &Node, now: &Node) -> bool {
        old.is_file()
            && (old.inode, old.links, old.mode & 0o111) == (now.inode, now.links, now.mode & 0o111)
            && !self.recorded.lost.contains_key(&old.inode)
            && !self.backups.join(old.inode.backup_name()).exists()
    }

    /// Whether the file at `path` is still `old`, with the content that it had.
    pub fn is_unwritten(&self, tree: &mut Tree, path: &Path, old: &Node) -> bool {
        let now = tree.state(path).ok().flatten();
        now.is_some_and(|now| now.inode == old.inode) && self.is_intact(old, old)
    }

    /// Whether it is the user's own, and has only been moved with its whole `.git`.
    fn rode_along(&self, path: &Path, now: &Node) -> bool {
        let in_git = self.in_git.get_or_init(|| {
            let found = self
                .recorded
                .before
                .iter()
                .filter(|(path, _)| from_dot_git(path).is_some());
            let nodes = found.filter_map(|(path, before)| Some((path, before.state?)));
            nodes
                .map(|(path, node)| (node.inode, (path, node)))
                .collect()
        });
        in_git.get(&now.inode).is_some_and(|(origin, old)| {
            self.is_same_git_dir(origin, path)
                && old.is_untouched(now)
                && (old.is_dir() || old.changed < self.recorded.header.settled)
        })
    }

    /// Whether `path` has the place that `origin` had in its `.git`, and that very directory around it.
    /// `git submodule absorbgitdirs` gives it another name.
    fn is_same_git_dir(&self, origin: &Path, path: &Path) -> bool {
        let depth = from_dot_git(origin).map_or(0, |end| end.iter().count() - 1);
        let Some((from, to)) = origin
            .ancestors()
            .nth(depth)
            .zip(path.ancestors().nth(depth))
        else {
            return false;
        };
        let (old, now) = (self.recorded.before.get(from), rustix::fs::lstat(to).ok());
        let old = old.and_then(|before| before.state);
        origin.strip_prefix(from) == path.strip_prefix(to)
            && in_dot_git(to)
            && old
                .zip(now)
                .is_some_and(|(old, now)| old.inode == Node::new(&now).inode)
    }

    fn altered(&mut self, tree: &mut Tree) -> &HashSet<Inode> {
        let altered = self.altered.take().unwrap_or_else(|| {
            let paths = self.recorded.before.keys();
            let nodes = paths.filter_map(|path| Some((tree.state(&path).ok()??, path)));
            let altered = nodes.filter(|(now, path)| !now.is_dir() && self.differs(path, now));
            altered.map(|(now, _)| now.inode).collect()
        });
        self.altered.insert(altered)
    }

    /// What stood at `path` at the start, if that is known and was the user's.
    pub fn original(&self, path: &Path) -> Option<(Node, Vec<Mark>)> {
        let before = self.recorded.before.get(path)?;
        let node = before.state?;
        let is_suspect =
            is_within(&self.distrusted, path) && node.changed >= self.recorded.header.settled;
        (!is_suspect && !is_within(&self.unknown, path)).then_some((node, before.marks))
    }

    /// The piece with which the session made a repository of `git_dir`, if it did.
    pub fn new_piece(&mut self, tree: &mut Tree, git_dir: &Path) -> Option<PathBuf> {
        let has_moved = self
            .recorded
            .before
            .get(git_dir)
            .is_some_and(|before| before.state.is_none());
        if self.recorded.header.own.iter().any(|own| own == git_dir)
            || has_moved && !self.changed(tree, git_dir)
        {
            return None;
        }
        let pieces = ["HEAD", "commondir", "refs", "objects"].map(|name| git_dir.join(name));
        pieces.into_iter().find(|piece| {
            let was_there = |(_, marks): (_, Vec<Mark>)| {
                !piece.ends_with("HEAD") || marks.contains(&VALID_HEAD)
            };
            !self.original(piece).is_some_and(was_there) && self.changed(tree, piece)
        })
    }
}

fn is_within(tops: &HashSet<&Path>, path: &Path) -> bool {
    !tops.is_empty() && path.ancestors().any(|dir| tops.contains(dir))
}

/// The end of `path` from its last `.git` on.
fn from_dot_git(path: &Path) -> Option<&Path> {
    let dot_git = path.ancestors().find(|dir| dir.ends_with(".git"))?;
    path.strip_prefix(dot_git.parent()?).ok()
}
