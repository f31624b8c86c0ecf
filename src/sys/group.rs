//! Process groups and sessions. One whose leader is outside this pid namespace has the id 0, which
//! the calls of `rustix` assume cannot happen; `clippy.toml` bars those.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;
use rustix::process::Pid;

use super::check;

/// The process group of `pid` (0 for the caller), or `None` if it is outside this pid namespace.
pub fn visible_group(pid: i32) -> Result<Option<Pid>> {
    // SAFETY: `getpgid` touches no memory.
    check(unsafe { libc::getpgid(pid) }).map(Pid::from_raw)
}

/// This process's session, or 0 if that is outside this pid namespace.
pub fn own_session() -> i32 {
    // SAFETY: `getsid` touches no memory, and cannot fail for the caller.
    unsafe { libc::getsid(0) }
}

/// Whether `terminal` is this process's own, and its group is in the foreground there.
pub fn is_in_foreground(terminal: BorrowedFd<'_>) -> bool {
    // SAFETY: neither call touches the caller's memory.
    unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgid(0) }
}
