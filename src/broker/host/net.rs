//! TCP on the host's own network. Here the broker is the wall.
//!
//! The filter allows no other kind of IP socket, and no call but `connect` that chooses a peer.
//! The broker connects a socket to the gateway or to a server of the session, and to nothing else.
//! A server is tied to the loopback interface before it listens.

use std::io::BufRead;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_protocol::net::{DNS_PORT, PROXY_PORT};
use cordon_sys as sys;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketAddrUnix, sockopt};

use super::Host;
use super::descriptors::socket_inode;
use crate::request::{Reply, Request};
use crate::{connection, inet};

pub fn connect(request: &Request<'_>, host: &Host, socket: &OwnedFd, address: &[u8]) -> Result<()> {
    let family = sockopt::socket_domain(socket)?;
    if family == AddressFamily::UNIX {
        return Err(refuse_abstract(request));
    }
    if family == AddressFamily::NETLINK || address.starts_with(&[0, 0]) {
        // The filter allows only routing queries, and `AF_UNSPEC` takes the peer away.
        return sys::net::connect_raw(socket, address);
    }
    let destination = inet::parse(address, family).ok_or(Errno::AFNOSUPPORT)?;
    let (ip, port) = (destination.ip().to_canonical(), destination.port());
    // Programs call `connect` again to learn how the first call ended. Another thread may have
    // taken the peer away by then, so the address must be a harmless one.
    if rustix::net::getpeername(socket).is_ok() {
        return rustix::net::connect(socket, &request.broker.uplink.transparent(destination));
    }
    if ip == Ipv4Addr::LOCALHOST && [PROXY_PORT, DNS_PORT].contains(&port) {
        return inet::to_service(request, socket, destination);
    }
    if (ip.is_loopback() || ip.is_unspecified()) && is_own_port(host, port)? {
        return connection::complete(request, socket, address);
    }
    inet::through_gateway(request, socket, destination).unwrap_or(Err(Errno::CONNREFUSED))
}

/// Never resumed: by then the descriptor could be another socket.
pub fn listen(request: &Request<'_>, host: &Host, socket: i32, backlog: i32) -> Result<Reply> {
    let socket = match request.socket(socket) {
        // Only the length of its queue would change.
        Err(Errno::ISCONN)
            if host
                .servers()?
                .contains(&(socket_inode(request, socket)? as u32)) =>
        {
            return Ok(Reply::Done);
        }
        Err(Errno::ISCONN) => Err(Errno::INVAL),
        other => other,
    }?;
    request.check_waiting()?;
    let address = rustix::net::getsockname(&socket)?;
    if address.address_family() == AddressFamily::UNIX {
        let address = SocketAddrUnix::try_from(address)?;
        if address.path_bytes().is_none() {
            return Err(refuse_abstract(request));
        }
    } else {
        SocketAddr::try_from(address)?;
        sys::net::tie_to_loopback(&socket)?;
    }
    host.note_server(&socket)?;
    rustix::net::listen(&socket, backlog)?;
    if let Some(fresh) = request.fresh_sockets() {
        fresh.release(&socket);
    }
    Ok(Reply::Done)
}

fn refuse_abstract(request: &Request<'_>) -> Errno {
    let rule = Rule::built_in("default", "abstract Unix sockets are the host's");
    request.report(Event {
        remedy: Some("none with the landlock backend; use a socket with a path".to_owned()),
        ..Event::new(Kind::Network, Decision::Deny, rule)
    });
    Errno::ACCESS
}

/// Whether something listens on `port`, and all that does is the session's.
fn is_own_port(host: &Host, port: u16) -> Result<bool> {
    let own = host.servers()?;
    if own.is_empty() {
        return Ok(false);
    }
    let mut listeners = Vec::new();
    for table in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let table = match std::fs::File::open(table) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            table => table.map_err(|error| sys::errno_of(&error))?,
        };
        // The kernel lists the listeners first.
        let rows = std::io::BufReader::new(table).lines().skip(1);
        let rows = rows.map_while(|row| listener(&row.ok()?));
        listeners.extend(rows.filter(|row| row.0 == port).map(|row| row.1));
    }
    Ok(!listeners.is_empty() && listeners.iter().all(|inode| own.contains(inode)))
}

/// The port and the inode number in a listener's row.
fn listener(row: &str) -> Option<(u16, u32)> {
    const LISTEN: &str = "0A";
    let columns: Vec<_> = row.split_whitespace().collect();
    let port = u16::from_str_radix(columns.get(1)?.rsplit(':').next()?, 16).ok()?;
    (*columns.get(3)? == LISTEN).then_some((port, columns.get(9)?.parse().ok()?))
}
