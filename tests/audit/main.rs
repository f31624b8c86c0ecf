//! The event log, `cordon audit`, and the summary after a command.

#[path = "../support/mod.rs"]
mod support;

mod as_root;
mod checkers;
mod collector;
mod events;
mod export;
mod forward;
mod job;
mod keeping;
mod list;
mod progress;
mod received;
mod record;
mod report;
mod rsyslog;
mod summary;
mod verify;
