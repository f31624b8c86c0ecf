//! Logs the variables that a command did not inherit. Their values are never logged.

use cordon_audit::{Event, Kind, Log, Record};
use cordon_policy::{Decision, Environment};

use crate::Context;

const OPERATION: &str = Event::DROP;

impl Context {
    /// `given` is the command's environment, in which a masked variable has its stand-in.
    pub(crate) fn log_dropped(&self, given: &Environment, log: &Log) {
        for (name, value) in &self.env {
            if value.is_empty() || given.contains_key(name) {
                continue;
            }
            if let (Decision::Deny, rule) = self.policy.env.decide(name, value) {
                let name = name.to_string_lossy();
                log.record(Event {
                    operation: Some(OPERATION.to_owned()),
                    remedy: Some(cordon_policy::variable_remedy(&name, rule)),
                    detail: Some(name.into_owned()),
                    ..Event::new(Kind::Policy, Decision::Allow, rule.clone())
                });
            }
        }
    }

    /// Logs the inherited variables that a report-only file would drop.
    pub(crate) fn log_variables_on_trial(&self, log: &Log) {
        for (name, value) in self.env.iter().filter(|(_, value)| !value.is_empty()) {
            if let Some(rule) = self.policy.would_drop(name, value) {
                log.record(Event {
                    operation: Some(OPERATION.to_owned()),
                    detail: Some(name.to_string_lossy().into_owned()),
                    ..Event::new(Kind::Policy, Decision::Deny, rule.clone()).only_reported()
                });
            }
        }
    }
}

/// The variable that `record` says was dropped.
pub fn dropped(record: &Record) -> Option<&str> {
    let is_one = record.kind == Kind::Policy && record.operation.as_deref() == Some(OPERATION);
    record
        .detail
        .as_deref()
        .filter(|_| is_one && !record.report_only)
}
