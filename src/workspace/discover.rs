//! Finds the workspace around a directory.
//!
//! The search is git's: upwards, within one file system, trying `.git` and then the directory
//! itself. What it finds becomes writable, so wherever git would trust a file that anyone could
//! have put there, the answer here is the narrower one.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cordon_files::resolve;

use super::git::config;
use super::git::layout::{GitDir, dot_git_target};
use super::{Doing, Error, Workspace};

impl Workspace {
    /// The repository that holds `start`, or else `start` alone. `home` is a real path.
    pub fn discover(start: &Path, home: &Path) -> Result<Self, Error> {
        let start = fs::canonicalize(start).doing("find", start)?;
        let origin = fs::metadata(&start).doing("inspect", &start)?;
        for dir in start.ancestors() {
            let (marker, found) = match fs::symlink_metadata(dir.join(".git")) {
                Ok(marker) => (marker, Self::with_dot_git(dir)),
                Err(_) => match (GitDir::open(dir), fs::symlink_metadata(dir.join("HEAD"))) {
                    (Some(bare), Ok(marker)) => (marker, Some(Self::verified(dir, bare))),
                    _ => continue,
                },
            };
            // Git would search on past a broken `.git`. Then a command could gain the
            // repository around its own for the next run, by spoiling its `HEAD`.
            match found {
                Some(found) if dir == start || may_widen_to(dir, &marker, &origin, home) => {
                    return Ok(found);
                }
                _ => break,
            }
        }
        Ok(Self::plain(&start))
    }

    fn plain(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            git_dir: None,
            common_dir: None,
        }
    }

    fn with_dot_git(root: &Path) -> Option<Self> {
        let git = GitDir::open(&dot_git_target(root)?)?;
        Some(Self::verified(root, git))
    }

    /// Takes `git` for the directory of `root` if it lies inside, or names `root` in return.
    fn verified(root: &Path, git: GitDir) -> Self {
        let inside = git.path.starts_with(root) && git.common.starts_with(root);
        if !inside && !is_worktree_of(root, &git) && !is_submodule_of(root, &git) {
            return Self::plain(root);
        }
        Self {
            root: root.to_owned(),
            git_dir: Some(git.path),
            common_dir: Some(git.common),
        }
    }
}

pub(super) fn is_worktree_of(root: &Path, git: &GitDir) -> bool {
    // The far end has to be out of the tree's own reach, or it proves nothing.
    !git.path.starts_with(root) && git.linked_tree().is_some_and(|tree| tree == root)
}

pub(super) fn is_submodule_of(root: &Path, git: &GitDir) -> bool {
    // Sparse checkouts move the key to `config.worktree`.
    let entries = ["config", "config.worktree"].map(|name| config::load(&git.path.join(name)));
    let mut entries = entries.iter().flatten();
    git.path == git.common
        && !root.starts_with(&git.path)
        && entries
            .rfind(|entry| entry.is("core", "worktree"))
            .is_some_and(|entry| resolve(&git.path.join(entry.path())) == root)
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
