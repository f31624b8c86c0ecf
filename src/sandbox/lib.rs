//! The plan of a sandbox, and the backends that carry it out.
//!
//! From outside all backends look alike: the supervisor runs its own binary again, and talks to it
//! over a channel. So nothing of the supervisor's memory or environment gets in. `native` makes
//! that process pid 1 of new namespaces. For the others it is a monitor, which `monitor` describes.

#[cfg(target_os = "linux")]
mod bwrap;
pub mod caches;
pub mod coverage;
mod failure;
mod handle;
#[cfg(target_os = "linux")]
mod landlock;
mod monitor;
mod mounter;
#[cfg(target_os = "linux")]
mod native;
mod paused;
pub mod pipes;
mod plan;
mod refusal;
pub mod remedy;
mod removal;
mod role;
mod scratch;
pub mod seatbelt;
mod siblings;
mod wire;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

pub use handle::{Prepared, Sandbox, candidates};
pub use mounter::Mounter;
pub use paused::Paused;
pub use plan::{Plan, Provisions, SUPPORT_DIR, StandIn, Task, most_threads};
pub use role::Role;
pub use scratch::Scratch;
pub use siblings::Siblings;

#[cfg(target_os = "linux")]
pub use native::caches::mount_in;

/// Only the native backend mounts caches.
#[cfg(not(target_os = "linux"))]
pub fn mount_in(
    _: std::os::fd::OwnedFd,
    _: &std::path::Path,
    _: &std::path::Path,
) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

/// Plays the part that `argument` names, if it is one with which Cordon runs itself.
pub fn play_part(argument: &OsStr) -> Option<ExitCode> {
    let is = |part: &std::ffi::CStr| argument.as_bytes() == part.to_bytes();
    #[cfg(target_os = "linux")]
    if is(wire::INIT) {
        return Some(native::init::main());
    } else if is(wire::ZYGOTE) {
        return Some(native::zygote::main());
    } else if is(wire::MOUNTER) {
        return Some(native::caches::mounter());
    } else if is(wire::MASKS) {
        return Some(native::masks::server::main());
    } else if is(wire::SHADOWS) {
        return Some(native::shadows::main());
    } else if is(wire::STAGE) {
        return Some(monitor::stage::main());
    }
    is(wire::MONITOR).then(monitor::main)
}
