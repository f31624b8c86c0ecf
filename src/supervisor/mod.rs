//! Runs sessions from outside every sandbox.

mod cgroup;
pub mod changes;
pub mod commands;
pub mod context;
pub mod control;
mod job;
mod limits;
pub mod live;
mod log;
pub mod noise;
mod session;

pub use context::{Context, Notice, state_dir};
pub use job::Job;
pub use live::Live;
pub use session::{Outcome, run, run_plan};
