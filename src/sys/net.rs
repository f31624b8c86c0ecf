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
