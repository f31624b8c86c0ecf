//! Sockets and interfaces.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::{Errno, Result};

use super::check;

/// Connects to an address that is given as the bytes of a `sockaddr`.
pub fn connect_raw(socket: impl AsFd, address: &[u8]) -> Result<()> {
    let length = address.len().try_into().map_err(|_| Errno::INVAL)?;
    // SAFETY: the kernel copies `length` bytes from `address`, at any alignment.
    check(unsafe { libc::connect(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), length) })
        .map(drop)
}

/// Lets `socket` receive only from this machine. Without a capability nobody can undo that.
pub fn tie_to_loopback(socket: impl AsFd) -> Result<()> {
    const LOOPBACK_INDEX: libc::c_int = 1;
    let (socket, option) = (socket.as_fd().as_raw_fd(), libc::SO_BINDTOIFINDEX);
    let (mut index, mut length) = (
        0 as libc::c_int,
        size_of::<libc::c_int>() as libc::socklen_t,
    );
    let value = (&raw mut index).cast();
    // SAFETY: the kernel writes at most `length` bytes to `index`.
    check(unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, option, value, &raw mut length) })?;
    if std::mem::replace(&mut index, LOOPBACK_INDEX) == LOOPBACK_INDEX {
        return Ok(());
    }
    let value = (&raw const index).cast();
    // SAFETY: the kernel reads `length` bytes of `index`.
    check(unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, option, value, length) }).map(drop)
}

/// Brings up the loopback interface of the calling thread's network namespace.
pub fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket(
        rustix::net::AddressFamily::INET,
        rustix::net::SocketType::DGRAM,
        None,
    )?;
    // SAFETY: zeroes are valid for `ifreq`, which is what this request reads.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as _;
        check(libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        ))
        .map(drop)
    }
}

/// The pid and the user of the process that connected. The pid is 0 if this pid namespace has none
/// for it, which rustix's type cannot hold.
pub fn peer_of(socket: impl AsFd) -> Result<(u32, u32)> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: u32::MAX,
    };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, and `peer` holds only integers.
    check(unsafe {
        libc::getsockopt(
            socket.as_fd().as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut length,
        )
    })?;
    Ok((peer.pid as u32, peer.uid))
}
