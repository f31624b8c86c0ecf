//! What a job did, for its page and for a code scanning service.

mod markdown;
mod sarif;

use std::collections::{BTreeMap, HashMap};

use cordon_policy::Layer;
use serde::Serialize;

use super::{Changes, Finding, Kind, Record, Severity};

pub use markdown::markdown;
pub use sarif::sarif;

/// Different events of each severity that are kept. Further ones are only counted.
const MOST_EVENTS: usize = 1000;
/// The same for commands, hosts and flagged files.
const MOST_OTHERS: usize = 200;
const HELD: &str = "Held for review";

#[derive(Default, Serialize)]
pub struct Summary {
    sessions: u64,
    /// The highest.
    severity: Severity,
    refusals: u64,
    routine: u64,
    changes: Changes,
    labels: BTreeMap<String, String>,
    /// The worst first, once it is finished.
    events: Vec<Entry>,
    events_left_out: u64,
    commands: Vec<Command>,
    flagged: Vec<String>,
    hosts: BTreeMap<String, Host>,
    #[serde(skip)]
    session: String,
    #[serde(skip)]
    repository: Option<String>,
    #[serde(skip)]
    places: BTreeMap<Severity, HashMap<(Kind, String, String), usize>>,
}

/// The records of one type and rule about one subject.
#[derive(Serialize)]
struct Entry {
    severity: Severity,
    finding: Option<Finding>,
    #[serde(rename = "type")]
    kind: Kind,
    what: &'static str,
    subject: String,
    process: Option<String>,
    rule: String,
    source: String,
    remedy: Option<String>,
    count: u64,
    /// The file and line in the repository that have most to do with it.
    #[serde(skip)]
    place: Option<(String, u32)>,
}

#[derive(Serialize)]
struct Command {
    command: String,
    status: Option<u8>,
    duration_ms: Option<u64>,
}

#[derive(Default, Serialize)]
struct Host {
    bytes_sent: u64,
    bytes_received: u64,
}

impl Summary {
    pub fn add(&mut self, record: Record) {
        if record.session != self.session {
            self.sessions += 1;
            self.session.clone_from(&record.session);
            self.repository = record.repository.clone();
        }
        if self.labels.is_empty() {
            self.labels = record.labels.clone().unwrap_or_default();
        }
        let add = |total: &mut u64, more: u64| *total = total.saturating_add(more);
        self.severity = self.severity.max(record.severity());
        add(&mut self.routine, record.count * u64::from(record.routine));
        add(
            &mut self.refusals,
            record.count * u64::from(record.is_refusal()),
        );
        match record.kind {
            Kind::Session => self.repository = record.repository.clone(),
            Kind::Exit => return self.add_exit(record),
            Kind::Traffic => {
                let host = record.target().unwrap_or_default();
                if self.hosts.len() < MOST_OTHERS || self.hosts.contains_key(&host) {
                    let host = self.hosts.entry(host).or_default();
                    add(&mut host.bytes_sent, record.bytes_sent.unwrap_or(0));
                    add(&mut host.bytes_received, record.bytes_received.unwrap_or(0));
                }
            }
            _ => {}
        }
        if record.severity() > Severity::Info {
            self.add_event(record);
        }
    }

    fn add_exit(&mut self, record: Record) {
        self.changes.add(record.changes.unwrap_or_default());
        for path in record.flagged.into_iter().flatten() {
            if self.flagged.len() < MOST_OTHERS && !self.flagged.contains(&path) {
                self.flagged.push(path);
            }
        }
        if self.commands.len() < MOST_OTHERS {
            self.commands.push(Command {
                command: record.command.unwrap_or_default(),
                status: record.status,
                duration_ms: record.duration_ms,
            });
        }
    }

    fn add_event(&mut self, record: Record) {
        let subject = record.subject().or(record.detail.clone());
        let (subject, severity) = (subject.unwrap_or_default(), record.severity());
        let place = self.place_of(&record);
        let places = self.places.entry(severity).or_default();
        let key = (record.kind, record.rule.clone(), subject.clone());
        if let Some(&at) = places.get(&key) {
            self.events[at].count = self.events[at].count.saturating_add(record.count);
        } else if places.len() == MOST_EVENTS {
            self.events_left_out = self.events_left_out.saturating_add(record.count);
        } else {
            places.insert(key, self.events.len());
            self.events.push(Entry {
                severity,
                finding: record.finding(),
                kind: record.kind,
                what: what(&record),
                subject,
                process: record.process,
                rule: record.rule,
                source: record.source,
                remedy: record.remedy,
                count: record.count,
                place,
            });
        }
    }

    /// The rule's line if the repository has the rule, and else the file if it has that.
    fn place_of(&self, record: &Record) -> Option<(String, u32)> {
        let root = self.repository.as_deref()?;
        let inside = |path: &str| Some(path.strip_prefix(root)?.strip_prefix('/')?.to_owned());
        let written = record.source.rsplit_once(':');
        let written = written.filter(|_| record.layer != Layer::Default);
        let rule = written.and_then(|(file, line)| inside(file).zip(line.parse().ok()));
        rule.or_else(|| Some((inside(record.path.as_deref()?)?, 1)))
    }

    /// Call it after the last record.
    pub fn finish(mut self) -> Self {
        self.places.clear();
        self.events
            .sort_by_key(|entry| std::cmp::Reverse(entry.severity));
        self
    }
}

fn what(record: &Record) -> &'static str {
    match record.kind {
        _ if record.report_only => "Would be refused",
        _ if let Some(finding) = record.finding() => finding.title(),
        Kind::FsRead => "Read refused",
        Kind::FsWrite => "Write refused",
        Kind::Network => "Connection refused",
        Kind::Limit => "Limit reached",
        Kind::Scrub if record.operation.as_deref() == Some("hold") => HELD,
        Kind::Scrub => "File that runs later",
        Kind::Policy => "Setting not in force",
        Kind::Command if !record.is_refusal() => "Ran outside the sandbox",
        _ => "Refused",
    }
}
