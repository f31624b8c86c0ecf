//! Cordon's one HTTP client, and its one choice of cryptography.
//!
//! It dials nothing itself. The caller supplies each stream, so a policy decides each connection.

mod client;
pub mod tls;

pub use client::{Client, Error, Io, Link, Route};

/// The most that the head of a request or a response may hold.
pub const HEAD_BYTES: usize = 64 * 1024;
pub const HEADER_FIELDS: usize = 256;
