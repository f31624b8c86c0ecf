//! What report-only files would refuse. The trial is the policy as it would be if they were
//! enforced. It decides nothing: it is asked only about what has been allowed, for the log.

use std::ffi::OsStr;

use super::tools::{Opinions, Ruling, Situation, ToolUse};
use super::{Decision, Policy, Reads, Rule};

impl Policy {
    pub fn set_trial(&mut self, trial: Self) {
        self.files.set_trial(trial.files.clone());
        self.network.set_trial(trial.network.clone());
        if self.files.has_reads_on_trial() {
            self.reads = self.reads.max(Reads::Logged);
        }
        self.trial = Some(Box::new(trial));
    }

    /// The rule that would withhold a variable which is inherited now.
    pub fn would_drop(&self, name: &OsStr, value: &OsStr) -> Option<&Rule> {
        let (decision, rule) = self.trial.as_ref()?.env.decide(name, value);
        let is_new = decision == Decision::Deny && self.env.decide(name, value).0 != decision;
        is_new.then_some(rule)
    }

    /// How the trial would refuse a call that this policy has not.
    pub fn would_refuse(
        &self,
        call: &ToolUse,
        situation: &Situation,
        opinions: &Opinions,
    ) -> Option<Ruling> {
        let ruling = self.trial.as_ref()?.authorize(call, situation, opinions);
        ruling.ok().filter(|it| it.decision == Decision::Deny)
    }
}
