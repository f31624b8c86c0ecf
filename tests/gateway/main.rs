//! The gateway, through the real binary and real clients. See `internet.rs` for the servers.

#[path = "../support/mod.rs"]
mod support;

mod bulk;
mod chaining;
mod clients;
mod credentials;
mod internet;
mod limits;
mod ports;
mod registries;
mod rules;
mod ssh;
mod termination;
mod transparent;
