//! Lets the user make a folder writable while the command runs.
//!
//! A write that merely lacks a grant is refused as ever, but not yet reported. Once the call has let
//! go of its locks, the supervisor is asked. After a yes the call is decided again, under wider rules.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::PoisonError;

use cordon_audit::Event;
use cordon_policy::View;
use cordon_protocol::Channel;
use cordon_protocol::broker::{Report, Widening};

use super::request::Request;

thread_local! {
    /// The refusal of this thread's call, which the user may yet lift.
    static DEFERRED: Cell<Option<Event>> = const { Cell::new(None) };
}

impl Request<'_> {
    /// Reports the refusal of a write, now or after the user has been asked.
    pub fn report_or_defer(&self, event: Event) {
        let views = &self.broker.view;
        let lacks_a_grant = |path: &Path| {
            let verdict = views.write(path);
            verdict.by_default && *verdict.rule == event.rule
        };
        let may_ask = views.asking.is_some() && event.path.as_deref().is_some_and(lacks_a_grant);
        let due = match may_ask {
            true => DEFERRED.replace(Some(event)),
            false => Some(event),
        };
        due.into_iter().for_each(|event| self.report(event));
    }

    /// Ends an attempt at a call, and says whether the user has allowed what it was refused.
    pub fn is_allowed_after_all(&self, has_failed: bool) -> bool {
        let Some(event) = DEFERRED.take() else {
            return false;
        };
        let ask = || Ok(self.ask(&event).is_some());
        let is_allowed = has_failed && self.worker.step_aside(ask) == Ok(true);
        if !is_allowed {
            self.report(event);
        }
        is_allowed
    }

    fn ask(&self, event: &Event) -> Option<()> {
        let (broker, path) = (self.broker, event.path.as_deref()?);
        let turn = broker.view.asking.as_ref()?.lock();
        let _turn = turn.unwrap_or_else(PoisonError::into_inner);
        // The answer to another thread's question may cover this path too.
        if broker.view.write(path).by_default {
            let (ours, theirs) = Channel::pair().ok()?;
            let report = Report::Wants(Box::new(self.signed(event.clone())));
            broker.supervisor.send(&report, &[theirs.as_fd()]).ok()?;
            drop(theirs);
            let (widening, mut descriptors): (Widening, _) = ours.receive().ok()??;
            let (tree, grant) = (Path::new(&widening.tree), Path::new(&widening.grant));
            broker.journal.widen(tree, descriptors.pop()?, grant).ok()?;
            let mut view = View::clone(&broker.view);
            for rule in widening.rules {
                view.files.add(rule);
            }
            broker.view.widen(view);
        }
        (!broker.view.write(path).by_default).then_some(())
    }
}
