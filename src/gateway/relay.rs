//! Moves bytes between two sockets. An idle tunnel holds no buffer and no pipe.
//!
//! Each burst starts with a plain read, which is cheapest for small messages. If that fills the
//! buffer, the rest goes by `splice` through a borrowed pipe and is never copied.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::gate::{Gate, lock};
use super::limits;
use super::stream::Activity;

const BUFFER_BYTES: usize = 16 * 1024;
const PIPE_BYTES: usize = 1024 * 1024;
/// A quarter of what Linux lets one user keep in pipes by default. Further tunnels copy.
const PIPES: usize = 16;
/// A reset discards what is still queued, so the last bytes before it get this long to leave.
const RESET_DELAY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Pipes(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    idle: Vec<(OwnedFd, OwnedFd)>,
    lent: usize,
}

struct Pipe<'a> {
    pool: &'a Pipes,
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipes {
    fn borrow(&self) -> Option<Pipe<'_>> {
        let mut pool = lock(&self.0);
        if pool.lent == PIPES {
            return None;
        }
        let ends = pool.idle.pop().or_else(|| {
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            let _ = fcntl_setpipe_size(&ends.1, PIPE_BYTES);
            Some(ends)
        })?;
        pool.lent += 1;
        Some(Pipe {
            pool: self,
            ends: Some(ends),
            held: 0,
        })
    }
}

impl Drop for Pipe<'_> {
    fn drop(&mut self) {
        let mut pool = lock(&self.pool.0);
        pool.lent -= 1;
        // Bytes left in it belong to the tunnel that failed.
        pool.idle
            .extend(self.ends.take().filter(|_| self.held == 0));
    }
}

/// Tracks what the sandbox has sent and the gateway has not yet passed on.
#[derive(Default)]
pub struct Outflow {
    senders: Arc<RwLock<()>>,
    activity: Activity,
}

/// Held until a connection has passed on all that the sandbox sent on it.
pub struct Unflushed(
    #[expect(dead_code, reason = "held for its drop")] Option<OwnedRwLockReadGuard<()>>,
);

impl Outflow {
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

/// Why one direction ended early.
enum Broken {
    Source,
    Sink,
}

/// Makes the close a reset, so that the peer cannot take it for the end of the data.
pub fn reset(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Relays until both directions have ended. Nothing goes out before `opening` gives the first
/// bytes, and nothing at all if it gives `None`; the other direction flows from the start.
pub async fn relay(
    gate: &Gate,
    activity: &Activity,
    [inside, outside]: [&TcpStream; 2],
    opening: impl Future<Output = Option<Vec<u8>>>,
    unflushed: Unflushed,
) {
    let outward = async {
        let _unflushed = unflushed;
        let first = opening.await.ok_or(Broken::Source)?;
        write_all(outside, &first).await.map_err(|_| Broken::Sink)?;
        drop(first);
        pump(
            inside,
            outside,
            &gate.pipes,
            &[activity, &gate.outflow.activity],
        )
        .await
    };
    let inward = async { pump(outside, inside, &gate.pipes, &[activity]).await };
    let both = async { tokio::try_join!(settle(outward), settle(inward)) };
    if activity.unless_idle(both).await != Some(Ok((true, true))) {
        tokio::time::sleep(RESET_DELAY).await;
        reset(inside);
        reset(outside);
    }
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
    pipes: &Pipes,
    watchers: &[&Activity],
) -> Result<(), Broken> {
    let moved = || watchers.iter().for_each(|activity| activity.touch());
    loop {
        let bytes = read_some(from).await.map_err(|_| Broken::Source)?;
        if bytes.is_empty() {
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            return Ok(());
        }
        write_all(to, &bytes).await.map_err(|_| Broken::Sink)?;
        moved();
        if bytes.len() == BUFFER_BYTES
            && let Some(mut pipe) = pipes.borrow()
        {
            while pipe.pass(from, to).await? {
                moved();
                tokio::task::yield_now().await;
            }
        }
    }
}

impl Pipe<'_> {
    /// False if nothing was there. `splice` also says so at TCP's urgent mark, which is why the
    /// plain read that follows decides whether the stream has ended or run dry.
    async fn pass(&mut self, from: &TcpStream, to: &TcpStream) -> Result<bool, Broken> {
        let Some((out, into)) = &self.ends else {
            return Ok(false);
        };
        self.held = match splice(from, None, into, None, PIPE_BYTES, SpliceFlags::NONBLOCK) {
            Ok(0) | Err(rustix::io::Errno::AGAIN) => return Ok(false),
            Ok(length) => length,
            Err(_) => return Err(Broken::Source),
        };
        while self.held > 0 {
            let held = self.held;
            let send = || Ok(splice(out, None, to, None, held, SpliceFlags::NONBLOCK)?);
            self.held -= to
                .async_io(Interest::WRITABLE, send)
                .await
                .map_err(|_| Broken::Sink)?;
        }
        Ok(true)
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
