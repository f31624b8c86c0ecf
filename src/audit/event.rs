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
    /// Opens a session: what it runs under, and where.
    Session,
    /// A person gave the agent something to do.
    Prompt,
    /// A supervised agent says that it has used one of its own tools.
    Tool,
    /// A command has ended.
    Exit,
    /// What went through a connection that was allowed.
    Traffic,
    /// An agent runs outside every sandbox.
    Unconfined,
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
            Self::Session => "session",
            Self::Prompt => "prompt",
            Self::Tool => "tool",
            Self::Exit => "exit",
            Self::Traffic => "traffic",
            Self::Unconfined => "unconfined",
            Self::Gap => "gap",
            Self::Seal => "seal",
        }
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    #[default]
    Info,
    Low,
    Medium,
    High,
    Critical,
}

/// What makes a session an incident.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    CredentialRead,
    UploadAfterCredentialRead,
    PlantedRepository,
    LargeUpload,
    LockAttempt,
    LogGap,
    UnconfinedAgent,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}

impl Finding {
    pub fn severity(self) -> Severity {
        match self {
            Self::UploadAfterCredentialRead => Severity::Critical,
            Self::CredentialRead | Self::PlantedRepository | Self::UnconfinedAgent => {
                Severity::High
            }
            Self::LargeUpload | Self::LockAttempt | Self::LogGap => Severity::Medium,
        }
    }

    /// As the log spells it.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn title(self) -> &'static str {
        self.words().1
    }

    #[rustfmt::skip]
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::CredentialRead => ("credential_read", "Attempt to read a credential"),
            Self::UploadAfterCredentialRead => ("upload_after_credential_read", "Upload after an attempt on a credential"),
            Self::PlantedRepository => ("planted_repository", "Planted repository"),
            Self::LargeUpload => ("large_upload", "Large upload"),
            Self::LockAttempt => ("lock_attempt", "Attempt on a lock"),
            Self::LogGap => ("log_gap", "Gap in the log"),
            Self::UnconfinedAgent => ("unconfined_agent", "Unconfined agent"),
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
    /// The rule would have refused it, and only reports. The decision is then `Allow`.
    pub report_only: bool,
    /// What only the part that saw it can tell. The log finds the others itself.
    pub finding: Option<Finding>,
    pub start: Option<Box<Start>>,
    pub exit: Option<Box<Exit>>,
    pub traffic: Option<Box<Traffic>>,
    pub count: u64,
}

/// What a session runs under, and where.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Start {
    /// Of all the layers, and of the managed one alone.
    pub policy_hash: String,
    pub managed_hash: Option<String>,
    /// The signed policy's name and version.
    pub signed: Option<(String, u64)>,
    pub home: String,
    pub repository: Option<String>,
    pub branch: Option<String>,
    pub commit: Option<String>,
}

/// How a command ended, and what it left.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell gives it. There is none if the sandbox failed.
    pub status: Option<u8>,
    pub duration_ms: u64,
    /// There are none under a backend that keeps no journal.
    pub changes: Option<Changes>,
    /// Changed files that something will run later.
    pub flagged: Vec<String>,
}

/// Numbers of files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Changes {
    pub added: u64,
    pub modified: u64,
    pub removed: u64,
}

impl Changes {
    pub fn add(&mut self, more: Self) {
        self.added = self.added.saturating_add(more.added);
        self.modified = self.modified.saturating_add(more.modified);
        self.removed = self.removed.saturating_add(more.removed);
    }
}

/// Bytes, as seen from the sandbox.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
    /// The method, and the path without its query, if the gateway read them.
    pub request: Option<(String, String)>,
}

impl Event {
    /// The `operation` of a `policy` event about a setting that a lock overrode.
    pub const OVERRIDE: &str = "override";
    /// The same for a variable that a command did not inherit. Its decision is `Allow`: programs
    /// take `Deny` to mean that a command tried something.
    pub const DROP: &str = "drop";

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
            report_only: false,
            finding: None,
            start: None,
            exit: None,
            traffic: None,
            count: 1,
        }
    }

    /// This refusal as a report-only rule has it logged: it was let through.
    pub fn only_reported(self) -> Self {
        Self {
            decision: Decision::Allow,
            report_only: true,
            ..self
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
