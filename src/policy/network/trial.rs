//! The connections and requests that report-only files would refuse.

use super::{Host, NetworkPolicy, Request};
use crate::{Decision, Rule};

impl NetworkPolicy {
    pub(crate) fn set_trial(&mut self, trial: Self) {
        self.trial = Some(Box::new(trial));
    }

    /// The rule that would refuse a host which has been let through.
    pub fn would_refuse(&self, host: &Host, port: Option<u16>) -> Option<&Rule> {
        let trial = self.trial.as_ref()?;
        let verdict = trial.outcome(host, port);
        if verdict.decision != Decision::Deny {
            return None;
        }
        // A person's yes that opened it would do so still.
        let is_as_now = self.decide(host, port) == verdict
            && self.may_ask(host, port, None, verdict) == trial.may_ask(host, port, None, verdict)
            && self.lock.is_some() == trial.lock.is_some();
        let lock = trial.lock.as_ref().filter(|_| verdict.is_unlisted());
        (!is_as_now).then(|| lock.unwrap_or(verdict.rule))
    }

    /// Likewise for one request, to a host that would itself be let through.
    pub fn would_refuse_request(&self, host: &Host, port: u16, request: &Request) -> Option<&Rule> {
        let verdict = self.trial.as_ref()?.objection(host, port, request)?;
        let is_new =
            verdict.decision == Decision::Deny && self.would_refuse(host, Some(port)).is_none();
        is_new.then_some(verdict.rule)
    }
}
