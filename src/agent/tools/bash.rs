//! `Bash`, `TaskOutput` and `TaskStop`.

use std::path::PathBuf;

use anyhow::{Context as _, anyhow};
use cordon_protocol::control::{ClientError, Fault, Ran, Run};
use serde_json::json;

use super::{Call, Output};
use crate::agent::Agent;
use crate::lock;
use crate::message::Block;

/// In milliseconds.
const USUAL_TIMEOUT: u64 = 120_000;
const USUAL_WAIT: u64 = 30_000;
/// The most output that the model is shown, in bytes.
const LONGEST: usize = 30_000;

impl Agent<'_> {
    pub(super) fn bash(&self, call: &Call) -> anyhow::Result<Output> {
        let background = call.input["run_in_background"] == true;
        let run = Run {
            command: Some(call.text("command").to_owned()),
            cwd: Some(self.cwd()),
            timeout_ms: call.input["timeout"]
                .as_u64()
                .or((!background).then_some(USUAL_TIMEOUT)),
            background,
            merge_output: true,
            report_cwd: !background,
            ticket: call.ticket.clone(),
            unsandboxed: call.input["dangerouslyDisableSandbox"] == true,
            ..Run::default()
        };
        let ran: Ran = self
            .run_watched(call.id, run)
            .map_err(|error| self.go_home(error))?;
        if background {
            let started = Output::text(format!(
                "It is running in the background as task {}.",
                ran.id
            ));
            return Ok(Output {
                response: json!({"stdout": "", "stderr": "", "interrupted": false, "isImage": false, "noOutputExpected": false, "backgroundTaskId": ran.id.to_string()}),
                ..started
            });
        }
        if ran.running {
            let mut output = self.report(&ran);
            output.content.push(Block::text(format!(
                "[The user has sent it to the background, as task {}.]",
                ran.id
            )));
            output.response["backgroundTaskId"] = ran.id.to_string().into();
            output.response["backgroundedByUser"] = true.into();
            return Ok(output);
        }
        if let Some(cwd) = &ran.cwd {
            self.change_directory(cwd.into());
        }
        Ok(self.report(&ran))
    }

    /// A command cannot start in a directory that is gone, so it could never `cd` out of it.
    fn go_home(&self, error: anyhow::Error) -> anyhow::Error {
        let home = &self.session.setup.cwd;
        let has_failed = matches!(
            error.downcast_ref(),
            Some(ClientError::Fault(Fault {
                code: Fault::FAILED,
                ..
            }))
        );
        if !has_failed || self.cwd() == *home {
            return error;
        }
        self.change_directory(home.clone());
        anyhow!(
            "{error:#}\nThe working directory is {} again.",
            home.display()
        )
    }

    pub fn change_directory(&self, new: PathBuf) {
        let old = std::mem::replace(&mut lock(&self.state).cwd, new.clone());
        if old != new {
            self.announce("CwdChanged", json!({"old_cwd": old, "new_cwd": new}));
        }
    }

    pub(super) fn task_output(&self, call: &Call) -> anyhow::Result<Output> {
        let wait = match call.input["block"].as_bool() {
            Some(false) => 0,
            _ => call.input["timeout"].as_u64().unwrap_or(USUAL_WAIT),
        };
        if self.is_about_a_member(call) {
            return self.member_output(call, std::time::Duration::from_millis(wait));
        }
        let params = json!({"id": task(call)?, "timeoutMs": wait});
        let ran: Ran = self
            .supervisor()
            .call("command.wait", params, &self.cancel)?;
        let mut output = self.report(&ran);
        if ran.status == Some(0) {
            output
                .content
                .push(Block::text("[It has ended with exit status 0.]"));
        }
        Ok(output)
    }

    pub(super) fn task_stop(&self, call: &Call) -> anyhow::Result<Output> {
        let params = json!({"id": task(call)?, "signal": libc::SIGKILL});
        self.supervisor()
            .call_with("command.signal", params, &[], &self.cancel)?;
        let message = "The task is stopped.";
        Ok(Output::text(message).with(json!({"message": message, "task_id": call.input["task_id"], "task_type": "local_bash"})))
    }

    fn report(&self, ran: &Ran) -> Output {
        let dropped = (ran.dropped_bytes > 0)
            .then(|| format!("[{} earlier bytes were not kept.]", ran.dropped_bytes));
        let ending = match ran.status {
            None => Some("[It is still running.]".to_owned()),
            Some(_) if ran.timed_out => Some("[It was stopped at its timeout.]".to_owned()),
            Some(0) => None,
            Some(status) => Some(format!("[Exit status {status}]")),
        };
        let (shown, saved) = self.fit_and_save(ran.stdout.trim_end(), LONGEST);
        let mut response = json!({"stdout": shown, "stderr": ran.stderr, "interrupted": ran.timed_out, "isImage": false, "noOutputExpected": false});
        if let Some(path) = saved {
            response["persistedOutputPath"] = path.into();
            response["persistedOutputSize"] = ran.stdout.len().into();
        }
        let parts = [
            dropped,
            Some(shown.clone()),
            Some(ran.stderr.trim_end().to_owned()),
            ending,
        ];
        let parts: Vec<_> = parts
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty())
            .collect();
        Output {
            is_error: ran.timed_out || ran.status.is_some_and(|status| status != 0),
            response,
            ..Output::text(parts.join("\n"))
        }
    }
}

fn task(call: &Call) -> anyhow::Result<u64> {
    let id = call.text("task_id");
    id.parse()
        .ok()
        .with_context(|| format!("there is no task \"{id}\""))
}
