//! What one peer can make the gateway spend. `docs/network.md` states these.

use std::time::Duration;

pub use cordon_http::{HEAD_BYTES, HEADER_FIELDS};

/// Connections open at once, in both directions together.
pub const CONNECTIONS: usize = 4096;
/// Requests at once on one HTTP/2 connection.
pub const STREAMS: u32 = 128;
/// A TLS hello, with its record headers.
pub const HELLO_BYTES: usize = 64 * 1024;

/// For the head of a request, counted from the end of the one before.
pub const HEAD_TIME: Duration = Duration::from_secs(60);
/// For a SOCKS or TLS handshake.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// For resolving and connecting, through the upstream proxy if there is one.
pub const DIAL_TIME: Duration = Duration::from_secs(30);
/// With no byte in either direction.
pub const IDLE_TIME: Duration = Duration::from_secs(60 * 60);
/// For the supervisor's next request to the same server.
pub const KEEP_ALIVE_TIME: Duration = Duration::from_secs(60);

/// After the command has exited, what it sent is passed on for as long as it keeps moving.
pub const FLUSH_STALL: Duration = Duration::from_secs(1);
pub const FLUSH_TIME: Duration = Duration::from_secs(30);
