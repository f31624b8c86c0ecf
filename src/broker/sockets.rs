//! `bind` and `connect`, sorted by the kind of socket.
//!
//! A `connect` is never resumed: by then the descriptor could be a Unix socket and the address a
//! path to the host. The broker connects a copy of the caller's socket instead.

use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, sockopt};

use super::request::{Reply, Request};
use super::{connection, host, inet, servers, unix};

pub fn make(request: &Request<'_>, family: u16, kind: u32) -> Result<Reply> {
    let fresh = request.fresh_sockets().ok_or(Errno::NOSYS)?;
    fresh.make(request, family, kind)
}

/// Binding on the caller's behalf would spoil `getsockname`, so this call is checked and then
/// resumed. A caller that changes the path in between gains an empty socket node at most.
pub fn bind(request: &Request<'_>, socket: i32, address: &[u8]) -> Result<Reply> {
    let is_for = |family: AddressFamily| address.starts_with(&family.as_raw().to_ne_bytes());
    if let Some(name) = unix::name_in(address) {
        let socket = request.socket(socket).map_err(|errno| match errno {
            Errno::ISCONN => Errno::INVAL,
            other => other,
        })?;
        if sockopt::socket_domain(&socket)? == AddressFamily::UNIX {
            return unix::bind(request, &socket, &name);
        }
    } else if let Some(fresh) = request.fresh_sockets()
        && (is_for(AddressFamily::INET) || is_for(AddressFamily::INET6))
    {
        fresh.before_taking_a_port(request, socket)?;
    }
    servers::watch(request, address);
    Ok(Reply::Resume)
}

pub fn connect(request: &Request<'_>, socket: i32, address: &[u8]) -> Result<Reply> {
    let socket = request.socket(socket)?;
    request.check_waiting()?;
    let outcome = connect_copy(request, &socket, address);
    // One that has failed may be tried again.
    if let Some(fresh) = request.fresh_sockets()
        && (outcome.is_ok() || outcome == Err(Errno::INPROGRESS) && !inet::has_failed(&socket))
    {
        fresh.release(&socket);
    }
    outcome.map(|()| Reply::Done)
}

fn connect_copy(request: &Request<'_>, socket: &OwnedFd, address: &[u8]) -> Result<()> {
    match (
        sockopt::socket_domain(socket)?,
        unix::name_in(address),
        &request.broker.host,
    ) {
        (AddressFamily::UNIX, Some(name), _) => unix::connect(request, socket, &name),
        (.., Some(host)) => host::net::connect(request, host, socket, address),
        (AddressFamily::INET | AddressFamily::INET6, ..) => inet::connect(request, socket, address),
        // Abstract names and netlink belong to the sandbox's network namespace.
        _ => connection::complete(request, socket, address),
    }
}
