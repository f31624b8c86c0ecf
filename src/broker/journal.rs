//! Makes each permitted change under the lock, and puts it on record before it happens.

use std::path::Path;

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_sys::fs::Lock;
use cordon_workspace::Intent;
use cordon_workspace::state::Node;
use rustix::io::{Errno, Result};

use super::lock::Held;
use super::object::{Object, Tie};
use super::request::Request;

impl Request<'_> {
    /// Keeps everything where it is.
    pub fn hold_names(&self) -> Result<Held<'_>> {
        self.hold(Lock::Shared)
    }

    /// Keeps every other call in the same tree from acting at all.
    pub fn hold_names_alone(&self) -> Result<Held<'_>> {
        self.hold(Lock::Exclusive)
    }

    fn hold(&self, lock: Lock) -> Result<Held<'_>> {
        self.worker.names_lock.hold(lock, |dir| {
            let rule = Rule::built_in("lock", "one rename at a time in a tree");
            self.report(Event {
                path: Some(dir.to_owned()),
                detail: Some("waited for another command that was changing files there".into()),
                ..Event::new(Kind::Limit, Decision::Allow, rule)
            });
        })
    }

    /// Does `act` once `intent` is in the journal. What cannot be recorded is not done.
    pub fn recorded<T>(&self, intent: Intent<'_>, act: impl FnOnce() -> Result<T>) -> Result<T> {
        // The sandbox's own places are not the host's, whatever their paths. Nor is a draft.
        let view = &self.broker.view;
        let is_private = |path: &Path| view.place_of(path).is_some() || view.draft.holds(path);
        if intent.paths().all(is_private) {
            return self.privately(intent, act);
        } else if intent
            .paths()
            .any(|path| self.broker.view.is_borrowed(path))
        {
            // As between mounts. Undo could take nothing back from a folder that is emptied.
            return Err(Errno::XDEV);
        }
        let on_host = intent.paths().filter(|path| !is_private(path));
        self.worker.names_lock.check(on_host)?;
        self.broker.journal.record(intent, act).map_err(errno)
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
