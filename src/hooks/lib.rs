//! Talks to hooks, and makes one answer of what they say.
//!
//! `policy::hooks` chooses them, and the supervisor lends them a sandbox or the gateway. Here,
//! `pipes` feeds a command, `http` words a request, `reply` reads what comes back, and `merged`
//! combines the replies.

pub mod http;
mod merged;
pub mod pipes;
mod reply;
mod specific;

pub use merged::{MergedReply, Report};
pub use reply::{Ending, Outcome, Permission, Reply};

/// The most that is kept of a hook's output, of each stream, in bytes.
pub const MAX_OUTPUT: usize = 1 << 20;
