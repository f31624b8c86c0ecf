//! The parameters and results of the `command.*` methods.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The parameters of `command.run`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Run {
    /// A script for bash, which the rules for the Bash tool judge.
    pub command: Option<String>,
    /// What is executed in the sandbox. Beside `command`, it is the client's way of running that.
    pub argv: Option<Vec<String>>,
    pub cwd: Option<PathBuf>,
    /// Laid over the session's environment. `None` removes a variable.
    pub env: BTreeMap<String, Option<String>>,
    pub stdin: Option<String>,
    pub timeout_ms: Option<u64>,
    pub background: bool,
    pub merge_output: bool,
    pub report_cwd: bool,
    /// What `tools.authorize` gave for this command, so that nobody is asked again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    /// In place of `ticket`. An operator is believed, and an agent needs a ticket that fits.
    pub authorized: bool,
    pub unsandboxed: bool,
    /// The output comes as `command.data` notifications.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stream: bool,
    /// The input stays open for `command.input`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub input: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal: Option<Size>,
}

/// Of a terminal.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

/// How a command stands.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ran {
    pub id: u64,
    pub running: bool,
    /// As a shell gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub stdout: String,
    pub stderr: String,
    /// Output that was not collected in time, and gave way to newer.
    pub dropped_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,

    pub refusals: Vec<Refusal>,
    /// Cordon's own lines about the command, for a model to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
}

/// The members are named as in the log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    #[serde(rename = "type")]
    pub kind: String,
    pub target: Option<String>,
    pub rule: String,
    pub source: String,
    pub count: u64,
}
