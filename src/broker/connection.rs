//! Makes a connection that has been permitted.

use std::os::fd::OwnedFd;

use cordon_sys as sys;
use rustix::fs::OFlags;
use rustix::io::Result;
use rustix::net::{SocketType, sockopt};

use super::request::Request;

/// Connects `socket`, waiting as long as the caller would have.
pub fn complete(request: &Request<'_>, socket: &OwnedFd, address: &[u8]) -> Result<()> {
    let attempt = || sys::net::connect_raw(socket, address);
    let never_waits = rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK)
        || ![SocketType::STREAM, SocketType::SEQPACKET].contains(&sockopt::socket_type(socket)?);
    if never_waits {
        attempt()
    } else {
        request.blocking(attempt)
    }
}
