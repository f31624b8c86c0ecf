//! Saves git configuration by content.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use cordon_audit::{Event, Kind};
use cordon_policy::{Access, Decision};
use cordon_workspace::Intent;
use cordon_workspace::git::guard::Refusal;
use rustix::fs::RenameFlags;
use rustix::io::{Errno, Result};

use super::journal::errno;
use super::object::Entry;
use super::request::Request;

impl Request<'_> {
    /// If this rename is git saving its configuration, does that or refuses, and returns true.
    pub fn save_configuration(&self, from: &Entry, to: &Entry, flags: RenameFlags) -> Result<bool> {
        let guard = &self.broker.guard;
        if !flags.is_empty() || from.slash || to.slash || !guard.vets(&from.path, &to.path) {
            return Ok(false);
        }
        let verdict = self.broker.view.write(&to.path);
        let view = &self.broker.view;
        let is_private = view.place_of(&to.path).is_some() || view.draft.defers(&to.path);
        if !verdict.git_control && (!verdict.allowed || is_private) {
            return Ok(false);
        }
        self.permit_removal(from, &from.occupant()?.ok_or(Errno::NOENT)?)?;
        self.check_aliases(Access::Write, &to.aliases)?;
        self.check_waiting()?;
        let lock = OsStr::from_bytes(&from.name);
        let install = |may_hold| match guard.install(to.dir.as_fd(), lock, &to.path, may_hold) {
            Ok(held) => Ok(held),
            Err(Refusal::Io(error)) => Err(errno(error)),
            Err(Refusal::Content(why)) => {
                self.report(Event {
                    path: Some(to.path.clone()),
                    remedy: Some(format!(
                        "none, since {why}; make that change outside Cordon if you want it"
                    )),
                    detail: Some(why),
                    ..Event::new(Kind::FsWrite, Decision::Deny, verdict.rule.clone())
                });
                Err(Errno::ACCESS)
            }
        };
        self.with_settings_apart(&to.path, |may_hold| {
            self.recorded(Intent::Remove(&from.path), || {
                self.recorded(Intent::Remove(&to.path), || install(may_hold))
            })
        })?;
        Ok(true)
    }
}
