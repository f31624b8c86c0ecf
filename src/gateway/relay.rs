//! Moves bytes between two sockets. An idle tunnel holds no buffer and no pipe.
//!
//! Each burst starts with a plain read, which is cheapest for small messages. If that fills the
//! buffer, the rest goes by `splice` through a borrowed pipe and is never copied.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use cordon_http::Io;
use rustix::net::Shutdown;
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::limits;
#[cfg(target_os = "linux")]
use super::pipes::Pipes;
use super::stream::{Activity, Broken, Direction};

const BUFFER_BYTES: usize = 16 * 1024;
/// A reset discards what is still queued, so the last bytes before it get this long to leave.
const RESET_DELAY: Duration = Duration::from_millis(50);

/// Only Linux has `splice`.
#[cfg(not(target_os = "linux"))]
type Pipes = ();

/// What all tunnels share. It tracks what the sandbox has sent and the gateway has not passed on.
#[derive(Default)]
pub struct Relay {
    pipes: Pipes,
    senders: Arc<RwLock<()>>,
    activity: Activity,
}

/// Held until a connection has passed on all that the sandbox sent on it.
pub struct Unflushed(
    #[expect(dead_code, reason = "held for its drop")] Option<OwnedRwLockReadGuard<()>>,
);

impl Relay {
    /// Relays until both directions have ended. Nothing goes out before `opening` gives the first
    /// bytes, and nothing at all if it gives `None`; the other direction flows from the start.
    pub async fn run(
        &self,
        activity: &Activity,
        [inside, outside]: [&TcpStream; 2],
        opening: impl Future<Output = Option<Vec<u8>>>,
        unflushed: Unflushed,
    ) {
        let outward = async {
            let _unflushed = unflushed;
            let first = opening.await.ok_or(Broken::Source)?;
            write_all(outside, &first).await.map_err(|_| Broken::Sink)?;
            activity.count(Direction::Sent, first.len());
            drop(first);
            let watchers = [activity, &self.activity];
            pump(inside, outside, &self.pipes, Direction::Sent, &watchers).await
        };
        let inward = async {
            pump(
                outside,
                inside,
                &self.pipes,
                Direction::Received,
                &[activity],
            )
            .await
        };
        let both = async { tokio::try_join!(settle(outward), settle(inward)) };
        if activity.unless_idle(both).await != Some(Ok((true, true))) {
            tokio::time::sleep(RESET_DELAY).await;
            reset(inside);
            reset(outside);
        }
    }

    /// Gives a stream that is no socket the form of one, which a tunnel needs for `splice`. It is
    /// half of a socket pair, so it has no address and cannot be reset.
    pub fn bridge(&self, stream: impl Io) -> io::Result<TcpStream> {
        let (near, far) = UnixStream::pair()?;
        let near = TcpStream::from_std(OwnedFd::from(near.into_std()?).into())?;
        let (mut from_tunnel, mut to_tunnel) = far.into_split();
        let (mut from_outside, mut to_outside) = tokio::io::split(stream);
        let unflushed = self.hold();
        tokio::spawn(async move {
            let outward = async {
                let _unflushed = unflushed;
                copy(&mut from_tunnel, &mut to_outside).await?;
                to_outside.shutdown().await
            };
            let inward = async {
                copy(&mut from_outside, &mut to_tunnel).await?;
                to_tunnel.shutdown().await
            };
            tokio::try_join!(outward, inward)
        });
        Ok(near)
    }

    pub fn hold(&self) -> Unflushed {
        Unflushed(Arc::clone(&self.senders).try_read_owned().ok())
    }

    pub async fn flush(&self) {
        self.activity.touch();
        tokio::select! {
            _ = self.senders.write() => {}
            () = self.activity.quiet_for(limits::FLUSH_STALL) => {}
            () = tokio::time::sleep(limits::FLUSH_TIME) => {}
        }
    }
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

/// Makes the close a reset, so that the peer cannot take it for the end of the data.
pub fn reset(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Whether a direction ended cleanly. A peer that takes no more may still have more to say, so
/// only a broken source is an error that ends the other direction too.
async fn settle(direction: impl Future<Output = Result<(), Broken>>) -> Result<bool, ()> {
    match direction.await {
        Ok(()) => Ok(true),
        Err(Broken::Sink) => Ok(false),
        Err(Broken::Source) => Err(()),
    }
}

async fn pump(
    from: &TcpStream,
    to: &TcpStream,
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))] pipes: &Pipes,
    direction: Direction,
    watchers: &[&Activity],
) -> Result<(), Broken> {
    let moved = |bytes| {
        for activity in watchers {
            activity.touch();
            activity.count(direction, bytes);
        }
    };
    loop {
        let bytes = read_some(from).await.map_err(|_| Broken::Source)?;
        if bytes.is_empty() {
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            return Ok(());
        }
        write_all(to, &bytes).await.map_err(|_| Broken::Sink)?;
        moved(bytes.len());
        #[cfg(target_os = "linux")]
        if bytes.len() == BUFFER_BYTES
            && let Some(mut pipe) = pipes.borrow()
        {
            while let length @ 1.. = pipe.pass(from, to).await? {
                moved(length);
                tokio::task::yield_now().await;
            }
        }
    }
}

/// The next bytes, or none at the end of the stream. Cancelling it loses nothing.
pub async fn read_some(from: &TcpStream) -> io::Result<Vec<u8>> {
    loop {
        tokio::task::coop::consume_budget().await;
        from.readable().await?;
        let mut bytes = Vec::with_capacity(BUFFER_BYTES);
        match from.try_read_buf(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            read => return read.map(|_| bytes),
        }
    }
}

pub async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        to.writable().await?;
        match to.try_write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
