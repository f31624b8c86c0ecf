//! Connections over IP.
//!
//! The namespace has only loopback, so nothing here is a wall: a socket that gets past this code
//! reaches nothing. It leads TCP connections to the gateway, and tells the gateway who made each
//! one and where it was meant to go.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use cordon_protocol::net::{
    Admission, Caller, DNS_PORT, PROXY_PORT, Report, TRANSPARENT_PORT, is_sandbox_local,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::connection;
use super::request::{Reply, Request};

/// Loopback answers within the call, unless the server's queue is full.
const LOOPBACK_PATIENCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 2_000_000,
};

pub fn connect(request: &Request<'_>, socket: &OwnedFd, address: &[u8]) -> Result<()> {
    let as_asked = || connection::complete(request, socket, address);
    let Some(destination) = parse(address, sockopt::socket_domain(socket)?) else {
        return as_asked();
    };
    let uplink = &request.broker.uplink;
    let is_gateways = |port| {
        (destination.ip().to_canonical(), destination.port()) == (Ipv4Addr::LOCALHOST.into(), port)
    };
    if sockopt::socket_type(socket)? != SocketType::STREAM {
        return if is_gateways(DNS_PORT) {
            to_service(request, socket, destination)
        } else {
            as_asked()
        };
    }
    // Programs call `connect` again to learn how the first call ended.
    if destination.port() == 0 || rustix::net::getpeername(socket).is_ok() {
        return as_asked();
    }
    if is_gateways(PROXY_PORT) {
        return to_service(request, socket, destination);
    }
    if is_sandbox_local(destination.ip()) {
        if destination.port() == uplink.transparent(destination).port() {
            return Err(Errno::CONNREFUSED);
        }
        // The sandbox's own servers come before the host's.
        match as_asked() {
            Err(Errno::CONNREFUSED) => {}
            // The second call collects the error, and leaves the socket fit for another attempt.
            Err(Errno::INPROGRESS) if has_failed(socket) => match as_asked() {
                Err(Errno::CONNREFUSED) => {}
                outcome => return outcome,
            },
            outcome => return outcome,
        }
    }
    through_gateway(request, socket, destination).unwrap_or_else(as_asked)
}

/// Connects to the proxy or to the DNS stub, whichever `destination` names.
pub fn to_service(request: &Request<'_>, socket: &OwnedFd, destination: SocketAddr) -> Result<()> {
    let (uplink, port) = (&request.broker.uplink, destination.port());
    let real = if port == DNS_PORT {
        uplink.ports.dns
    } else {
        uplink.ports.proxy
    };
    let caller = caller(request);
    let outcome = rustix::net::connect(socket, &SocketAddr::new(destination.ip(), real));
    uplink.turn().register(socket, port, caller, outcome)
}

/// Asks the gateway for a way to `destination`. `None` if it has none.
pub fn through_gateway(
    request: &Request<'_>,
    socket: &OwnedFd,
    destination: SocketAddr,
) -> Option<Result<()>> {
    let (uplink, caller) = (&request.broker.uplink, caller(request));
    let turn = uplink.turn();
    let wants = Report::Wants {
        destination,
        caller: caller.clone(),
    };
    match turn.ask(&wants) {
        Ok(Admission::Proceed) => {
            let outcome = rustix::net::connect(socket, &uplink.transparent(destination));
            Some(turn.register(socket, TRANSPARENT_PORT, caller, outcome))
        }
        Ok(Admission::Denied) => Some(Err(Errno::ACCESS)),
        Ok(Admission::Unserved) => None,
        Err(errno) => Some(Err(errno)),
    }
}

/// Under `allowLocalBinding`, a TCP server is on the host's loopback when its `listen` returns.
pub fn listen(request: &Request<'_>, socket: i32, backlog: i32) -> Result<Reply> {
    let socket = request.descriptor(socket)?;
    request.check_waiting()?;
    // A Unix socket records who called. Whatever the descriptor has become, listening is harmless.
    if ![AddressFamily::INET, AddressFamily::INET6].contains(&sockopt::socket_domain(&socket)?) {
        return Ok(Reply::Resume);
    }
    rustix::net::listen(&socket, backlog)?;
    let address = rustix::net::getsockname(&socket)?.try_into()?;
    let report = Report::Listening {
        address,
        caller: caller(request),
    };
    request
        .broker
        .uplink
        .turn()
        .ask(&report)
        .map(|_| Reply::Done)
}

fn caller(request: &Request<'_>) -> Caller {
    let (pid, process) = request.identity();
    Caller {
        pid,
        process: process.unwrap_or_default(),
        command_id: request.broker.uplink.command_id,
    }
}

pub fn has_failed(socket: &OwnedFd) -> bool {
    let mut fds = [PollFd::new(socket, PollFlags::OUT)];
    poll(&mut fds, Some(&LOOPBACK_PATIENCE)).is_ok() && fds[0].revents().contains(PollFlags::ERR)
}

/// A `sockaddr_in` or `sockaddr_in6` of the socket's own family. The kernel judges any other.
pub fn parse(address: &[u8], family: AddressFamily) -> Option<SocketAddr> {
    let rest = address.strip_prefix(&family.as_raw().to_ne_bytes())?;
    let (port, rest) = rest.split_first_chunk()?;
    let address = match family {
        AddressFamily::INET => IpAddr::from(*rest.get(..12)?.first_chunk::<4>()?),
        _ => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
    };
    Some(SocketAddr::new(address, u16::from_be_bytes(*port)))
}
