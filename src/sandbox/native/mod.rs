//! The native Linux backend: namespaces, mounts, Landlock, seccomp and the broker. Without the
//! broker and Landlock it is the `walls` backend.
//!
//! The supervisor runs its own binary again as pid 1 of the sandbox, and sends it the plan. `init`
//! has the steps. The other Linux backends build on `stage`.

mod command;
mod filter;
mod init;
pub mod landlock;
pub mod layout;
mod limits;
mod mirrors;
pub mod mounts;
mod namespaces;
mod network;
pub mod probe;
pub mod stage;
pub mod survey;
mod write_mounts;
mod zygote;

use std::ffi::CStr;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::process::Pid;

pub use init::main as init;
pub use limits::most_threads;
pub use zygote::main as zygote;

use super::failure::{Needs, Step};
use super::process::Part;
use super::remedy;
use cordon_policy::Backend;
use cordon_protocol::Channel;
use cordon_protocol::broker::Failure;
use cordon_sys as sys;

/// The argument that makes the binary a sandbox's first process.
pub const INIT_ARGUMENT: &CStr = c"--sandbox-init";
/// The argument that makes the binary a zygote.
pub const ZYGOTE_ARGUMENT: &CStr = c"--sandbox-zygote";

/// Starts a first process, which makes its namespaces and reports whether `backend` can run.
pub fn begin(backend: Backend, part: Part) -> Result<(Pid, Channel), Failure> {
    let argument = match part {
        Part::One => INIT_ARGUMENT,
        Part::Zygote => ZYGOTE_ARGUMENT,
    };
    let (channel, inside) = Channel::pair().step("making a socket pair")?;
    let init = sys::process::reexecute_as_init(argument, inside.as_fd(), namespaces::FOR_SETUP)
        .needs_namespaces("cannot create a user namespace")?;
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    // If it has failed already, its report says why.
    let _ = channel.send(&(user, group, backend), &[]);
    Ok((init, channel))
}

/// The first process has exited with this error number before it could execute Cordon.
pub fn not_begun(errno: i32) -> Result<(), Failure> {
    let cause = "cannot start the sandbox's first process";
    match Errno::from_raw_os_error(errno) {
        Errno::NOSYS => Err(Errno::NOSYS).needs(cause, remedy::MOUNT_CALLS),
        errno @ (Errno::PERM | Errno::ACCESS) => Err(errno).needs_namespaces(cause),
        errno => Err(errno).step(cause),
    }
}
