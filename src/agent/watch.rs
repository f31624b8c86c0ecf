//! Runs a command so that the client sees its output as it comes, and can send it to the background.

use std::time::{Duration, Instant};

use cordon_protocol::agent::News;
use cordon_protocol::control::{Ran, Run};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::cancel::Cancel;
use crate::frontend::Answer;
use crate::lock;
use crate::session::Session;

/// How often the output is fetched, in milliseconds. The command's end is heard at once.
const GLANCE: u64 = 100;
/// How much of the output's end is kept, and how much of each piece is shown, in bytes.
const KEPT: usize = 512 << 10;
const SHOWN: usize = 16 << 10;

pub fn background(session: &Session, request: &Value) -> Answer {
    let (mut commands, only) = (
        lock(&session.client.commands),
        request["tool_use_id"].as_str(),
    );
    let meant = commands
        .iter_mut()
        .filter(|(call, _)| only.is_none_or(|only| only == *call));
    let mut is_any = false;
    for (_, is_sent_away) in meant {
        (*is_sent_away, is_any) = (true, true);
    }
    Ok(json!({"backgrounded": is_any}))
}

impl Agent<'_> {
    /// As `command.run`. A command that the user has sent to the background comes back as running.
    pub fn run_watched(&self, call: &str, run: Run) -> anyhow::Result<Ran> {
        if run.background || !self.session.setup.options.is_attended {
            return self.supervisor().call("command.run", run, &self.cancel);
        }
        // The time limit is kept here, since it ends when the command goes to the background.
        let limit = run.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let run = Run {
            background: true,
            timeout_ms: None,
            ..run
        };
        let commands = &self.session.client.commands;
        lock(commands).insert(call.to_owned(), false);
        let ran = self
            .supervisor()
            .call("command.run", run, &self.cancel)
            .and_then(|started: Ran| {
                self.session.frontend.tell(News::Started {
                    call: call.to_owned(),
                    command: started.id,
                });
                self.follow(call, started.id, limit)
                    .inspect_err(|_| self.discard(started.id))
            });
        lock(commands).remove(call);
        ran
    }

    fn follow(&self, call: &str, id: u64, limit: Duration) -> anyhow::Result<Ran> {
        let (start, mut output, mut dropped, mut timed_out) =
            (Instant::now(), String::new(), 0, false);
        loop {
            let params = json!({"id": id, "timeoutMs": GLANCE});
            let ran: Ran = self
                .supervisor()
                .call("command.wait", params, &self.cancel)?;
            if self.session.is_interactive() && !ran.stdout.is_empty() {
                let text = &ran.stdout[start_of_last(&ran.stdout, SHOWN)..];
                self.emit_line(json!({"type": "system", "subtype": "cordon_output", "tool_use_id": call, "text": text}));
            }
            output += &ran.stdout;
            let excess = start_of_last(&output, KEPT);
            output.drain(..excess);
            dropped += ran.dropped_bytes + excess as u64;
            let is_sent_away = lock(&self.session.client.commands).get(call) == Some(&true);
            if !ran.running || is_sent_away && !timed_out {
                return Ok(Ran {
                    stdout: output,
                    dropped_bytes: dropped,
                    timed_out,
                    ..ran
                });
            } else if start.elapsed() >= limit && !std::mem::replace(&mut timed_out, true) {
                self.kill(id);
            }
        }
    }

    /// It may have ended by itself meanwhile.
    fn kill(&self, id: u64) {
        let params = json!({"id": id, "signal": libc::SIGKILL});
        let _ = self
            .supervisor()
            .call_with("command.signal", params, &[], &Cancel::default());
    }

    /// Ends a command and fetches its result, which the supervisor would otherwise keep.
    fn discard(&self, id: u64) {
        self.kill(id);
        let params = json!({"id": id, "timeoutMs": 10 * GLANCE});
        let _ = self
            .supervisor()
            .call_with("command.wait", params, &[], &Cancel::default());
    }
}

fn start_of_last(text: &str, bytes: usize) -> usize {
    text.ceil_char_boundary(text.len().saturating_sub(bytes))
}
