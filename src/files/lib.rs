//! File helpers that know nothing of policy or git.

mod lines;
mod read;
mod replace;
mod resolve;

pub use lines::{Line, LineEnd, Lines};
pub use read::{is_socket, open_regular, read_limited, read_regular};
pub use replace::{TEMPORARY_PREFIX, replace, replace_at};
pub use resolve::{resolve, resolve_noting};
