//! Runs sessions from outside every sandbox.

pub mod context;

pub use context::{Context, Notice, state_dir};
