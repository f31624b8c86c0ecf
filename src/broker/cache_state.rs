//! What a broker knows of its sandbox's copy-on-write folders.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use rustix::io::Result;

#[derive(Default)]
pub struct Caches {
    /// The supervisor knows this sandbox's caches by it.
    pub(super) layer: OsString,
    /// Where the host has the changed files, each under its whole path, if they may be linked to.
    pub(super) upper: Option<PathBuf>,
    /// The folders under which the host's mount is writable. They never get a second mount, or a
    /// call that found the host's folder could pass for one that found that mount.
    pub(super) exposed: Vec<PathBuf>,
    pub(super) mounting: Mutex<()>,
    pub(super) host_root: OnceLock<Result<OwnedFd>>,
}

impl Caches {
    pub fn new(layer: OsString, upper: Option<PathBuf>, exposed: Vec<PathBuf>) -> Self {
        Self {
            layer,
            upper,
            exposed,
            ..Self::default()
        }
    }
}
