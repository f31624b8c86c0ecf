//! Streams that note when they last moved a byte, and how many they have.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use cordon_http::Io;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::limits;
use super::lock::lock;

pub type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, hyper::Error>;

/// When a connection last moved a byte, and whether it must end.
#[derive(Clone)]
pub struct Activity(Arc<(Mutex<Instant>, SetOnce<()>, [AtomicU64; 2])>);

/// As seen from the sandbox.
#[derive(Clone, Copy)]
pub enum Direction {
    Sent,
    Received,
}

impl Default for Activity {
    fn default() -> Self {
        let moved = Mutex::new(Instant::now());
        Self(Arc::new((moved, SetOnce::new(), Default::default())))
    }
}

impl Activity {
    pub fn touch(&self) {
        *lock(&self.0.0) = Instant::now();
    }

    pub fn count(&self, direction: Direction, bytes: usize) {
        self.0.2[direction as usize].fetch_add(bytes as u64, Ordering::Relaxed);
    }

    /// The bytes sent and received since the last call.
    pub fn take_bytes(&self) -> [u64; 2] {
        (self.0.2.each_ref()).map(|bytes| bytes.swap(0, Ordering::Relaxed))
    }

    /// Ends once nothing has moved for `time`.
    pub async fn quiet_for(&self, time: std::time::Duration) {
        loop {
            let deadline = *lock(&self.0.0) + time;
            if deadline <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(deadline).await;
        }
    }

    /// Ends the connection, from any thread. False if that was done already.
    pub fn end(&self) -> bool {
        self.0.1.set(()).is_ok()
    }

    pub async fn ended(&self) {
        self.0.1.wait().await;
    }

    /// Runs `work` until it ends, or the connection is ended or has been idle for too long.
    pub async fn unless_idle<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.ended() => None,
            done = work => Some(done),
            () = self.quiet_for(limits::IDLE_TIME) => None,
        }
    }
}

/// A stream that first yields again what was already read from it.
pub struct Watched<S> {
    pub inner: S,
    replay: Bytes,
    activity: Activity,
    is_counted: bool,
}

impl<S> Watched<S> {
    pub fn new(inner: S, replay: Vec<u8>, activity: &Activity) -> Self {
        let (replay, activity) = (replay.into(), activity.clone());
        Self {
            inner,
            replay,
            activity,
            is_counted: false,
        }
    }

    /// A stream to the server, whose bytes are counted.
    pub fn to_server(inner: S, activity: &Activity) -> Self {
        Self {
            is_counted: true,
            ..Self::new(inner, Vec::new(), activity)
        }
    }
}

impl<S: Io> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.replay.has_remaining() {
            let length = self.replay.len().min(buffer.remaining());
            buffer.put_slice(&self.replay.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.inner).poll_read(cx, buffer));
        if self.is_counted {
            (self.activity).count(Direction::Received, buffer.filled().len() - before);
        }
        self.activity.touch();
        Poll::Ready(match read {
            // Many peers end TLS without `close_notify`. HTTP's own framing shows a short body.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read,
        })
    }
}

impl<S: Io> AsyncWrite for Watched<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.inner).poll_write_vectored(cx, slices));
        if let (true, Ok(length)) = (self.is_counted, &written) {
            self.activity.count(Direction::Sent, *length);
        }
        self.activity.touch();
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

/// Why one direction ended early.
pub enum Broken {
    Source,
    Sink,
}
