//! The repository that a command works in, and what the command did to it.

mod changed;
mod compare;
mod discover;
pub mod draft;
pub mod git;
pub mod held;
pub mod history;
mod inventory;
mod journal;
mod notable;
pub mod packed;
mod protect;
pub mod quarantine;
mod reserve;
mod running;
mod scrub;
mod session;
pub mod state;
mod stored;
mod survey;
mod tree;
pub mod undo;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

pub use self::changed::Changed;
pub use self::git::HostGit;
pub use self::journal::{Header, Intent, Journal, Loss};
pub use self::notable::why_notable;
pub use self::protect::{GIT_CONTROL, guarded, may_be_held};
pub use self::running::{Running, running};
pub use self::session::{Ending, Session, Start, recover};
pub use self::survey::{Armed, Survey};
pub use self::tree::Tree;
use cordon_text::printable;

/// The tree that a command may change. All paths are real.
#[derive(Debug, Clone)]
pub struct Workspace {
    pub root: PathBuf,
    /// Lies outside `root` only where that directory itself names `root` as its working tree.
    pub git_dir: Option<PathBuf>,
    /// What the worktrees share. The same as `git_dir`, except in a linked worktree.
    pub common_dir: Option<PathBuf>,
    /// How the user's own git would read it.
    pub host: HostGit,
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
        store_of(&self.root, state_dir)
    }
}

fn state_dir_of(store: &Path) -> &Path {
    store.ancestors().nth(2).unwrap_or(store)
}

fn store_of(root: &Path, state_dir: &Path) -> PathBuf {
    let digest = Sha256::digest(root.as_os_str().as_bytes());
    state_dir
        .join("workspaces")
        .join(hex::encode(&digest[..16]))
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", printable(path))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{} is damaged, or from a later version of Cordon", printable(.0))]
    Format(PathBuf),
    #[error("this workspace remembers no session \"{}\"; `cordon changes --sessions` lists those that changed something", printable(.0))]
    NoSession(String),
    #[error("\"{}\" fits several sessions; `cordon changes --sessions` lists them", printable(.0))]
    Ambiguous(String),
    #[error(transparent)]
    Draft(#[from] draft::Problem),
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

#[cfg(test)]
mod formats;
