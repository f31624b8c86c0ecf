//! Folders that the host mounts on demand, such as homes on NFS.
//!
//! The automounter mounts in the host's namespace alone. So the sandbox's follows the host's until
//! the policy is known and all that it names has been mounted. Then it stops following: a later mount
//! would be neither read-only nor masked.

use std::ffi::OsStr;
use std::path::PathBuf;

use cordon_policy::{Environment, Policy};
use rustix::io::Result;
use rustix::mount::{MountPropagationFlags as Propagation, mount_change};

pub fn follow_the_host() -> Result<()> {
    mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)
}

/// Has the host mount the home, the folders on `PATH`, and whatever a rule names.
pub fn trigger(policy: &Policy, env: &Environment) {
    let values = ["HOME", "PATH"].map(|name| env.get(OsStr::new(name)));
    let folders = values.into_iter().flatten().flat_map(std::env::split_paths);
    let named = policy.files.rules().map(|rule| PathBuf::from(rule.base));
    for path in folders.chain(named) {
        // A lookup mounts only what it passes through.
        let _ = rustix::fs::stat(path.join("."));
    }
}

pub fn stop_following() -> Result<()> {
    mount_change("/", Propagation::PRIVATE | Propagation::REC)
}
