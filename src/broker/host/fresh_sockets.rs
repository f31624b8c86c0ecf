//! The broker's copies of the sockets that it has made for callers.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The copies of sockets that are not in use yet, by their inode numbers.
#[derive(Default)]
pub struct FreshSockets(Mutex<Copies>);

#[derive(Default)]
pub struct Copies {
    pub all: HashMap<u64, Kept>,
    /// How many the last sweep left.
    pub left: usize,
}

pub struct Kept {
    pub socket: OwnedFd,
    /// The call that made it. Until that is answered, no process has it.
    pub call: u64,
    pub has_a_port: bool,
}

impl FreshSockets {
    pub(super) fn copies(&self) -> MutexGuard<'_, Copies> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
