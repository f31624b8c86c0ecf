//! The stored form of an event: one line of the log.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Write;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_policy::{Decision, Layer, Rule};
use cordon_text::printable;
use serde::{Deserialize, Serialize};

use super::redact::redact;
use super::{Event, Kind};

/// Goes up only when a field changes its meaning. New fields and types leave it alone.
pub(super) const VERSION: u32 = 1;

/// Free text is cut after this many bytes, so that a line's length has a bound.
const MAX_TEXT: usize = 64 * 1024;

/// One line of the log. Readers pass over fields that they do not know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Whose session it is, as the kernel told the collector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<T>,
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
        Self {
            v: VERSION,
            seq: 0,
            time: String::new(),
            session: String::new(),
            kind: event.kind,
            decision: event.decision,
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
            uid: None,
            user: None,
            count: event.count,
            hash: None,
        }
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

    /// What happened and by which rule, on one line that is fit for a terminal.
    pub fn describe(&self) -> String {
        let mut line = String::new();
        self.describe_in(&mut line);
        printable(line.trim_start())
    }

    /// Appends the description, which is not yet fit for a terminal and may start with spaces.
    pub fn describe_in(&self, line: &mut String) {
        if let Some(operation) = &self.operation {
            line.extend([" ", operation]);
        }
        let target = match (&self.domain, &self.path_base64) {
            (None, None) => self.path.as_deref().map(Cow::Borrowed),
            _ => self.target().map(Cow::Owned),
        };
        match (self.command.as_deref(), target.as_deref()) {
            (Some(command), Some(dir)) if self.kind == Kind::Command => {
                line.extend([" ", command, " in ", dir]);
            }
            (_, Some(what)) | (Some(what), None) => line.extend([" ", what]),
            (None, None) => {}
        }
        if let Some(process) = &self.process {
            line.extend([" by ", process]);
            if let Some(pid) = self.pid {
                let _ = write!(line, "[{pid}]");
            }
        }
        if self.count > 1 {
            let _ = write!(line, " {} times", self.count);
        }
        if let Some(detail) = &self.detail {
            line.extend([" (", detail, ")"]);
        }
        line.extend(["  ", &self.rule, " (", &self.source, ")"]);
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
