//! Parses hostile text in a helper process that holds nothing and can do nothing else.
//!
//! The helper is the running program, started again. Its `main` calls [`serve`] with the
//! [`Format`]s that it knows, and a [`Parser`] sends it bytes. A parser that panics, loops or is
//! taken over costs the one call: the helper is killed, and the next call starts another.

mod client;
mod confine;
mod format;
mod frame;
mod helper;

pub use client::{Failure, Parser};
pub use format::{Format, Limits};
pub use helper::{Served, serve};
