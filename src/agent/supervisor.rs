//! The agent's side of the control protocol.
//!
//! Each call has a connection of its own. Hanging up then withdraws a question or ends a command,
//! and touches no other call.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use anyhow::{Context as _, anyhow};
use cordon_policy::Decision;
use cordon_protocol::Channel;
use cordon_protocol::agent::{FILES_ARGUMENT, Screened};
use cordon_protocol::control::{Client, ClientError, Ran, Run};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cancel::Cancel;
use super::files::{Operation, Outcome};

/// How long a file tool may take, in milliseconds.
const FILE_TIME: u64 = 60_000;

#[derive(Clone)]
pub struct Supervisor {
    socket: PathBuf,
    /// The program that does a file tool's work.
    binary: PathBuf,
    /// The sub-agent's draft in which calls are judged and run.
    draft: Option<String>,
}

/// The answer to `policy.decide` or `tools.authorize`.
#[derive(Debug, Deserialize)]
pub struct Ruling {
    pub decision: Decision,
    /// Of a refusal, for the model.
    pub explanation: Option<String>,
    /// What lets an authorized Bash call run.
    pub ticket: Option<String>,
    /// The owner's, for the auto mode's model, if that is to judge the call.
    pub guidance: Option<Value>,
}

impl Supervisor {
    pub fn new(socket: PathBuf, binary: PathBuf) -> Self {
        Self {
            socket,
            binary,
            draft: None,
        }
    }

    pub fn in_draft(&self, draft: Option<String>) -> Self {
        Self {
            draft,
            ..self.clone()
        }
    }

    /// `hear` gets the notifications that come before the answer.
    pub fn call_hearing(
        &self,
        method: &str,
        params: impl Serialize,
        descriptors: &[BorrowedFd<'_>],
        cancel: &Cancel,
        hear: impl FnMut(String, Value),
    ) -> Result<Value, ClientError> {
        let mut client = Client::connect(&self.socket)?;
        let _guard = cancel.hang_up(client.stream())?;
        if let Some(name) = &self.draft {
            client.call("agent.inDraft", json!({"name": name}))?;
        }
        client.call_hearing(method, params, descriptors, hear)
    }

    pub fn call_with(
        &self,
        method: &str,
        params: impl Serialize,
        descriptors: &[BorrowedFd<'_>],
        cancel: &Cancel,
    ) -> Result<Value, ClientError> {
        self.call_hearing(method, params, descriptors, cancel, |_, _| {})
    }

    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
        cancel: &Cancel,
    ) -> anyhow::Result<T> {
        Ok(serde_json::from_value(self.call_with(
            method,
            params,
            &[],
            cancel,
        )?)?)
    }

    pub fn screen(&self, tools: &[&str], urls: &[&str]) -> anyhow::Result<Screened> {
        self.call(
            "agent.screen",
            json!({"tools": tools, "urls": urls}),
            &Cancel::default(),
        )
    }

    /// Has `operation` done in a command's sandbox. `label` goes into the log with the command.
    pub fn run_file_operation(
        &self,
        operation: &Operation,
        label: &[&str],
        cancel: &Cancel,
    ) -> anyhow::Result<Outcome> {
        let binary = self.binary.to_string_lossy().into_owned();
        let argv = [&binary, FILES_ARGUMENT]
            .into_iter()
            .chain(label.iter().copied());
        let run = Run {
            argv: Some(argv.map(str::to_owned).collect()),
            timeout_ms: Some(FILE_TIME),
            ..Run::default()
        };
        let (ours, theirs) = Channel::pair()?;
        let null = File::options().write(true).open("/dev/null")?;
        let (ran, done) = std::thread::scope(|scope| {
            let talking = scope.spawn(|| {
                ours.send(operation, &[])
                    .and_then(|()| ours.receive::<Result<Outcome, String>>())
            });
            let ran = self.call_with(
                "command.run",
                run,
                &[theirs.as_fd(), null.as_fd(), null.as_fd()],
                cancel,
            );
            drop(theirs);
            (ran, talking.join().ok().and_then(|received| received.ok()?))
        });
        let ran: Ran = serde_json::from_value(ran?)?;
        let why = match done {
            Some((Ok(done), _)) => return Ok(done),
            Some((Err(why), _)) => why,
            None if ran.timed_out => format!("it was stopped after {} s", FILE_TIME / 1000),
            None => format!(
                "the tool's process ended with status {}",
                ran.status.context("it has no status")?
            ),
        };
        Err(anyhow!("{why}\n{}", ran.explanation.unwrap_or_default()))
    }
}
