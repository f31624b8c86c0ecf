//! File helpers that know nothing of policy or git.

mod read;
mod resolve;

pub use read::{open_regular, read_limited, read_regular};
pub use resolve::{resolve, resolve_noting};
