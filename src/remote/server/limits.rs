//! Every limit of the server. `docs/agent-server.md` lists them.

use std::time::{Duration, Instant};

pub const SESSIONS: usize = 100;
/// WebSockets with the token, and with the one that only watches.
pub const DRIVERS: usize = 64;
pub const VIEWERS: usize = 1024;
/// Connections that are no WebSocket yet. One more takes the place of the oldest.
pub const CALLERS: usize = 512;

pub const HEAD_BYTES: usize = 16 << 10;
pub const BODY_BYTES: usize = 1 << 20;
pub const MESSAGE_BYTES: usize = 8 << 20;
pub const VIEWER_MESSAGE_BYTES: usize = 16 << 10;
/// How much of a journal a client's connection holds at a time.
pub const CHUNK_BYTES: usize = 32 << 10;
/// Past the first, a session takes no prompt. Past the second it is stopped.
pub const JOURNAL_BYTES: u64 = 1 << 30;
pub const JOURNAL_BYTES_AT_MOST: u64 = JOURNAL_BYTES + (256 << 20);
pub const DRAFT_BYTES: usize = 16 << 20;

/// What may wait for its turn in one session.
pub const QUEUED_PROMPTS: usize = 256;
pub const QUEUED_BYTES: usize = 32 << 20;
/// A client's requests whose responses it has not read yet.
pub const OPEN_REQUESTS: usize = 32;

/// For a TLS handshake, a request's head, and its body.
pub const REQUEST_TIME: Duration = Duration::from_secs(10);
/// A client that takes nothing for this long is dropped.
pub const WRITE_TIME: Duration = Duration::from_secs(60);
pub const KEEP_ALIVE_TIME: Duration = Duration::from_secs(15);
/// How long a session may take to end before it is told again.
pub const STOP_TIME: Duration = Duration::from_secs(10);

/// A token bucket.
pub struct Rate {
    each_second: f64,
    burst: f64,
    left: f64,
    counted: Instant,
}

impl Rate {
    /// A client's lines and frames.
    pub fn of_messages() -> Self {
        Self::new(100.0, 500.0)
    }

    /// HTTP requests with one of the tokens.
    pub fn of_requests() -> Self {
        Self::new(200.0, 2000.0)
    }

    /// Refusals in the log, which anybody can cause.
    pub fn of_refusals() -> Self {
        Self::new(1.0, 60.0)
    }

    fn new(each_second: f64, burst: f64) -> Self {
        Self {
            each_second,
            burst,
            left: burst,
            counted: Instant::now(),
        }
    }

    pub fn admits(&mut self) -> bool {
        let earned = std::mem::replace(&mut self.counted, Instant::now()).elapsed();
        self.left = (self.left + earned.as_secs_f64() * self.each_second).min(self.burst);
        let admits = self.left >= 1.0;
        self.left -= f64::from(u8::from(admits));
        admits
    }
}
