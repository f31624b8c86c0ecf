//! What the mask server is told. The descriptors that come with each message are named beside it.

use std::ffi::OsString;
use std::os::fd::AsFd;

use cordon_policy::View;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use super::nodes::Mask;
use crate::native::watches::Table;

/// To the process that the supervisor started: serve a new file system. With it come the device,
/// the sandbox's user namespace, and the channel for all else, on which the server says `()`.
#[derive(Serialize, Deserialize)]
pub struct Commission {
    /// It is for a live session, in which each policy has a server.
    pub is_one_of_many: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Add(Vec<Mask>),
    /// The mounts stand. With this come `/proc` and the watcher's descriptors.
    Begin(Box<View>, Box<Brief>),
    /// A broker wants to hear of its command's refusals: its folder in `/proc`, and a channel.
    Join,
    /// Close this inotify descriptor, which takes a while, once the sender has.
    Discard,
}

/// What the watcher needs besides the rules.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub table: Table,
    pub writable: Vec<OsString>,
    /// Hidden symlinks, which have no mask yet.
    pub links: Vec<OsString>,
    pub next_number: usize,
    pub stand_in_device: u64,
}

/// Whether a message waits, or the other end has closed.
pub fn is_readable(source: impl AsFd) -> bool {
    let mut source = [PollFd::new(&source, PollFlags::IN)];
    poll(&mut source, Some(&Timespec::default())) == Ok(1)
}
