//! Sockets.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Result;

use super::check;

/// The pid and the user of the process that connected.
pub fn peer_of(socket: impl AsFd) -> Result<(u32, u32)> {
    let socket = socket.as_fd().as_raw_fd();
    let (mut pid, mut user, mut group) = (0 as libc::pid_t, u32::MAX, u32::MAX);
    let mut length = size_of::<libc::pid_t>() as libc::socklen_t;
    // SAFETY: each call writes only to the integers that it is given, and no more than `length`.
    unsafe {
        check(libc::getpeereid(socket, &raw mut user, &raw mut group))?;
        let value = (&raw mut pid).cast();
        check(libc::getsockopt(
            socket,
            libc::SOL_LOCAL,
            libc::LOCAL_PEERPID,
            value,
            &raw mut length,
        ))?;
    }
    Ok((pid as u32, user))
}
