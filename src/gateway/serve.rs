//! The gateway's thread: it sleeps until first use, then accepts until the broker is gone.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use cordon_audit::Log;
use cordon_policy::Backend;
use cordon_protocol::net::{DNS_PORT, PROXY_PORT, Sockets, TRANSPARENT_PORT};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SocketType, sockopt};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream, UdpSocket, UnixDatagram};
use tokio::task::JoinSet;

use super::arrivals::Granted;
use super::gate::{Client, Gate, Via};
use super::publish::Publisher;
use super::relay::{self, Unflushed};
use super::rules::Passage;
use super::stream::Activity;
use super::traffic::Meter;
use super::{Setup, control, dial, dns, limits, proxy, tunnel};

/// Descriptors that connections leave to the supervisor, the resolver and the pipes.
const SPARE_DESCRIPTORS: u64 = 192;
/// Lookups at once. Each holds a thread, since `getaddrinfo` blocks.
const RESOLVER_THREADS: usize = 64;

pub fn run(setup: Setup, sockets: Sockets, log: Log) -> io::Result<()> {
    if setup.joining.is_none() && setup.openings.is_none() && !wait_for_first_use(&setup, &sockets)?
    {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(RESOLVER_THREADS)
        .build()?;
    let served = runtime.block_on(serve(setup, sockets, log));
    // A lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    served
}

/// False if the sandbox ended without having used the network.
fn wait_for_first_use(setup: &Setup, sockets: &Sockets) -> io::Result<bool> {
    let inside = [&sockets.control, &sockets.proxy, &sockets.dns].map(AsFd::as_fd);
    let outside = setup.published.iter().flat_map(|port| port.descriptors());
    let all = inside.into_iter().chain(outside);
    let mut fds: Vec<_> = all
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
        .collect();
    rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
    let ended = !fds[0].revents().is_empty() && rustix::io::ioctl_fionread(&sockets.control)? == 0;
    Ok(!ended)
}

async fn serve(setup: Setup, sockets: Sockets, log: Log) -> io::Result<()> {
    let gate = Gate::new(
        setup.rules,
        log,
        setup.routes,
        setup.secrets,
        setup.tls,
        capacity(),
    );
    let gate = Arc::new(gate);
    let backend = setup.backend;
    let listeners = [sockets.proxy, sockets.dns, sockets.transparent].into_iter();
    let _accepting = listen(&gate, backend, listeners.chain(sockets.transparent_v6))?;
    let mut publisher = Publisher::new(&gate, nonblocking(sockets.inward)?, setup.published)?;
    if let Some((ports, openings)) = setup.openings {
        publisher.take_orders(ports, openings);
    }
    let publisher = Arc::new(publisher);
    if let Some(mut joining) = setup.joining {
        let shared = (Arc::clone(&gate), Arc::clone(&publisher));
        tokio::spawn(async move {
            while let Some(socket) = joining.recv().await {
                let (gate, publisher) = shared.clone();
                // A failure closes the socket, which leaves that one sandbox without a network.
                tokio::spawn(async move {
                    let socket = nonblocking(socket)?;
                    let own = match backend.makes_namespaces() {
                        true => Vec::new(),
                        false => own_listeners(&socket).await?,
                    };
                    let _accepting = listen(&gate, backend, own.into_iter())?;
                    control::serve(&gate, socket, &publisher).await?;
                    // Lets the listeners take what is still in their queues.
                    tokio::task::yield_now().await;
                    io::Result::Ok(())
                });
            }
        });
    }
    control::serve(&gate, nonblocking(sockets.control)?, &publisher).await?;
    // Lets the listeners take what is still in their queues.
    tokio::task::yield_now().await;
    gate.relay.flush().await;
    Ok(())
}

/// Accepts until the result is dropped. The sockets are the proxy's, the DNS stub's, and then the
/// transparent ones.
fn listen(
    gate: &Arc<Gate>,
    backend: Backend,
    sockets: impl Iterator<Item = OwnedFd>,
) -> io::Result<JoinSet<()>> {
    let mut accepting = JoinSet::new();
    let ports = [PROXY_PORT, DNS_PORT, TRANSPARENT_PORT, TRANSPARENT_PORT];
    for (socket, port) in sockets.zip(ports) {
        let (gate, socket) = (Arc::clone(gate), nonblocking(socket)?);
        if sockopt::socket_type(&socket)? == SocketType::DGRAM {
            accepting.spawn(dns::serve(gate, UdpSocket::from_std(socket.into())?));
        } else {
            let listener = TcpListener::from_std(socket.into())?;
            accepting.spawn(accept_all(gate, backend, listener, port));
        }
    }
    Ok(accepting)
}

/// The listeners of a sibling that has a monitor: see [`Sockets::send_listeners`].
async fn own_listeners(control: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
    let control = UnixDatagram::from_std(control.try_clone()?.into())?;
    let receive = || Ok(cordon_protocol::receive_descriptors(&control, &mut [0])?.1);
    control.async_io(Interest::READABLE, receive).await
}

/// How many connections the descriptor limit allows, once it is as high as it goes. The sandbox
/// exists by now, so the command keeps the user's limit.
fn capacity() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let pairs = descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2;
    pairs.clamp(16, limits::CONNECTIONS as u64) as usize
}

