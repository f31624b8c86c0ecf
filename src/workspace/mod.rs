//! The repository that a command works in, and what the command did to it.

#![forbid(unsafe_code)]

mod discover;
pub mod git;
mod protect;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::text::printable;

/// The tree that a command may change. All paths are real.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Workspace {
    pub root: PathBuf,
    /// Lies outside `root` only where that directory itself names `root` as its working tree.
    pub git_dir: Option<PathBuf>,
    /// What the worktrees share. The same as `git_dir`, except in a linked worktree.
    pub common_dir: Option<PathBuf>,
}

impl Workspace {
    /// The trees that are writable by default: the root, and a common directory outside it.
    pub fn writable(&self) -> Vec<PathBuf> {
        let outside = self.common_dir.iter();
        let outside = outside.filter(|dir| !dir.starts_with(&self.root));
        std::iter::once(&self.root)
            .chain(outside)
            .cloned()
            .collect()
    }

    /// Where Cordon keeps what it knows of this workspace. It need not exist.
    pub fn store(&self, state_dir: &Path) -> PathBuf {
        let digest = Sha256::digest(self.root.as_os_str().as_bytes());
        state_dir
            .join("workspaces")
            .join(hex::encode(&digest[..16]))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", printable(path))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
}

/// Says what was being done, and to what, when a call failed.
trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            action,
            path: path.to_owned(),
            cause: cause.into(),
        })
    }
}
