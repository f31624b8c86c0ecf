//! What the supervisor tells an interactive client, from the log: each refusal, and the hosts
//! reached, the files changed and the files held so far.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use anyhow::Context as _;
use cordon_audit::{Kind, Record};
use cordon_policy::Decision;
use cordon_protocol::agent::Link;
use cordon_protocol::approval::Answer;
use cordon_protocol::frontend::{Report, Update};
use cordon_supervisor::Live;
use cordon_supervisor::noise::Noise;
use cordon_text::printable;
use serde_json::json;

use crate::workspace::relative;

/// Refusals of one turn, and entries of each list. The log has them all.
const MOST: usize = 500;

pub struct Activity {
    frontend: Arc<Link>,
    is_watched: bool,
    hosts: BTreeSet<String>,
    changed: BTreeSet<String>,
    held: BTreeSet<String>,
    /// The latest, for a grant to refer to.
    refusals: VecDeque<Record>,
    /// Those of this turn.
    told: HashSet<(Kind, Option<String>, Option<u64>)>,
}

/// Whether a record can matter here or to the timeline.
pub fn is_of_interest(record: &Record) -> bool {
    record.decision == Decision::Deny
        || matches!(record.kind, Kind::Network | Kind::Policy | Kind::Exit)
}

impl Activity {
    pub fn new(frontend: Arc<Link>) -> Self {
        Self {
            frontend,
            is_watched: false,
            hosts: BTreeSet::new(),
            changed: BTreeSet::new(),
            held: BTreeSet::new(),
            refusals: VecDeque::new(),
            told: HashSet::new(),
        }
    }

    pub fn start(&mut self) {
        self.is_watched = true;
        self.divert();
    }

    /// From here on Cordon's own lines go to the front end, and so do those that have waited.
    pub fn take_notices(&self, waiting: &Receiver<String>) {
        self.divert();
        for line in waiting.try_iter() {
            self.report(Report::Notice(line));
        }
    }

    fn divert(&self) {
        let frontend = Arc::clone(&self.frontend);
        let tell = move |line| drop(frontend.send(&Update::Report(Report::Notice(line)), &[]));
        crate::saying::divert(Some(Box::new(tell)));
    }

    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    fn report(&self, report: Report) {
        // If the front end has gone, an event says so.
        let _ = self.frontend.send(&Update::Report(report), &[]);
    }

    pub fn take(&mut self, record: Record, live: &Live) {
        let operation = record.operation.as_deref().unwrap_or_default();
        match (record.kind, record.decision) {
            (Kind::Policy, Decision::Allow)
                if ["reload", "permission mode"].contains(&operation) =>
            {
                self.report(Report::PolicyChanged);
            }
            _ if !self.is_watched => {}
            // Where it is not a terminal, the session has said so itself.
            (Kind::Policy, _) if operation == "reload" && std::io::stderr().is_terminal() => {
                let why = record.detail.unwrap_or_default();
                self.report(Report::Notice(format!(
                    "keeping the last good policy: {why}"
                )));
            }
            (Kind::Network, Decision::Allow) if !live.is_for_the_model(&record) => {
                add(&mut self.hosts, record.domain).then(|| self.tell());
            }
            (Kind::Scrub, _) if operation == "hold" => {
                let root = &live.context().workspace.root;
                let path = record
                    .exact_path()
                    .map(|path| printable(relative(root, &path)));
                add(&mut self.held, path).then(|| self.tell());
            }
            // The refusal that follows a person's no is told.
            _ if record.is_refusal() && operation != "answer" => self.refuse(record, live),
            _ => {}
        }
    }

    fn refuse(&mut self, record: Record, live: &Live) {
        let context = live.context();
        let noise = Noise::new(&context, &[]);
        // The path of a refused command line is only where it would have run.
        let line = record
            .command
            .clone()
            .filter(|_| matches!(record.kind, Kind::Permission | Kind::Command));
        let target = line.or(record.target());
        let target = target
            .or(record.process.clone())
            .or(record.operation.clone());
        if noise.is_ignored(&record)
            || noise.is_harmless(&record)
            || self.told.len() >= MOST
            || !self
                .told
                .insert((record.kind, target.clone(), record.command_id))
        {
            return;
        }
        let grant = live.grantable(&record);
        let mut line = json!({
            "type": "system", "subtype": "cordon_refusal", "id": record.seq.to_string(),
            "kind": record.kind.name(), "target": target.unwrap_or_default(),
            "rule": record.rule, "source": record.source, "grantable": grant.is_some(),
        });
        for (name, value) in [
            ("program", &record.process),
            ("advice", &record.remedy),
            ("detail", &record.detail),
        ] {
            if let Some(value) = value {
                line[name] = json!(value);
            }
        }
        if let Some((subject, longest)) = grant {
            let answers = [Answer::Session, Answer::Always].into_iter();
            line["answers"] = json!(
                answers
                    .filter(|lasts| *lasts <= longest)
                    .collect::<Vec<_>>()
            );
            line["grant"] = subject.to_string().into();
        }
        let command = record.command_id;
        self.report(Report::Refusal { line, command });
        self.refusals.truncate(MOST - 1);
        self.refusals.push_front(record);
    }

    pub fn refusal(&self, id: &str) -> anyhow::Result<&Record> {
        let found = self
            .refusals
            .iter()
            .find(|record| record.seq.to_string() == id);
        found.context("there is no such refusal")
    }

    pub fn forget_repeats(&mut self) {
        self.told.clear();
    }

    pub fn add_changed(&mut self, paths: Vec<String>) {
        if add(&mut self.changed, paths) {
            self.tell();
        }
    }

    pub fn replace_changed(&mut self, paths: Vec<String>) {
        self.changed.clear();
        add(&mut self.changed, paths);
        self.tell();
    }

    fn tell(&self) {
        if self.is_watched {
            self.report(Report::Line(json!({
                "type": "system", "subtype": "cordon_activity",
                "hosts": self.hosts, "changed": self.changed, "held": self.held,
            })));
        }
    }
}

/// Says whether the list has grown.
fn add(list: &mut BTreeSet<String>, more: impl IntoIterator<Item = String>) -> bool {
    let before = list.len();
    for entry in more {
        if list.len() < MOST {
            list.insert(entry);
        }
    }
    list.len() > before
}
