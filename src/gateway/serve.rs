//! The gateway's thread: it sleeps until first use, then accepts until the broker is gone.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::gate::{Client, Gate, Via};
use super::publish::Publisher;
use super::relay::{self, Unflushed};
use super::rules::Passage;
use super::stream::Activity;
use super::tls::Tls;
use super::{Setup, control, dial, dns, limits, proxy, tunnel};
use crate::audit::Log;
use crate::protocol::net::{PROXY_PORT, Sockets, TRANSPARENT_PORT};

/// Descriptors that connections leave to the supervisor, the resolver and the pipes.
const SPARE_DESCRIPTORS: u64 = 192;
/// Lookups at once. Each holds a thread, since `getaddrinfo` blocks.
const RESOLVER_THREADS: usize = 64;

pub fn run(setup: Setup, sockets: Sockets, log: Log) -> io::Result<()> {
    if setup.joining.is_none() && !wait_for_first_use(&setup, &sockets)? {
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
    let termination = setup.rules.policy().options.termination.clone();
    let tls = Tls::new(setup.authority, termination.as_ref());
    let gate = Gate::new(
        setup.rules,
        log,
        setup.routes,
        setup.secrets,
        tls,
        capacity(),
    );
    let gate = Arc::new(gate);
    let transparent = [sockets.transparent]
        .into_iter()
        .chain(sockets.transparent_v6);
    let listeners = transparent.map(|socket| (socket, TRANSPARENT_PORT));
    for (socket, port) in listeners.chain([(sockets.proxy, PROXY_PORT)]) {
        let listener = TcpListener::from_std(nonblocking(socket)?.into())?;
        tokio::spawn(accept_all(Arc::clone(&gate), listener, port));
    }
    let stub = UdpSocket::from_std(nonblocking(sockets.dns)?.into())?;
    tokio::spawn(dns::serve(Arc::clone(&gate), stub));
    let publisher = Publisher::new(&gate, nonblocking(sockets.inward)?, setup.published)?;
    let publisher = Arc::new(publisher);
    if let Some(mut joining) = setup.joining {
        let shared = (Arc::clone(&gate), Arc::clone(&publisher));
        tokio::spawn(async move {
            while let Some(socket) = joining.recv().await {
                let (gate, publisher) = shared.clone();
                // A failure closes the socket, which leaves that one sandbox without a network.
                tokio::spawn(async move {
                    control::serve(&gate, nonblocking(socket)?, &publisher).await
                });
            }
        });
    }
    control::serve(&gate, nonblocking(sockets.control)?, &publisher).await?;
    // Lets the listeners take what is still in their queues.
    tokio::task::yield_now().await;
    gate.outflow.flush().await;
    Ok(())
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

/// The next connection. A shortage of descriptors or memory passes, so it is waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, source)) => {
                let _ = stream.set_nodelay(true);
                return (stream, source);
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn accept_all(gate: Arc<Gate>, listener: TcpListener, port: u16) {
    loop {
        let (stream, source) = accept(&listener).await;
        tokio::spawn(handle(
            Arc::clone(&gate),
            stream,
            source,
            port,
            gate.outflow.hold(),
        ));
    }
}

async fn handle(
    gate: Arc<Gate>,
    stream: TcpStream,
    source: SocketAddr,
    port: u16,
    unflushed: Unflushed,
) {
    let slot = gate.slot();
    let arrival = gate.arrivals.claim(source, port, slot.is_some()).await;
    let (caller, granted) = arrival.map_or((None, None), |arrival| {
        (Some(arrival.caller), arrival.granted)
    });
    let Some(slot) = slot else {
        gate.record_full(caller.as_ref());
        return relay::reset(&stream);
    };
    let activity = Activity::default();
    let client = Arc::new(Client {
        passage: Passage::open(&gate, caller.clone(), &activity),
        gate,
        caller,
        activity,
        _slot: slot,
    });
    if port == PROXY_PORT {
        return Box::pin(proxy::serve(client, stream, unflushed)).await;
    }
    let Some(granted) = granted else {
        return relay::reset(&stream);
    };
    let attempt = client.attempt(&granted.target, Via::Transparent);
    let server = match granted.server {
        // Judged again, since only now is there a connection that a new policy could close.
        Some(server) => Box::pin(attempt.admit()).await.map(|_| server),
        None => Box::pin(dial::open(attempt)).await,
    };
    let Ok(server) = server else {
        return relay::reset(&stream);
    };
    let tunnel = tunnel::Tunnel {
        client,
        target: granted.target,
        via: Via::Transparent,
        early: Vec::new(),
        inside: stream,
        server,
        unflushed,
    };
    tunnel.run().await;
}
