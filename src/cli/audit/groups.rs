//! `cordon audit list --by`: who, or what, the chosen events are about.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};

use cordon_audit::{Kind, Record, Severity};
use cordon_text::printable;
use serde::Serialize;

use super::select::{Logs, Scan};
use super::write_json;

/// Of the rules, and of the targets, that a group remembers.
const MOST_NAMES: usize = 100;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Key {
    User,
    Host,
    Rule,
    /// The path, host or command
    Target,
    Session,
}

#[derive(Default, Serialize)]
struct Group {
    name: String,
    events: u64,
    sessions: u64,
    /// The highest.
    severity: Severity,
    /// The time of the latest event.
    last: String,
    users: BTreeSet<String>,
    hosts: BTreeSet<String>,
    rules: BTreeMap<String, u64>,
    targets: BTreeMap<String, u64>,
    #[serde(skip)]
    session: String,
}

pub fn print(logs: &Logs, mut scan: Scan, key: Key, json: bool) -> anyhow::Result<()> {
    let mut groups = HashMap::<String, Group>::new();
    for session in logs.sessions()? {
        scan.session(&session, |record, _| {
            if record.kind != Kind::Seal {
                groups.entry(key.of(&record)).or_default().add(record);
            }
            Ok(())
        })?;
    }
    let named = |(name, group): (String, Group)| Group { name, ..group };
    let mut groups: Vec<_> = groups.into_iter().map(named).collect();
    groups.sort_by(|a, b| (Reverse(a.events), &a.name).cmp(&(Reverse(b.events), &b.name)));
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        for group in &groups {
            write_json(&mut out, &serde_json::to_vec(group)?)?;
        }
    } else if !groups.is_empty() {
        table(&mut out, &groups)?;
    }
    out.flush()?;
    scan.finish()
}

fn table(out: &mut impl Write, groups: &[Group]) -> io::Result<()> {
    let names: Vec<_> = groups.iter().map(|group| printable(&group.name)).collect();
    let widest = names.iter().map(|name| name.chars().count()).max();
    let width = widest.unwrap_or(0).clamp(4, 60);
    writeln!(
        out,
        "{:width$}  EVENTS  SESSIONS  USERS  LAST              MOST OFTEN",
        "NAME"
    )?;
    for (name, group) in names.iter().zip(groups) {
        let commonest = group.targets.iter().max_by_key(|(_, count)| **count);
        writeln!(
            out,
            "{name:width$}  {:6}  {:8}  {:5}  {:16.16}  {:.100}",
            group.events,
            group.sessions,
            group.users.len(),
            printable(&group.last),
            commonest.map_or(String::new(), |(target, _)| printable(target)),
        )?;
    }
    Ok(())
}

impl Key {
    fn of(self, record: &Record) -> String {
        let name = match self {
            Self::User => user(record),
            Self::Host => record.host.clone(),
            Self::Rule => Some(format!("{} ({})", record.rule, record.source)),
            Self::Target => record.subject(),
            Self::Session => Some(record.session.clone()),
        };
        name.unwrap_or_else(|| "-".to_owned())
    }
}

fn user(record: &Record) -> Option<String> {
    let number = || record.uid.map(|uid| uid.to_string());
    record.user.clone().or_else(number)
}

impl Group {
    fn add(&mut self, record: Record) {
        self.events = self.events.saturating_add(record.count);
        self.severity = self.severity.max(record.severity());
        self.users.extend(user(&record));
        let named = [
            (&mut self.targets, record.subject()),
            (&mut self.rules, Some(record.rule)),
        ];
        for (counts, name) in named {
            if let Some(name) =
                name.filter(|it| counts.len() < MOST_NAMES || counts.contains_key(it))
            {
                let count = counts.entry(name).or_default();
                *count = count.saturating_add(record.count);
            }
        }
        self.hosts.extend(record.host);
        if record.time > self.last {
            self.last = record.time;
        }
        if record.session != self.session {
            (self.sessions, self.session) = (self.sessions + 1, record.session);
        }
    }
}
