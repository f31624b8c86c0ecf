//! Runs sessions from outside every sandbox.

pub mod adapters;
pub mod agent;
mod annex;
pub mod approvals;
mod attendant;
mod backend;
pub mod builtin;
mod caches;
mod cgroup;
pub mod changes;
pub mod claude;
pub mod commands;
pub mod context;
pub mod control;
mod draft;
mod job_control;
pub mod keys;
pub mod labels;
mod layers;
mod limits;
pub mod live;
mod log;
pub mod noise;
mod opening;
mod paths;
mod reload;
mod session;
mod ssh;
pub mod variables;
mod watch;

pub use context::{Context, binaries, places, state_dir};
pub use job_control::JobControl;
pub use layers::{Layers, Loaded};
pub use live::Live;
pub use log::{managed_audit_policy, open_own_log};
pub use session::{Notice, Notices, Outcome, Session};
