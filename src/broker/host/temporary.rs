//! Calls on the host's temporary folders, where only what the sandbox has claimed is its own.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_policy::Backing;
use cordon_workspace::Intent;
use rustix::io::{Errno, Result};

use crate::paths::path_of;
use crate::request::Request;

impl Request<'_> {
    /// Fails if `file`, which was found at `path`, is one that the host has moved away meanwhile.
    /// Its vacant name would make it pass for the sandbox's own.
    pub fn check_unmoved(&self, file: &OwnedFd, path: &Path) -> Result<()> {
        let has_moved = self.broker.view.is_borrowed(path)
            && path_of(file)? != path.as_os_str().as_bytes()
            && rustix::fs::fstat(file)?.st_nlink > 0;
        if has_moved { Err(Errno::NOENT) } else { Ok(()) }
    }

    /// Whether `path` is the sandbox's own, and directly in one of the host's temporary folders.
    pub fn is_claim(&self, path: &Path) -> bool {
        let place = self.broker.view.place_of(path);
        place.is_some_and(|it| it.backing == Backing::Borrowed && path.parent() == Some(it.path()))
    }

    /// Does `act`, which changes only what is the sandbox's own.
    pub fn privately<T>(&self, intent: Intent<'_>, act: impl FnOnce() -> Result<T>) -> Result<T> {
        let changes_a_name = !matches!(intent, Intent::Write(_) | Intent::Metadata(_));
        let Some(host) = self.broker.host.as_ref().filter(|_| changes_a_name) else {
            return act();
        };
        let entries: Vec<_> = intent.paths().filter(|path| self.is_claim(path)).collect();
        match entries[..] {
            [] => act(),
            _ => host.claims.change(&entries, act),
        }
    }
}
