//! The stored form of an event: one line of the log.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::{Deref, Not};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_policy::{Decision, Layer, Rule};
use cordon_text::printable;
use serde::{Deserialize, Serialize};

use super::redact::redact;
use super::severity::{Facts, assess, text};
use super::{Changes, Event, Finding, Kind, Severity};

/// Goes up only when a field changes its meaning. New fields and types leave it alone.
pub(super) const VERSION: u32 = 1;

/// Free text is cut after this many bytes, so that a line's length has a bound.
const MAX_TEXT: usize = 64 * 1024;

/// One line of the log. Readers pass over fields that they do not know.
///
/// Fields keep their order: that is how a record gets its bytes back after a receiver had it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record<T = String> {
    pub v: u32,
    /// Counts a session's records from 1.
    pub seq: u64,
    /// RFC 3339 in UTC, of fixed width, so that it sorts as text.
    pub time: T,
    pub session: T,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub decision: Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
    /// What a tool tries on every run, and does without.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub routine: bool,
    /// The rule would have refused it, and only reports.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub report_only: bool,
    pub rule: T,
    /// Where the rule stands, as `file:line`.
    pub source: T,
    pub layer: Layer,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<T>,
    /// The exact bytes of a path that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_base64: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flagged: Option<Vec<T>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url_path: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_sent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_received: Option<u64>,
    /// Cordon's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_hash: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_hash: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_name: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<T>,
    /// Whose session it is. A collector has that from the kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<T>,
    /// The machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// It was shortened on its way to a receiver.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub truncated: bool,
    /// How many events this record stands for. Counts add up: no event is in two records.
    pub count: u64,
    /// Covers this record and all before it in the session. It is the last field of the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<T>,
}

/// Text that stays in the line that it was read from, unless it has an escape there.
#[derive(Deserialize)]
pub struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Borrowed<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Record {
    /// The record that stands for `count` lost events.
    pub fn gap(count: u64, why: &str) -> Self {
        let rule = Rule::built_in("audit", "events were lost");
        Self::new(Event {
            detail: Some(why.to_owned()),
            count,
            ..Event::new(Kind::Gap, Decision::Allow, rule)
        })
    }

    /// The record that ends a session.
    pub fn seal() -> Self {
        let rule = Rule::built_in("audit", "the session ended");
        Self::new(Event {
            count: 0,
            ..Event::new(Kind::Seal, Decision::Allow, rule)
        })
    }

    /// A record that has no place in a log yet.
    pub fn new(event: Event) -> Self {
        let path = event.path.as_deref();
        let (start, exit) = (event.start.as_deref(), event.exit.as_deref());
        let traffic = event.traffic.as_deref();
        let request = traffic.and_then(|traffic| traffic.request.as_ref());
        let signed = start.and_then(|start| start.signed.as_ref());
        let mut record = Self {
            v: VERSION,
            seq: 0,
            time: String::new(),
            session: String::new(),
            kind: event.kind,
            decision: event.decision,
            severity: None,
            finding: None,
            routine: false,
            report_only: event.report_only,
            rule: event.rule.to_string(),
            source: event.rule.origin.to_string(),
            layer: event.rule.origin.layer,
            path: path.map(|path| path.to_string_lossy().into_owned()),
            path_base64: path
                .filter(|path| path.to_str().is_none())
                .map(|path| BASE64_STANDARD.encode(path.as_os_str().as_bytes())),
            domain: event.domain,
            port: event.port,
            process: event.process,
            pid: event.pid,
            command_id: event.command_id,
            command: event.command.as_deref().map(loggable),
            operation: event.operation,
            detail: event.detail.as_deref().map(loggable),
            remedy: event.remedy,
            approver: event.approver,
            status: exit.and_then(|exit| exit.status),
            duration_ms: exit.map(|exit| exit.duration_ms),
            changes: exit.and_then(|exit| exit.changes),
            flagged: (exit.map(|exit| exit.flagged.clone())).filter(|paths| !paths.is_empty()),
            method: request.map(|(method, _)| method.clone()),
            url_path: request.map(|(_, path)| loggable(path)),
            bytes_sent: traffic.map(|traffic| traffic.sent),
            bytes_received: traffic.map(|traffic| traffic.received),
            version: start.map(|_| env!("CARGO_PKG_VERSION").to_owned()),
            policy_hash: start.map(|start| start.policy_hash.clone()),
            managed_hash: start.and_then(|start| start.managed_hash.clone()),
            policy_name: signed.map(|(name, _)| name.clone()),
            policy_version: signed.map(|(_, version)| *version),
            home: start.map(|start| start.home.clone()),
            repository: start.and_then(|start| start.repository.clone()),
            branch: start.and_then(|start| start.branch.clone()),
            commit: start.and_then(|start| start.commit.clone()),
            uid: None,
            user: None,
            host: None,
            labels: None,
            truncated: false,
            count: event.count,
            hash: None,
        };
        let told = event.finding.map(|it| (it.severity(), Some(it)));
        let (severity, finding) = told.unwrap_or_else(|| record.assess());
        (record.severity, record.finding) = (Some(severity), finding);
        record
    }

    pub(super) fn stamp(&mut self, session: &str, seq: u64) {
        (self.v, self.seq, self.hash) = (VERSION, seq, None);
        self.time = format!("{:.6}", jiff::Timestamp::now());
        session.clone_into(&mut self.session);
    }
}

