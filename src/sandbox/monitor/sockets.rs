//! The gateway's sockets, where there is no network namespace with fixed ports.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use cordon_protocol::net::{Sockets, socket_pair};

/// The gateway's sockets on free ports of this process's loopback, and our ends of `control` and
/// `inward`. With `dns_by_tcp` the stub listens for connections.
pub fn free_sockets(dns_by_tcp: bool) -> io::Result<(Sockets, OwnedFd, OwnedFd)> {
    let ((control, our_control), (inward, our_inward)) = (socket_pair()?, socket_pair()?);
    let any = (Ipv4Addr::LOCALHOST, 0);
    let deepen = |listener: TcpListener| {
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        io::Result::Ok(OwnedFd::from(listener))
    };
    let sockets = Sockets {
        control,
        inward,
        proxy: deepen(TcpListener::bind(any)?)?,
        dns: match dns_by_tcp {
            true => deepen(TcpListener::bind(any)?)?,
            false => UdpSocket::bind(any)?.into(),
        },
        transparent: deepen(TcpListener::bind(any)?)?,
        transparent_v6: TcpListener::bind((Ipv6Addr::LOCALHOST, 0))
            .and_then(deepen)
            .ok(),
    };
    Ok((sockets, our_control, our_inward))
}
