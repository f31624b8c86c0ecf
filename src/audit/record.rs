//! The stored form of an event: one line of the log.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::redact::redact;
use super::{Event, Kind};
use crate::policy::{Decision, Layer};
use crate::text::printable;

/// Goes up only when a field changes its meaning. New fields and types leave it alone.
pub(super) const VERSION: u32 = 1;

/// Free text is cut after this many bytes, so that a line's length has a bound.
const MAX_TEXT: usize = 64 * 1024;

/// One line of the log. Readers pass over fields that they do not know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub v: u32,
    /// Counts a session's records from 1. A gap is a record that could not be written.
    pub seq: u64,
    /// RFC 3339 in UTC, of fixed width, so that it sorts as text.
    pub time: String,
    pub session: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub decision: Decision,
    pub rule: String,
    /// Where the rule stands, as `file:line`.
    pub source: String,
    pub layer: Layer,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The exact bytes of a path that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// How many events this record stands for. Counts add up: no event is in two records.
    pub count: u64,
}

impl Record {
    pub(super) fn new(session: &str, seq: u64, event: Event) -> Self {
        let path = event.path.as_deref();
        Self {
            v: VERSION,
            seq,
            time: format!("{:.6}", jiff::Timestamp::now()),
            session: session.to_owned(),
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
            count: event.count,
        }
    }

    /// The path, or the host and port, fit for a terminal.
    pub fn target(&self) -> Option<String> {
        let host = self.domain.as_ref().map(|host| match self.port {
            Some(port) if host.contains(':') && !host.starts_with('[') => {
                format!("[{host}]:{port}")
            }
            Some(port) => format!("{host}:{port}"),
            None => host.clone(),
        });
        host.map(printable)
            .or_else(|| self.exact_path().map(printable))
    }

    /// The path, byte for byte.
    pub fn exact_path(&self) -> Option<PathBuf> {
        let encoded = self.path_base64.as_ref();
        match encoded.and_then(|text| BASE64_STANDARD.decode(text).ok()) {
            Some(bytes) => Some(OsString::from_vec(bytes).into()),
            None => self.path.as_ref().map(PathBuf::from),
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
