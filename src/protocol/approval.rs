//! The approval protocol: a session sends [`QuestionUpdate`]s, and whoever answers for a person sends an
//! [`Answer`]. `docs/protocol.md` describes each member.
//!
//! It has two encodings. On the control socket it is the `approvals.*` messages. To
//! `cordon approve` it is a connection for each question, which [`Call`] describes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What is to be allowed.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    /// A connection.
    Host { host: String, port: u16 },
    /// One HTTP request.
    Request {
        host: String,
        port: u16,
        method: String,
        path: String,
    },
    /// A command line. One that is not `confined` has each program's full path.
    Command {
        command: String,
        cwd: String,
        confined: bool,
    },
    /// A call of any other tool. `target` is the real path of the file that it is about.
    Tool {
        tool: String,
        target: Option<String>,
    },
    /// Writes at and beneath a real path. Only `cordon run` asks this.
    Folder { path: String },
    /// Publishing a confined server on the host's loopback. Only `cordon supervise` asks this.
    Port { port: u16 },
}

/// In rising order of how long it lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    No,
    Once,
    Session,
    Always,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// Counts the session's questions from 1.
    pub id: u64,
    pub session: String,
    pub workspace: String,
    pub subject: Subject,
    /// The name that the asking program gives itself.
    pub process: Option<String>,
    /// The rule that wants a person.
    pub rule: String,
    pub source: String,
    /// The most lasting answer that is taken.
    pub longest: Answer,
    /// Seconds until the answer is no.
    pub timeout: u64,
    pub call: Option<ToolCall>,
}

/// The tool call behind a question, as the agent tells it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub tool: String,
    pub input: Value,
    pub tool_use_id: Option<String>,
    /// What an edit would change, as a unified diff.
    pub diff: Option<String>,
    /// Why a hook wants a person.
    pub reason: Option<String>,
}

/// What a session tells those who answer for a person.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "method", content = "params")]
pub enum QuestionUpdate {
    #[serde(rename = "approvals.asked")]
    Asked(Box<Question>),
    /// The question waits no longer. Without a person's answer, it is `no`.
    #[serde(rename = "approvals.settled")]
    Settled { id: u64, answer: Answer },
}

impl QuestionUpdate {
    /// Nothing if the notification is about something else.
    pub fn from_notification(method: &str, params: Value) -> Option<Self> {
        serde_json::from_value(json!({"method": method, "params": params})).ok()
    }
}

/// The version of what passes between a session and `cordon approve`.
pub const VERSION: u32 = 1;

/// A session connects to `cordon approve` and sends this as a line of JSON. It gets an [`Answer`]
/// back, and sends a [`Receipt`]. Either side may hang up before that.
#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub v: u32,
    pub question: Question,
    /// The device number of the session's terminal, on which the agent can write.
    pub terminal: Option<u64>,
}

/// The answer that took effect, which is `once` if a longer one could not be stored.
pub type Receipt = Answer;

impl Answer {
    pub fn word(self) -> &'static str {
        match self {
            Self::No => "no",
            Self::Once => "once",
            Self::Session => "session",
            Self::Always => "always",
        }
    }
}

impl std::fmt::Display for Subject {
    /// Not fit for a terminal without `text::printable`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let authority = |host: &str, port| match host.contains(':') && !host.starts_with('[') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        match self {
            Self::Host { host, port } => write!(f, "connect to {}", authority(host, port)),
            Self::Request {
                host,
                port,
                method,
                path,
            } => {
                write!(f, "send to {}: {method} {path}", authority(host, port))
            }
            Self::Command {
                command,
                confined: true,
                ..
            } => write!(f, "run in the sandbox: {command}"),
            Self::Command { command, .. } => write!(f, "run OUTSIDE the sandbox: {command}"),
            Self::Tool {
                tool,
                target: Some(target),
            } => write!(f, "use {tool} on {target}"),
            Self::Tool { tool, target: None } => write!(f, "use {tool}"),
            Self::Folder { path } => write!(f, "write to {path}"),
            Self::Port { port } => write!(f, "be reached from this machine at 127.0.0.1:{port}"),
        }
    }
}
