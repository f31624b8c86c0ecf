//! Keeps a name from changing its meaning between a decision and the act.
//!
//! Only a rename or a link can give an existing file or tree a new path, so those exclude every
//! other brokered call. The lock is shared by all of a user's brokers, because workspaces nest and
//! may have writable folders in common.

use std::os::fd::OwnedFd;

use rustix::fs::{FlockOperation, flock};
use rustix::io::{Result, retry_on_intr};

use super::request::Request;

/// Nothing that may wait for a confined process happens while this is held.
pub struct Held<'a>(&'a OwnedFd);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let _ = flock(self.0, FlockOperation::Unlock);
    }
}

impl Request<'_> {
    /// Keeps everything where it is.
    pub fn hold_names(&self) -> Result<Held<'_>> {
        self.lock(FlockOperation::LockShared)
    }

    /// Keeps every other broker from acting at all.
    pub fn hold_names_alone(&self) -> Result<Held<'_>> {
        self.lock(FlockOperation::LockExclusive)
    }

    fn lock(&self, operation: FlockOperation) -> Result<Held<'_>> {
        retry_on_intr(|| flock(&self.worker.names_lock, operation))?;
        Ok(Held(&self.worker.names_lock))
    }
}
