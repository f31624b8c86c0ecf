//! The broker's sockets to the gateway.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cordon_protocol::net::{
    Admission, Caller, DNS_PORT, INWARD_V6, MAX_MESSAGE, PROXY_PORT, Report, Sockets,
    TRANSPARENT_PORT,
};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

/// The broker's end of its socket to the gateway.
pub struct Uplink {
    control: Mutex<OwnedFd>,
    pub(super) command_id: Option<u64>,
    pub(super) ports: Ports,
}

/// Where the gateway really listens. Without capabilities it cannot have the ports that programs
/// and reports name.
#[derive(Clone, Copy)]
pub struct Ports {
    pub(super) proxy: u16,
    pub(super) dns: u16,
    transparent: u16,
    transparent_v6: u16,
}

impl Ports {
    pub fn of(sockets: &Sockets) -> Result<Self> {
        let port = |socket: &OwnedFd| {
            SocketAddr::try_from(rustix::net::getsockname(socket)?).map(|address| address.port())
        };
        Ok(Self {
            proxy: port(&sockets.proxy)?,
            dns: port(&sockets.dns)?,
            transparent: port(&sockets.transparent)?,
            transparent_v6: sockets.transparent_v6.as_ref().map_or(Ok(0), port)?,
        })
    }
}

/// The socket on which the gateway asks for sockets, to reach published servers with.
pub struct Inward(pub OwnedFd);

/// One thread's turn to talk to the gateway.
pub(super) struct Turn<'a>(MutexGuard<'a, OwnedFd>);

impl Inward {
    /// Answers every request, on a thread.
    pub fn serve(self) -> std::io::Result<()> {
        let serve = move || while self.answer().is_ok() {};
        std::thread::Builder::new().spawn(serve).map(drop)
    }

    /// Waits for one request and answers it. Fails once the gateway is gone.
    pub fn answer(&self) -> Result<()> {
        hand_over_socket(&self.0)
    }
}

impl Uplink {
    pub fn new(control: OwnedFd, command_id: Option<u64>) -> Self {
        Self {
            control: Mutex::new(control),
            command_id,
            ports: Ports {
                proxy: PROXY_PORT,
                dns: DNS_PORT,
                transparent: TRANSPARENT_PORT,
                transparent_v6: TRANSPARENT_PORT,
            },
        }
    }

    pub fn by_way_of(self, ports: Ports) -> Self {
        Self { ports, ..self }
    }

    /// The gateway, in the form of address that a socket for `destination` can connect to.
    pub(super) fn transparent(&self, destination: SocketAddr) -> SocketAddr {
        let (v4, ports) = (Ipv4Addr::LOCALHOST, self.ports);
        match destination.ip() {
            IpAddr::V4(_) => (v4, ports.transparent).into(),
            IpAddr::V6(v6) if v6.to_ipv4_mapped().is_some() => {
                (v4.to_ipv6_mapped(), ports.transparent).into()
            }
            IpAddr::V6(_) => (Ipv6Addr::LOCALHOST, ports.transparent_v6).into(),
        }
    }

    pub(super) fn turn(&self) -> Turn<'_> {
        Turn(self.control.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn hand_over_socket(gateway: &OwnedFd) -> Result<()> {
    let mut wanted = [0];
    let family = match (
        retry_on_intr(|| rustix::io::read(gateway, &mut wanted))?,
        wanted,
    ) {
        (0, _) => return Err(Errno::PIPE),
        (_, [INWARD_V6]) => AddressFamily::INET6,
        _ => AddressFamily::INET,
    };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None);
    let sockets: Vec<_> = socket.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    rustix::net::sendmsg(
        gateway,
        &[IoSlice::new(&wanted)],
        &mut control,
        SendFlags::NOSIGNAL,
    )
    .map(drop)
}

impl Turn<'_> {
    /// With the gateway gone, there is no network.
    fn tell(&self, report: &Report) -> Result<()> {
        let mut buffer = [0; MAX_MESSAGE];
        let message = postcard::to_slice(report, &mut buffer).map_err(|_| Errno::NETDOWN)?;
        let sent = retry_on_intr(|| rustix::net::send(&*self.0, message, SendFlags::NOSIGNAL));
        sent.map(drop).map_err(|_| Errno::NETDOWN)
    }

    pub(super) fn ask(&self, report: &Report) -> Result<Admission> {
        self.tell(report)?;
        let mut buffer = [0; MAX_MESSAGE];
        let length = retry_on_intr(|| rustix::io::read(&*self.0, &mut buffer)).unwrap_or(0);
        postcard::from_bytes(&buffer[..length]).map_err(|_| Errno::NETDOWN)
    }

    /// Reports `socket` if `outcome`, that of connecting it to the gateway's `port`, is good.
    pub(super) fn register(
        &self,
        socket: &OwnedFd,
        port: u16,
        caller: Caller,
        outcome: Result<()>,
    ) -> Result<()> {
        if matches!(outcome, Ok(()) | Err(Errno::INPROGRESS)) {
            let source = rustix::net::getsockname(socket)?.try_into()?;
            self.tell(&Report::Connected {
                source,
                port,
                caller,
            })?;
        }
        outcome
    }
}
