//! The text of a prompt while it is edited. It does no I/O.

mod buffer;
mod vim;

pub use buffer::{Buffer, shown, width};
pub use vim::Vim;
