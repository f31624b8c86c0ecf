//! `bind` and `connect`, sorted by the kind of socket.
//!
//! A `connect` is never resumed: by then the descriptor could be a Unix socket and the address a
//! path to the host. The broker connects a copy of the caller's socket instead.

use rustix::io::Result;
use rustix::net::{AddressFamily, sockopt};

use super::request::{Reply, Request};
use super::{connection, host, inet, servers, unix};

/// Binding on the caller's behalf would spoil `getsockname`, so this call is checked and then
/// resumed. A caller that changes the path in between gains an empty socket node at most.
pub fn bind(request: &Request<'_>, socket: i32, address: &[u8]) -> Result<Reply> {
    if let Some(name) = unix::name_in(address)
        && sockopt::socket_domain(request.descriptor(socket)?)? == AddressFamily::UNIX
    {
        unix::permit_bind(request, &name)?;
    }
    servers::watch(request, address);
    Ok(Reply::Resume)
}

pub fn connect(request: &Request<'_>, socket: i32, address: &[u8]) -> Result<Reply> {
    let socket = request.descriptor(socket)?;
    request.check_waiting()?;
    match (
        sockopt::socket_domain(&socket)?,
        unix::name_in(address),
        &request.broker.host,
    ) {
        (AddressFamily::UNIX, Some(name), _) => unix::connect(request, &socket, &name),
        (.., Some(host)) => host::net::connect(request, host, &socket, address),
        (AddressFamily::INET | AddressFamily::INET6, ..) => {
            inet::connect(request, &socket, address)
        }
        // Abstract names and netlink belong to the sandbox's network namespace.
        _ => connection::complete(request, &socket, address),
    }?;
    Ok(Reply::Done)
}
