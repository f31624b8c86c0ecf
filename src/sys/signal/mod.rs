//! Masks, default actions, and sending.

#[cfg_attr(target_os = "macos", path = "../macos/queue.rs")]
mod queue;

use std::mem::MaybeUninit;

use rustix::io::Result;

use super::check;
pub use queue::*;

fn set_of(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and `sigaddset` rejects a bad number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn change_mask(how: i32, signals: &[i32]) {
    // SAFETY: the set is initialised and the old mask is not asked for. With a valid `how` the
    // call cannot fail.
    unsafe { libc::pthread_sigmask(how, &set_of(signals), std::ptr::null_mut()) };
}

/// Blocks `signals` on the calling thread, and in the programs that it executes.
pub fn block(signals: &[i32]) {
    change_mask(libc::SIG_BLOCK, signals);
}

/// Unblocks every signal on the calling thread.
pub fn unblock_all() {
    change_mask(libc::SIG_SETMASK, &[]);
}

/// Gives `signal` its default action.
pub fn restore_default(signal: i32) {
    // SAFETY: `SIG_DFL` runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Takes the default action of the blocked `signal`: ends this process, or stops it and returns
/// once it is continued.
pub fn suffer(signal: i32) {
    restore_default(signal);
    // SAFETY: the action is the default one, so no handler runs.
    unsafe { libc::raise(signal) };
    change_mask(libc::SIG_UNBLOCK, &[signal]);
    change_mask(libc::SIG_BLOCK, &[signal]);
}

/// Sends `signal`, which may be a real-time one, as `kill(2)` does.
pub fn send(pid: i32, signal: i32) -> Result<()> {
    // SAFETY: `kill` touches no memory.
    check(unsafe { libc::kill(pid, signal) }).map(drop)
}

/// A signal that arrived.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub signal: i32,
    /// The terminal sent it, to a whole process group; no process did.
    pub from_kernel: bool,
    /// The sender's pid; 0 if it is outside this pid namespace.
    pub sender: u32,
}
