//! Finds the workspace around a directory.
//!
//! The search is git's: upwards, within one file system, trying `.git` and then the directory
//! itself. What it finds becomes writable, so wherever git would trust a file that anyone could
//! have put there, the answer here is the narrower one.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cordon_files::resolve;

use super::git::HostGit;
use super::git::content::{Meaning, Role};
use super::git::layout::{GitDir, dot_git_target};
use super::git::names::Syntax;
use super::{Doing, Error, Workspace};

impl Workspace {
    /// The repository that holds `start`, or else `start` alone.
    pub fn discover(start: &Path, host: &HostGit) -> Result<Self, Error> {
        let start = fs::canonicalize(start).doing("find", start)?;
        let origin = fs::metadata(&start).doing("inspect", &start)?;
        for dir in start.ancestors() {
            let (marker, found) = match fs::symlink_metadata(dir.join(".git")) {
                Ok(marker) => (marker, Self::with_dot_git(dir, host)),
                Err(_) => match (GitDir::open(dir), fs::symlink_metadata(dir.join("HEAD"))) {
                    (Some(bare), Ok(marker)) => (marker, Some(Self::verified(dir, bare, host))),
                    _ => continue,
                },
            };
            // Git would search on past a broken `.git`. Then a command could gain the
            // repository around its own for the next run, by spoiling its `HEAD`.
            match found {
                Some(found) if dir == start || may_widen_to(dir, &marker, &origin, &host.home) => {
                    return Ok(found);
                }
                _ => break,
            }
        }
        Ok(Self::plain(&start, host))
    }

    /// A workspace that is no repository.
    pub fn plain(root: &Path, host: &HostGit) -> Self {
        Self {
            root: root.to_owned(),
            git_dir: None,
            common_dir: None,
            host: host.clone(),
        }
    }

    fn with_dot_git(root: &Path, host: &HostGit) -> Option<Self> {
        let git = GitDir::open(&dot_git_target(root)?)?;
        Some(Self::verified(root, git, host))
    }

    /// Takes `git` for the directory of `root` if it lies inside, or names `root` in return.
    fn verified(root: &Path, git: GitDir, host: &HostGit) -> Self {
        let inside = git.path.starts_with(root) && git.common.starts_with(root);
        if !inside && !is_worktree_of(root, &git) && !is_submodule_of(root, &git, host) {
            return Self::plain(root, host);
        }
        Self {
            root: root.to_owned(),
            git_dir: Some(git.path),
            common_dir: Some(git.common),
            host: host.clone(),
        }
    }
}

pub(super) fn is_worktree_of(root: &Path, git: &GitDir) -> bool {
    // The far end has to be out of the tree's own reach, or it proves nothing.
    !git.path.starts_with(root) && git.linked_tree().is_some_and(|tree| tree == root)
}

pub(super) fn is_submodule_of(root: &Path, git: &GitDir, host: &HostGit) -> bool {
    // Sparse checkouts move the key to `config.worktree`.
    let files = ["config", "config.worktree"].into_iter();
    let lines = files.flat_map(|name| host.inspect(Syntax::Config, &git.path.join(name)));
    let mut trees = lines.flatten().filter_map(|line| match line.meaning {
        Meaning::Path(Role::WorkTree { .. }, tree) => Some(tree),
        _ => None,
    });
    git.path == git.common
        && !root.starts_with(&git.path)
        && trees
            .next_back()
            .is_some_and(|tree| resolve(&git.path.join(tree)) == root)
}

/// Whether a repository at `dir` may stand for a start directory somewhere beneath it.
fn may_widen_to(dir: &Path, marker: &Metadata, origin: &Metadata, home: &Path) -> bool {
    const STICKY_AND_OPEN: u32 = 0o1002;
    let Ok(metadata) = fs::metadata(dir) else {
        return false;
    };
    let user = rustix::process::geteuid().as_raw();
    let trusted = |owner| owner == user || owner == origin.uid();
    // A repository of dotfiles makes no project of the whole home.
    let holds_home = home.starts_with(dir);
    metadata.dev() == origin.dev()
        && trusted(metadata.uid())
        && trusted(marker.uid())
        && metadata.mode() & STICKY_AND_OPEN != STICKY_AND_OPEN
        && dir.parent().is_some()
        && !holds_home
}
