//! Takes a session's changes back.
//!
//! `plan` decides, path by path, without changing anything. `apply` then works as a session of its
//! own, through a journal and with a scrub at the end. So an undo can be undone, goes on after a kill,
//! and cannot leave a repository armed unannounced. It writes only at paths that the sandbox let
//! the command change, and through no symbolic link.

mod apply;
mod plan;
mod reasons;
mod select;
mod space;

pub use apply::{Applied, apply, make_room};
pub use plan::Plan;
pub use reasons::{Obstacle, Warning};
