//! Connections over IP.
//!
//! The namespace has only loopback, so nothing here is a wall: a socket that gets past this code
//! reaches nothing. It leads TCP connections to the gateway, and tells the gateway who made each
//! one and where it was meant to go.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cordon_protocol::net::{
    Answer, Caller, DNS_PORT, INWARD_V6, MAX_MESSAGE, PROXY_PORT, Report, Sockets,
    TRANSPARENT_PORT, is_sandbox_local,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
    sockopt,
};

use super::pool::Request;
use super::{Reply, sockets};

/// Loopback answers within the call, unless the server's queue is full.
const LOOPBACK_PATIENCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 2_000_000,
};

/// The broker's end of its socket to the gateway.
pub struct Uplink {
    control: Mutex<OwnedFd>,
    command_id: Option<u64>,
    ports: Ports,
}

/// Where the gateway really listens. Without capabilities it cannot have the ports that programs
/// and reports name.
#[derive(Clone, Copy)]
pub struct Ports {
    proxy: u16,
    dns: u16,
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
struct Turn<'a>(MutexGuard<'a, OwnedFd>);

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

    fn turn(&self) -> Turn<'_> {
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

    fn ask(&self, report: &Report) -> Result<Answer> {
        self.tell(report)?;
        let mut buffer = [0; MAX_MESSAGE];
        let length = retry_on_intr(|| rustix::io::read(&*self.0, &mut buffer)).unwrap_or(0);
        postcard::from_bytes(&buffer[..length]).map_err(|_| Errno::NETDOWN)
    }

    /// Reports `socket` if `outcome`, that of connecting it to the gateway's `port`, is good.
    fn register(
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

pub fn connect(request: &Request<'_>, socket: &OwnedFd, address: &[u8]) -> Result<()> {
    let as_asked = || sockets::complete(request, socket, address);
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
        Ok(Answer::Proceed) => {
            let outcome = rustix::net::connect(socket, &uplink.transparent(destination));
            Some(turn.register(socket, TRANSPARENT_PORT, caller, outcome))
        }
        Ok(Answer::Denied) => Some(Err(Errno::ACCESS)),
        Ok(Answer::Unserved) => None,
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

fn has_failed(socket: &OwnedFd) -> bool {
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
