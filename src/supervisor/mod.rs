//! Runs sessions from outside every sandbox.

pub mod context;
mod job;
mod session;

pub use context::{Context, Notice, state_dir};
pub use job::Job;
pub use session::{Outcome, run};
