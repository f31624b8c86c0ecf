//! `!command`. It goes to the supervisor on the operator's socket, as the user's own: the sandbox
//! and the deny rules hold, and nobody is asked whether it may run.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use anyhow::{Context as _, ensure};
use cordon_protocol::control::{Client, Ran, Run};
use serde_json::{Value, json};

use super::requests::{Then, text};
use super::{Answer, Host, Work};
use crate::session::Event;

/// In milliseconds.
const LONGEST_TIME: u64 = 600_000;
/// How much of the output's end the model is told, in bytes.
const LONGEST_TOLD: usize = 30_000;

/// The connection of the command that runs. The supervisor ends a command whose caller hangs up.
#[derive(Default)]
pub struct Shell(Option<UnixStream>);

impl Shell {
    pub fn stop(&self) {
        self.0
            .iter()
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

impl Host<'_> {
    pub(super) fn start_shell(&mut self, id: &Value, command: &str) -> anyhow::Result<()> {
        ensure!(!command.trim().is_empty(), "there is no command");
        ensure!(self.shell.0.is_none(), "the last command is still running");
        let socket = &self.description.operator_socket;
        let mut client = Client::connect(socket).context("cannot reach the supervisor")?;
        let stream = client.stream().try_clone()?;
        let run = Run {
            command: Some(command.to_owned()),
            cwd: self
                .state
                .of_the_loop
                .as_ref()
                .map(|state| state.cwd.clone()),
            timeout_ms: Some(LONGEST_TIME),
            merge_output: true,
            authorized: true,
            ..Run::default()
        };
        let number = self.await_answer(id, Then::Shell(command.to_owned()))?;
        self.shell.0 = Some(stream);
        let events = self.session.sender.clone();
        std::thread::spawn(move || {
            let answer = call(&mut client, &run).map_err(|error| format!("{error:#}"));
            events.send(Event::Answered(number, answer))
        });
        Ok(())
    }

    pub(super) fn finish_shell(&mut self, command: &str, answer: Answer) -> Answer {
        self.shell.0 = None;
        let outcome = match &answer {
            Ok(body) => {
                let output = text(body, "output");
                let start = output.ceil_char_boundary(output.len().saturating_sub(LONGEST_TOLD));
                format!(
                    "It ended with status {}, after this output:\n{}",
                    body["status"],
                    &output[start..]
                )
            }
            Err(why) => format!("It did not finish: {why}"),
        };
        let note = format!("The user has run a command themselves: {command}\n{outcome}");
        self.queue.push_front(Work::Note(note));
        answer
    }
}

fn call(client: &mut Client, run: &Run) -> anyhow::Result<Value> {
    let ran: Ran = match client.call("command.run", run) {
        Err(cordon_protocol::control::ClientError::Closed) => anyhow::bail!("interrupted"),
        ran => serde_json::from_value(ran?)?,
    };
    Ok(
        json!({"output": ran.stdout + &ran.stderr, "status": ran.status, "timed_out": ran.timed_out}),
    )
}
