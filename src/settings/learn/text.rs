//! A proposal as a settings file. Whatever came from the log stays inside a string or a comment.

use std::fmt;

use cordon_policy::network::Host;
use cordon_text::printable;
use serde_json::{Value, json};

use super::{Entry, Proposal, Seen, Target};

const MOST_WITHHELD: usize = 20;
const MOST_PROCESSES: usize = 3;

impl Proposal {
    /// The settings alone.
    pub fn settings(&self) -> Value {
        let mut root = json!({});
        for entry in self.entries.keys() {
            let names = entry.key.split('.');
            let at = names.fold(&mut root, |at, name| &mut at[name]);
            let value = match entry.is_literal {
                true => json!({"path": entry.value, "literal": true}),
                false => json!(entry.value),
            };
            match (&entry.member, at) {
                (Some(member), at) => at[member] = value,
                (None, Value::Array(list)) => list.push(value),
                (None, at) => *at = json!([value]),
            }
        }
        root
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
            Self::Socket(path) => ("connect", printable(path)),
            Self::Host(name, port) => match (name.parse::<Host>(), port) {
                (Ok(host), Some(port)) => ("connect", host.authority(*port)),
                _ => ("connect", printable(name)),
            },
        }
    }
}

impl Entry {
    /// The table that it is written in, and its name there.
    fn place(&self) -> (&str, &str) {
        match &self.member {
            Some(member) => (self.key, member),
            None => self.key.rsplit_once('.').unwrap_or(("", self.key)),
        }
    }
}

/// TOML, with a comment on each entry.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.entries.iter().collect();
        for of_table in entries.chunk_by(|a, b| a.0.place().0 == b.0.place().0) {
            writeln!(f, "\n[{}]", of_table[0].0.place().0)?;
            for of_key in of_table.chunk_by(|a, b| a.0.place() == b.0.place()) {
                let (name, is_list) = (of_key[0].0.place().1, of_key[0].0.member.is_none());
                if is_list {
                    writeln!(f, "{name} = [")?;
                }
                for (entry, need) in of_key {
                    let mut value = toml::Value::from(entry.value.as_str()).to_string();
                    if entry.is_literal {
                        value = format!("{{ path = {value}, literal = true }}");
                    }
                    let why = match need.preset {
                        Some(preset) => format!("as in --policy {preset}"),
                        None => self.seen(&need.targets),
                    };
                    match is_list {
                        true => writeln!(f, "  {value},  # {why}")?,
                        false => writeln!(f, "{name} = {value}  # {why}")?,
                    }
                }
                if is_list {
                    writeln!(f, "]")?;
                }
            }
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
