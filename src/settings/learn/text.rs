//! A proposal as a settings file. Whatever came from the log stays inside a string or a comment.

use std::fmt;

use cordon_policy::network::Host;
use cordon_text::printable;
use serde_json::{Value, json};

use super::{Proposal, Seen, Target};
use crate::amend::{Addition, amend};

const MOST_WITHHELD: usize = 20;
const MOST_PROCESSES: usize = 3;

impl Proposal {
    /// The settings alone.
    pub fn settings(&self) -> Value {
        let mut root = json!({});
        for (key, value) in self.entries.keys() {
            match key.split('.').fold(&mut root, |at, name| &mut at[name]) {
                Value::Array(list) => list.push(value.to_json()),
                at => *at = json!([value.to_json()]),
            }
        }
        root
    }

    pub fn additions(&self) -> Vec<Addition> {
        let entries = self.entries.iter();
        let additions = entries.map(|((key, value), targets)| Addition {
            key,
            value: value.clone(),
            why: self.seen(targets),
        });
        additions.collect()
    }

    pub fn withheld(&self) -> Value {
        let row = |(target, why): (&Target, _)| {
            let (action, what) = target.describe();
            let count = self.refusals[target].count;
            json!({"action": action, "target": what, "reason": why, "count": count})
        };
        self.withheld.iter().map(row).collect()
    }

    fn seen(&self, targets: &[Target]) -> String {
        let mut all = Seen::default();
        for seen in targets.iter().map(|target| &self.refusals[target]) {
            all.count = all.count.saturating_add(seen.count);
            all.processes.extend(seen.processes.iter().cloned());
        }
        let times = match all.count {
            1 => "once".to_owned(),
            count => format!("{count} times"),
        };
        let processes = all.processes.into_iter().take(MOST_PROCESSES);
        printable(processes.chain([times]).collect::<Vec<_>>().join(", "))
    }
}

impl Target {
    fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Read(path) => ("read", printable(path)),
            Self::Write(path) => ("write", printable(path)),
            Self::Variable(name) => ("inherit", printable(name)),
            Self::Socket(path) => ("connect", printable(path)),
            Self::Host(name, port) => match (name.parse::<Host>(), port) {
                (Ok(host), Some(port)) => ("connect", host.authority(*port)),
                _ => ("connect", printable(name)),
            },
        }
    }
}

/// TOML, with a comment on each entry.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_empty() {
            let settings = amend("", &self.additions()).map_err(|_| fmt::Error)?;
            write!(f, "\n{settings}")?;
        }
        if !self.withheld.is_empty() {
            writeln!(f, "\n# Refused, and not proposed:")?;
        }
        for (target, why) in self.withheld.iter().take(MOST_WITHHELD) {
            let ((action, what), seen) =
                (target.describe(), self.seen(std::slice::from_ref(target)));
            writeln!(f, "#   {action} {what} ({seen}): {}", printable(why))?;
        }
        match self.withheld.len().saturating_sub(MOST_WITHHELD) {
            0 => Ok(()),
            more => writeln!(f, "#   and {more} more, which --json lists"),
        }
    }
}
