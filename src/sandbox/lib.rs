//! The plan of a sandbox, and the backends that carry it out.
//!
//! From outside all backends look alike: the supervisor runs its own binary again, and talks to it
//! over a channel. So nothing of the supervisor's memory or environment gets in. `native` makes
//! that process pid 1 of new namespaces. For the others it is a monitor, which `monitor` describes.

#[cfg(target_os = "linux")]
mod bwrap;
mod choice;
pub mod coverage;
mod failure;
#[cfg(target_os = "linux")]
mod landlock;
mod monitor;
#[cfg(target_os = "linux")]
mod native;
mod plan;
mod process;
pub mod remedy;
mod scratch;
pub mod seatbelt;
mod siblings;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

pub use choice::{Chosen, Prepared, candidates, probe};
#[cfg(target_os = "linux")]
pub use native::most_threads;
pub use plan::{Overlay, Plan, SUPPORT_DIR};
pub use process::Sandbox;
pub use scratch::Scratch;
pub use siblings::{Ordered, Sibling, Task, Zygote};

/// The limit on processes as the kernel counts them.
#[cfg(not(target_os = "linux"))]
pub fn most_threads(plan: &Plan) -> Option<u64> {
    plan.limits.processes.as_ref().map(|limit| limit.value)
}

/// Plays the part that `argument` names, if it is one with which Cordon runs itself.
pub fn play_part(argument: &OsStr) -> Option<ExitCode> {
    let is = |part: &std::ffi::CStr| argument.as_bytes() == part.to_bytes();
    #[cfg(target_os = "linux")]
    if is(native::INIT_ARGUMENT) {
        return Some(native::init());
    } else if is(native::ZYGOTE_ARGUMENT) {
        return Some(native::zygote());
    } else if is(monitor::stage::ARGUMENT) {
        return Some(monitor::stage::main());
    }
    is(monitor::ARGUMENT).then(monitor::main)
}
