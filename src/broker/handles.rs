//! Saves opening a pidfd for each call.

use std::cell::RefCell;
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

/// A descriptor for each of a few recent callers. It stands for the thread, and not for its id.
#[derive(Default)]
pub struct Handles(RefCell<[Option<(Pid, OwnedFd)>; 4]>);

impl Handles {
    pub fn with<T>(
        &self,
        thread: Pid,
        open: impl FnOnce() -> Result<OwnedFd>,
        act: impl Fn(&OwnedFd) -> Result<T>,
    ) -> Result<T> {
        let mut slots = self.0.borrow_mut();
        let index = thread.as_raw_pid() as usize % slots.len();
        if let Some((owner, handle)) = &slots[index]
            && *owner == thread
        {
            match act(handle) {
                // Its id has been given to a new thread.
                Err(Errno::SRCH) => {}
                result => return result,
            }
        }
        act(&slots[index].insert((thread, open()?)).1)
    }
}
