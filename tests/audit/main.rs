//! The event log, `cordon audit list`, and the summary after a command.

#[path = "../support/mod.rs"]
mod support;

mod events;
mod keeping;
mod list;
mod summary;
mod verify;
