//! Puts each permitted change on record before it happens.

use std::path::Path;

use cordon_workspace::Intent;
use cordon_workspace::state::Node;
use rustix::io::{Errno, Result};

use super::object::{Object, Tie};
use super::request::Request;

impl Request<'_> {
    /// Does `act` once `intent` is in the journal. What cannot be recorded is not done.
    pub fn recorded<T>(&self, intent: Intent<'_>, act: impl FnOnce() -> Result<T>) -> Result<T> {
        // The sandbox's own places are not the host's, whatever their paths.
        let is_private = |path: &Path| self.broker.view.place_of(path).is_some();
        if intent.paths().all(is_private) {
            return act();
        }
        let journal = &self.broker.journal;
        journal.before(intent).map_err(errno)?;
        act().inspect_err(|_| journal.failed(intent))
    }

    /// As [`Self::recorded`], for an act on a file that may no longer have its name.
    pub fn recorded_on<'a, T>(
        &self,
        object: &'a Object,
        intent: fn(&'a Path) -> Intent<'a>,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.keep_apart(object)?;
        match object.tie {
            Tie::Named | Tie::Foreign => self.recorded(intent(&object.path), act),
            Tie::Unlinked | Tie::Nameless => act(),
        }
    }

    /// A removed file may live on as the journal's link to it, which nothing may change.
    pub fn keep_apart(&self, object: &Object) -> Result<()> {
        if object.tie != Tie::Unlinked || object.stat.st_nlink == 0 {
            return Ok(());
        }
        self.broker
            .journal
            .detach(&Node::new(&object.stat))
            .map_err(errno)
    }
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