impl<T: Deref<Target = str>> Record<T> {
    pub fn timestamp(&self) -> Option<jiff::Timestamp> {
        self.time.parse().ok()
    }

    pub fn decision_name(&self) -> &'static str {
        match self.decision {
            Decision::Allow => "allow",
            Decision::Ask => "ask",
            Decision::Deny => "deny",
        }
    }

    /// As stored, or for a log from before there were any, as it would be.
    pub fn severity(&self) -> Severity {
        self.severity.unwrap_or_else(|| self.assess().0)
    }

    pub fn finding(&self) -> Option<Finding> {
        match self.severity {
            Some(_) => self.finding,
            None => self.assess().1,
        }
    }

    fn assess(&self) -> (Severity, Option<Finding>) {
        assess(&Facts {
            kind: self.kind,
            decision: match self.report_only {
                true => Decision::Deny,
                false => self.decision,
            },
            layer: self.layer,
            rule: &self.rule,
            path: text(&self.path),
            operation: text(&self.operation),
            has_flagged_files: self.flagged.is_some(),
        })
    }

    /// Whether a command was kept from something that is no routine probe.
    pub fn is_refusal(&self) -> bool {
        // A held file was written, and a protected one came with the checkout.
        let stopped_nothing =
            self.kind == Kind::Scrub && matches!(text(&self.operation), "hold" | "protect");
        self.decision == Decision::Deny
            && !self.routine
            && self.kind != Kind::Policy
            && !stopped_nothing
    }

    /// Whether it is about a setting that a lock overrode.
    pub fn is_override(&self) -> bool {
        self.kind == Kind::Policy && text(&self.operation) == Event::OVERRIDE
    }

    /// The path, or the host and port, fit for a terminal.
    pub fn target(&self) -> Option<String> {
        let host = self.domain.as_deref().map(|host| match self.port {
            Some(port) if host.contains(':') && !host.starts_with('[') => {
                format!("[{host}]:{port}")
            }
            Some(port) => format!("{host}:{port}"),
            None => host.to_owned(),
        });
        host.map(printable)
            .or_else(|| self.exact_path().map(printable))
    }

    /// The path, byte for byte.
    pub fn exact_path(&self) -> Option<PathBuf> {
        let encoded = self.path_base64.as_deref();
        match encoded.and_then(|text| BASE64_STANDARD.decode(text).ok()) {
            Some(bytes) => Some(OsString::from_vec(bytes).into()),
            None => self.path.as_deref().map(PathBuf::from),
        }
    }
}

/// Redacts before it cuts: half a secret would not be recognised.
fn loggable(text: &str) -> String {
    let mut text = redact(text);
    if text.len() > MAX_TEXT {
        text.truncate(text.floor_char_boundary(MAX_TEXT));
        text.push('…');
    }
    text
}
