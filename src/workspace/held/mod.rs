//! Held files: changes to files that run later, which the command sees and the host does not.
//!
//! 1. At the first such change, the broker copies the file, or the folder of hooks or commands that
//!    it lies in, to the session's folder. That [`shadow`] is mounted over the original in the sandbox
//!    alone, and receives every change.
//! 2. After the command, `settle` turns each difference into an item of the quarantine.
//! 3. A later command starts with those items in its shadows, by way of [`earlier`].
//! 4. [`release`] makes one real.
//!
//! So nothing has to be taken back from the host, however a session ends.

pub(crate) mod change;
pub mod earlier;
pub mod files;
mod items;
pub(crate) mod lfs;
mod settle;
pub mod shadow;
pub(crate) mod unseen;

pub use change::{Change, Held};
pub use items::{discard, in_effect, release};
pub(crate) use items::{undo, were_changed_by};
pub(crate) use settle::settle;
