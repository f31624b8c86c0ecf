//! The namespaces, and the capabilities that are held in them.

use cordon_protocol::broker::Failure;
use cordon_sys::{self as sys, errno_of};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use crate::failure::Needs;

/// What building the sandbox takes. They count only in its own namespaces and on the user's files.
pub const FOR_SETUP: CapabilitySet = CapabilitySet::SYS_ADMIN
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::SYS_PTRACE);

/// Gives the user the same ids as outside, and adds to the user and pid namespaces that this
/// process was born in.
pub fn enter(user: u32, group: u32) -> std::result::Result<(), Failure> {
    let write = |file, text: String| std::fs::write(file, text).map_err(|error| errno_of(&error));
    write("/proc/self/uid_map", format!("{user} {user} 1"))
        .and_then(|()| write("/proc/self/setgroups", "deny".into()))
        .and_then(|()| write("/proc/self/gid_map", format!("{group} {group} 1")))
        .needs_namespaces("cannot map the user into a user namespace")?;
    sys::process::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWNET)
        .needs_namespaces("cannot create mount, ipc and network namespaces")
}

/// Leaves the broker able to look into its callers, and to list directories when it walks one.
/// No program that is executed from here on gains any capability, even as uid 0.
pub fn keep_only_the_brokers() -> Result<()> {
    for number in 0..64 {
        match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(
            1 << number,
        )) {
            Err(Errno::INVAL) => break,
            other => other?,
        }
    }
    hold(
        CapabilitySet::SYS_PTRACE,
        CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH,
    )
}

/// Drops every capability. Only the root of a container, who cannot administer the system, keeps
/// those over files: a mounted workspace is somebody else's, and the rules judge each access still.
pub fn drop_privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.permitted;
    let kept = match rustix::process::geteuid().is_root()
        && !held.contains(CapabilitySet::SYS_ADMIN)
    {
        true => held & (CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER | CapabilitySet::CHOWN),
        false => CapabilitySet::empty(),
    };
    hold(kept, kept)
}

/// An empty inheritable set empties the ambient one too.
pub fn hold(effective: CapabilitySet, permitted: CapabilitySet) -> Result<()> {
    rustix::thread::set_capabilities(
        None,
        CapabilitySets {
            effective,
            permitted,
            inheritable: CapabilitySet::empty(),
        },
    )
}
