//! Live sessions: `cordon serve`, `cordon supervise` and `cordon approve`.

#[path = "../support/mod.rs"]
mod support;

mod adapters;
mod approvals;
mod caches;
mod claude;
mod commands;
mod hooks;
mod other;
mod parser;
mod protocol;
mod reload;
mod requests;
mod session;
mod tickets;
