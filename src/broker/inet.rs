//! Connections over IP.

use std::os::fd::OwnedFd;

use rustix::io::Result;

use super::pool::Request;
use super::sockets;

/// The namespace has only loopback, so no other address has a route.
pub fn connect(request: &Request<'_>, socket: &OwnedFd, address: &[u8]) -> Result<()> {
    sockets::complete(request, socket, address)
}
