//! What happened, as the part that saw it reports it.

use std::path::PathBuf;

use cordon_policy::{Decision, Limit, Rule};
use serde::{Deserialize, Serialize};

/// What an event is about. The log calls this `type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    FsRead,
    FsWrite,
    Network,
    Scrub,
    Command,
    Permission,
    Hook,
    Policy,
    Limit,
    /// Stands for events that could not be logged.
    Gap,
    /// Ends a session's log, and is no event itself.
    Seal,
}

impl Kind {
    /// As the log spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::FsRead => "fs_read",
            Self::FsWrite => "fs_write",
            Self::Network => "network",
            Self::Scrub => "scrub",
            Self::Command => "command",
            Self::Permission => "permission",
            Self::Hook => "hook",
            Self::Policy => "policy",
            Self::Limit => "limit",
            Self::Gap => "gap",
            Self::Seal => "seal",
        }
    }
}

/// One decision, and the rule behind it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Event {
    pub kind: Kind,
    pub decision: Decision,
    pub rule: Rule,
    #[serde(with = "any_path")]
    pub path: Option<PathBuf>,
    pub domain: Option<String>,
    pub port: Option<u16>,
    /// The name of the program that asked.
    pub process: Option<String>,
    pub pid: Option<u32>,
    /// Which command of a live session it comes from. Each has its own pids.
    pub command_id: Option<u64>,
    /// See [`command_line`](super::command_line). The log redacts secrets in it.
    pub command: Option<String>,
    /// What was tried, such as `open`, `rename` or `CONNECT`.
    pub operation: Option<String>,
    /// Anything else that a reader needs. The log redacts secrets in it.
    pub detail: Option<String>,
    /// The setting that would allow it.
    pub remedy: Option<String>,
    /// The person who answered a question, or revoked an approval.
    pub approver: Option<String>,
    pub count: u64,
}

impl Event {
    /// A single event with no particulars yet.
    pub fn new(kind: Kind, decision: Decision, rule: Rule) -> Self {
        Self {
            kind,
            decision,
            rule,
            path: None,
            domain: None,
            port: None,
            process: None,
            pid: None,
            command_id: None,
            command: None,
            operation: None,
            detail: None,
            remedy: None,
            approver: None,
            count: 1,
        }
    }

    /// A limit was hit, with this consequence.
    pub fn limit(limit: &Limit, detail: String) -> Self {
        Self {
            detail: Some(detail),
            remedy: Some(limit.remedy()),
            ..Self::new(Kind::Limit, Decision::Deny, limit.rule.clone())
        }
    }
}

/// Serde refuses a `PathBuf` that is not UTF-8, but takes any `OsString`.
mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
        path.as_deref().map(Path::as_os_str).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<OsString>::deserialize(from)?.map(PathBuf::from))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn an_event_crosses_from_the_broker_with_any_path() {
        let event = Event {
            path: Some(OsStr::from_bytes(b"/w/caf\xe9").into()),
            ..Event::new(Kind::FsWrite, Decision::Deny, Rule::built_in("key", "text"))
        };
        let bytes = postcard::to_stdvec(&event).unwrap();
        assert_eq!(postcard::from_bytes::<Event>(&bytes).unwrap(), event);
    }
}
