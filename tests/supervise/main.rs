//! Live sessions: `cordon serve`, `cordon supervise` and `cordon approve`.

#[path = "../support/mod.rs"]
mod support;

mod approvals;
mod claude;
mod commands;
mod hooks;
mod keep_alive;
mod other;
mod protocol;
mod reload;
mod session;
