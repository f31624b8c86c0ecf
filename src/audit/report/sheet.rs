//! One session: its story from prompt to effect, and what makes it an incident.

use std::fmt::Write;

use super::html::{Number, Tag, Text, shortened};
use super::rows::{self, Table};
use super::totals::Totals;
use crate::{Finding, Kind, Record, Severity, Status, Verification};

const ROWS: usize = 2000;
/// Findings are shown even where they come after that many rows.
const MOST_FINDINGS: usize = 20;

#[derive(Default)]
pub struct Sheet {
    name: String,
    pub(super) user: Option<String>,
    pub(super) host: Option<String>,
    /// Its first prompt or command.
    title: Option<(Kind, String)>,
    pub(super) totals: Totals,
    pub(super) bytes_sent: u64,
    records: Vec<Record>,
    left_out: u64,
    /// The first record of each finding.
    findings: Vec<(Finding, Record)>,
    rows_with_findings: usize,
    pub(super) verification: Option<Verification>,
}

impl Sheet {
    pub fn new(session: &str) -> Self {
        Self {
            name: session.to_owned(),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, record: Record) {
        if self.user.is_none() {
            let number = || record.uid.map(|uid| format!("uid {uid}"));
            self.user = record.user.clone().or_else(number);
        }
        if self.host.is_none() {
            self.host.clone_from(&record.host);
        }
        let title = match (record.kind, &self.title) {
            (Kind::Prompt, None | Some((Kind::Command, _))) => record.detail.as_deref(),
            (Kind::Command, None) => record.command.as_deref(),
            _ => None,
        };
        if let Some(title) = title {
            self.title = Some((record.kind, shortened(title)));
        }
        self.totals.add(&record);
        self.bytes_sent = (self.bytes_sent).saturating_add(record.bytes_sent.unwrap_or(0));
        let finding = record.finding();
        if let Some(finding) = finding.filter(|it| self.findings.iter().all(|seen| seen.0 != *it)) {
            self.findings.push((finding, record.clone()));
        }
        self.rows_with_findings += usize::from(finding.is_some());
        if self.records.len() < ROWS
            || finding.is_some() && self.rows_with_findings <= MOST_FINDINGS
        {
            self.records.push(record);
        } else {
            self.left_out += 1;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(super) fn status(&self) -> Option<Status> {
        self.verification.as_ref().map(|it| it.status)
    }

    /// How severe an incident it is, if it is one.
    pub(super) fn incident(&self) -> Option<Severity> {
        let is_altered = self.status().is_some_and(Status::is_altered);
        let found = self.findings.iter().map(|(_, record)| record.severity());
        found.max().max(is_altered.then_some(Severity::High))
    }

    fn owner(&self) -> String {
        let names = [self.user.as_deref(), self.host.as_deref()];
        names.into_iter().flatten().collect::<Vec<_>>().join(" on ")
    }

    /// Its entry in the list of incidents, which leads to the story that has the number `anchor`.
    pub(super) fn entry(&self, severity: Severity, anchor: u64) -> String {
        let first = self.findings.first().map(|(_, record)| rows::time(record));
        let mut out = format!(
            "\n<li>{}<div><p><b>{}</b> <span class=note>{}</span> \
             <a href=#s{anchor}>{}</a></p>",
            Tag(severity),
            Text(&self.owner()),
            first.unwrap_or_default(),
            Text(&self.name),
        );
        let altered = self.verification.iter().filter(|it| it.status.is_altered());
        let altered = altered.map(|it| ("Altered log", String::new(), it.message.clone()));
        let found = self.findings.iter().map(|(finding, record)| {
            let (subject, note) = rows::subject_and_note(record);
            let by = record.process.as_ref().map(|name| format!("by {name}"));
            let let_through = record.report_only.then(|| "let through".to_owned());
            let notes = [by, let_through, Some(note).filter(|note| !note.is_empty())];
            let notes: Vec<_> = notes.into_iter().flatten().collect();
            (finding.title(), subject, notes.join("; "))
        });
        for (title, subject, note) in found.chain(altered) {
            let (subject, note) = (Text(&subject), Text(&note));
            let _ = write!(
                out,
                "<p>{title}: <code>{subject}</code> <span class=note>{note}</span></p>"
            );
        }
        out + "</div>"
    }

    /// Its rows take about `room` bytes at most, and those with findings come first for that.
    pub(super) fn story(&self, anchor: u64, mut room: usize) -> String {
        let mut rows = vec![None; self.records.len()];
        for with_findings in [true, false] {
            let all = self.records.iter().zip(&mut rows);
            for (record, row) in all.filter(|(it, _)| it.finding().is_some() == with_findings) {
                if room > 0 {
                    room = room.saturating_sub(row.insert(rows::row(record, "")).len());
                }
            }
        }
        let listed = rows.iter().flatten().count() as u64;
        let table = Table {
            left_out: self.left_out + rows.len() as u64 - listed,
            rows: rows.into_iter().flatten().collect(),
            listed,
        };
        let (class, grade) = match self.status() {
            Some(Status::Intact) => ("allow", "intact"),
            Some(Status::Running) => ("allow", "running"),
            Some(status) if status.is_altered() => ("deny", "altered"),
            _ => ("ask", "incomplete"),
        };
        let log = match &self.verification {
            Some(it) => format!(
                "Log: {}. Last sound hash: <code>{}</code>",
                Text(&it.message),
                Text(&it.hash)
            ),
            None => "The log could not be read.".to_owned(),
        };
        let labels = self.records.iter().find_map(|it| it.labels.as_ref());
        let labels = labels.into_iter().flatten();
        let labels: Vec<_> = labels.map(|(key, it)| format!("{key}={it}")).collect();
        let (labels, owner) = (labels.join(" "), self.owner());
        format!(
            "\n<details data-about='{name} {owner} {labels}'><summary>{}<b>{name}</b>\
             <span>{owner}</span><code>{}</code><span>{} refused of {}</span>\
             <span class='tag {class}'>{grade}</span></summary>\
             <p class=note id=s{anchor}>{log} <code>{labels}</code></p>{table}</details>",
            self.incident()
                .map_or(String::new(), |it| Tag(it).to_string()),
            Text(self.title.as_ref().map_or("", |(_, title)| title.as_str())),
            Number(self.totals.refused),
            Number(self.totals.all()),
            name = Text(&self.name),
            owner = Text(&owner),
            labels = Text(&labels),
        )
    }
}
