//! Drafts: changes that wait in Cordon's state until the user applies them.
//!
//! A draft is the upper layer of an overlay on the workspace. `store` has its folder and its lock,
//! `bases` what each of its changes started from, `plan` what an apply would do, and `references`
//! what it did to git's branches. All that a draft holds is hostile. It is reached through no
//! symbolic link, and no program is run on it here.

mod applied;
mod bases;
mod contents;
mod merge;
mod plan;
mod references;
mod refusal;
mod repositories;
mod settle;
mod store;

pub use contents::{Contents, LARGEST_TEXT};
pub use merge::{Committed, Conflict};
pub use plan::{Change, Plan, Request, Settlement};
pub use references::{Head, References};
pub use store::{Claim, Draft, Header, Problem, STAGE, UPPER, WORK};
