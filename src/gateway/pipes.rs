//! The pipes that tunnels borrow, to move a burst by `splice`.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::lock::lock;
use super::stream::Broken;

const PIPE_BYTES: usize = 1024 * 1024;
/// A quarter of what Linux lets one user keep in pipes by default. Further tunnels copy.
const PIPES: usize = 16;

#[derive(Default)]
pub struct Pipes(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    idle: Vec<(OwnedFd, OwnedFd)>,
    lent: usize,
}

pub struct Pipe<'a> {
    pool: &'a Pipes,
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipes {
    pub fn borrow(&self) -> Option<Pipe<'_>> {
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

impl Pipe<'_> {
    /// How many bytes were there. `splice` also finds none at TCP's urgent mark, which is why the
    /// plain read that follows decides whether the stream has ended or run dry.
    pub async fn pass(&mut self, from: &TcpStream, to: &TcpStream) -> Result<usize, Broken> {
        let Some((out, into)) = &self.ends else {
            return Ok(0);
        };
        self.held = match splice(from, None, into, None, PIPE_BYTES, SpliceFlags::NONBLOCK) {
            Ok(0) | Err(rustix::io::Errno::AGAIN) => return Ok(0),
            Ok(length) => length,
            Err(_) => return Err(Broken::Source),
        };
        let length = self.held;
        while self.held > 0 {
            let held = self.held;
            let send = || Ok(splice(out, None, to, None, held, SpliceFlags::NONBLOCK)?);
            self.held -= to
                .async_io(Interest::WRITABLE, send)
                .await
                .map_err(|_| Broken::Sink)?;
        }
        Ok(length)
    }
}
