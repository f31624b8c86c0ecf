//! Runs sessions from outside every sandbox.

pub mod changes;
pub mod context;
pub mod control;
mod job;
pub mod live;
mod session;

pub use context::{Context, Notice, state_dir};
pub use job::Job;
pub use live::Live;
pub use session::{Outcome, run};
