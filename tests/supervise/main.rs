//! Live sessions: `cordon serve`, `cordon supervise` and `cordon approve`.

#[path = "../support/mod.rs"]
mod support;

mod adapters;
mod approvals;
mod asking;
mod caches;
mod claude;
mod claude_daily;
mod clients;
mod commands;
mod hooks;
mod other;
mod parser;
mod protocol;
mod reload;
mod requests;
mod session;
mod tickets;
