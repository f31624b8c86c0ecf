//! The event log, `cordon audit list`, and the summary after a command.

#[path = "../support/mod.rs"]
mod support;

mod events;
mod list;
mod summary;
