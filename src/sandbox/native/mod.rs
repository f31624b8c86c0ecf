//! The native Linux backend: namespaces, mounts, Landlock, seccomp and the broker. Without the
//! broker and Landlock it is the `walls` backend.
//!
//! The supervisor runs its own binary again as pid 1 of the sandbox, and sends it the plan. `init`
//! has the steps. The other Linux backends join them halfway.

pub mod automounts;
pub mod caches;
mod command;
mod draft;
mod filter;
pub mod inherited;
pub mod init;
pub mod landlock;
pub mod layout;
mod limits;
pub mod listings;
pub mod masks;
mod mirrors;
pub mod mounts;
pub mod namespaces;
mod network;
mod overlay;
mod pause;
pub mod probe;
pub mod shadows;
mod stat_masks;
pub mod survey;
mod walk;
pub mod watches;
mod write_mounts;
pub mod zygote;

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::OFlags;

/// Finds `path` itself, following no symlink.
pub fn locate(path: &Path) -> rustix::io::Result<OwnedFd> {
    cordon_broker::open_real(path.as_os_str().as_encoded_bytes(), OFlags::NOFOLLOW)
}
