//! The sandbox's network namespace: loopback, and the sockets on which the gateway listens.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use cordon_broker::{Inward, Uplink};
use cordon_protocol::broker::Failure;
use cordon_protocol::net::{
    DNS_PORT, PROXY_PORT, SYNTHETIC_BASE, SYNTHETIC_PREFIX, Sockets, TRANSPARENT_PORT, socket_pair,
};
use cordon_sys as sys;
use rustix::io::Result;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};

use crate::failure::{Needs, Step};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

pub type Ends = (Sockets, Uplink, Inward);

/// Brings up loopback, the only interface that there is. Gives the gateway's sockets and the
/// broker's. The ports are privileged, so this needs the capabilities of the set-up.
pub fn raise() -> std::result::Result<Ends, Failure> {
    sys::net::raise_loopback()
        .and_then(|()| add_synthetic_range())
        .needs_namespaces("cannot bring up the sandbox's loopback interface")?;
    sockets().step("making the gateway's sockets")
}

fn sockets() -> Result<Ends> {
    let ((control, our_control), (inward, our_inward)) = (socket_pair()?, socket_pair()?);
    let v4 = Ipv4Addr::LOCALHOST.into();
    let sockets = Sockets {
        control,
        inward,
        proxy: listener(v4, PROXY_PORT)?,
        dns: bound(v4, DNS_PORT, SocketType::DGRAM)?,
        transparent: listener(v4, TRANSPARENT_PORT)?,
        transparent_v6: listener(Ipv6Addr::LOCALHOST.into(), TRANSPARENT_PORT).ok(),
    };
    Ok((sockets, Uplink::new(our_control, None), Inward(our_inward)))
}

fn bound(address: IpAddr, port: u16, kind: SocketType) -> Result<OwnedFd> {
    let family = if address.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    rustix::net::bind(&socket, &SocketAddr::new(address, port))?;
    Ok(socket)
}

fn listener(address: IpAddr, port: u16) -> Result<OwnedFd> {
    let socket = bound(address, port, SocketType::STREAM)?;
    // The host's choice may pace each packet by a timer, as BBR does, which only slows loopback.
    let _ = rustix::net::sockopt::set_tcp_congestion(&socket, "reno");
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// With 127.0.0.1 alone, `getaddrinfo` takes IPv4 for unconfigured and fails under
/// `AI_ADDRCONFIG`. The range also gives the DNS stub's answers a route. See `rtnetlink(7)`.
fn add_synthetic_range() -> Result<()> {
    const LOOPBACK_INDEX: u32 = 1;
    const LENGTH: u32 = 32;
    let flags = libc::NLM_F_REQUEST | libc::NLM_F_CREATE | libc::NLM_F_ACK;
    let request = [
        // `nlmsghdr`, `ifaddrmsg`, and one attribute.
        &LENGTH.to_ne_bytes()[..],
        &libc::RTM_NEWADDR.to_ne_bytes(),
        &(flags as u16).to_ne_bytes(),
        &[0; 8],
        &[
            libc::AF_INET as u8,
            SYNTHETIC_PREFIX,
            0,
            libc::RT_SCOPE_UNIVERSE,
        ],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &8u16.to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &SYNTHETIC_BASE.octets(),
    ];
    let route = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::send(&route, &request.concat(), SendFlags::empty())?;
    // `nlmsghdr`, then a negated error number.
    let mut answer = [0; 20];
    rustix::io::read(&route, &mut answer)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(rustix::io::Errno::from_raw_os_error(-error)),
    }
}
