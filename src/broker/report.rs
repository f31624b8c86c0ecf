//! Tells the supervisor of refusals and other events.

use std::path::Path;

use cordon_audit::{Event, Kind};
use cordon_policy::{Access, Decision, Rule};
use cordon_protocol::broker::Report;
use rustix::io::Errno;

use super::request::Request;

fn refusal(access: Access, path: &Path, rule: &Rule) -> Event {
    let kind = match access {
        Access::Read => Kind::FsRead,
        Access::Write => Kind::FsWrite,
    };
    Event {
        path: Some(path.into()),
        ..Event::new(kind, Decision::Deny, rule.clone())
    }
}

impl Request<'_> {
    /// Reports a lookup of `goal` that failed in the directory `reached`, if that is because the
    /// directory is masked. Returns the error for the caller.
    pub fn dead_end(&self, access: Access, reached: &Path, goal: &Path, errno: Errno) -> Errno {
        let view = &self.broker.view;
        if !view.read(reached).allowed {
            let verdict = view.read(goal);
            if !verdict.allowed {
                let refusal = self.refuse(access, goal, verdict.rule);
                // Programs look for optional files in every parent folder, and stop at `EACCES`.
                return if access == Access::Read {
                    errno
                } else {
                    refusal
                };
            }
        }
        errno
    }

    /// Reports a refusal, and returns the error for the caller.
    pub fn refuse(&self, access: Access, path: &Path, rule: &Rule) -> Errno {
        self.report_or_defer(refusal(access, path, rule));
        Errno::ACCESS
    }

    /// Reports an access that is let through, if a report-only file would refuse it.
    pub fn note_trial(&self, access: Access, path: &Path) {
        if let Some(rule) = self.broker.view.would_refuse(access, path) {
            self.report(refusal(access, path, rule).only_reported());
        }
    }

    /// `event`, with the caller and the call filled in.
    pub fn signed(&self, event: Event) -> Event {
        let (pid, process) = self.identity();
        Event {
            pid: Some(pid),
            process,
            operation: Some(self.operation.into()),
            ..event
        }
    }

    /// Sends `event` to the log.
    pub fn report(&self, event: Event) {
        let event = self.signed(event);
        // This fails only if the supervisor is gone, which ends the sandbox.
        let _ = self
            .broker
            .supervisor
            .send(&Report::Event(Box::new(event)), &[]);
    }
}