fn nonblocking(socket: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}

async fn accept_all(gate: Arc<Gate>, backend: Backend, listener: TcpListener, port: u16) {
    loop {
        let (stream, source) = relay::accept(&listener).await;
        tokio::spawn(handle(
            Arc::clone(&gate),
            backend,
            stream,
            source,
            port,
            gate.relay.hold(),
        ));
    }
}

async fn handle(
    gate: Arc<Gate>,
    backend: Backend,
    stream: TcpStream,
    source: SocketAddr,
    port: u16,
    unflushed: Unflushed,
) {
    let slot = gate.slot();
    if port == DNS_PORT {
        drop(unflushed);
        if slot.is_some() && gate.arrivals.is_reported(source, port).await {
            let _ = dns::serve_stream(&gate, stream, source).await;
        }
        return;
    }
    let arrival = match backend.has_a_broker() {
        true => gate.arrivals.claim(source, port, slot.is_some()).await,
        false => None,
    };
    // On the host's loopback anybody can connect, and the broker has not vouched for this one.
    if backend == Backend::Landlock && arrival.is_none() && slot.is_some() {
        return relay::reset(&stream);
    }
    let (caller, granted) = arrival.map_or((None, None), |arrival| {
        (Some(arrival.caller), arrival.granted)
    });
    let Some(slot) = slot else {
        gate.record_full(caller.as_ref());
        return relay::reset(&stream);
    };
    let activity = Activity::default();
    let client = Arc::new(Client {
        passage: Passage::open(&gate.rules, &gate.log, caller.clone(), &activity),
        meter: Meter::new(&gate.log, &activity),
        gate,
        caller,
        activity,
        _slot: slot,
    });
    if port == PROXY_PORT {
        return Box::pin(proxy::serve(client, stream, unflushed)).await;
    }
    let (target, server) = match granted {
        Some(Granted::Target(target, server)) => (target, server),
        Some(Granted::Dns) => {
            drop(unflushed);
            let _ = Box::pin(dns::serve_stream(&client.gate, stream, source)).await;
            return;
        }
        None => return relay::reset(&stream),
    };
    let attempt = client.attempt(&target, Via::Transparent);
    let server = match server {
        // Judged again, since only now is there a connection that a new policy could close.
        Some(server) => Box::pin(attempt.admit()).await.map(|_| Some(server)),
        None => Box::pin(dial::open_unless_http_only(attempt)).await,
    };
    let Ok(server) = server else {
        return relay::reset(&stream);
    };
    let tunnel = tunnel::Tunnel {
        client,
        target,
        via: Via::Transparent,
        early: Vec::new(),
        inside: stream,
        server,
        unflushed,
    };
    tunnel.run().await;
}
