//! Masks that report who touched them, so that no other read has to go to the broker.
//!
//! Each mask is a node of a FUSE file system, whose `server` refuses and tells the caller's broker.
//! A `watcher` masks the files that come later. Both run outside the sandbox's pid namespace: no
//! command can signal them, and the end of the sandbox does not wait for theirs.
//!
//! 1. The supervisor starts the `launcher`, if the user may open `/dev/fuse`.
//! 2. The sandbox's first process mounts the file system, and its survey adds the inotify watches.
//!    If those would miss anything, the masks stay plain and the broker looks at each read.
//! 3. It attaches the masks, and the server forks the watcher.
//! 4. Each broker joins by a `link`. It holds each program that starts until the watcher has
//!    caught up, and ends its command if either process ends.

mod caller;
mod fuse;
mod launcher;
mod link;
mod messages;
mod nodes;
pub mod server;
mod setup;
mod watcher;

pub use launcher::Launcher;
pub use link::{Link, Reading};
pub use setup::{Masks, Offer, follow_original};
