//! Looks after a running agent: stops the session if one of its commands has gone past the
//! supervisor, and keeps its login in step with the user's.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, bail};
use bstr::ByteSlice;
use cordon_audit::{Event, Kind};
use cordon_policy::{Backend, Decision, Rule};
use cordon_sandbox::StandIn;
use cordon_text::printable;
use rustix::process::Pid;

use super::adapters::script_of;
use super::agent::Agent;
use super::{Live, Outcome};

const INTERVAL: Duration = Duration::from_millis(200);

impl Live {
    /// Whether the agent's sandbox can show a script in place of a shell.
    fn can_cover_shells(&self) -> bool {
        matches!(self.commands.backend, Backend::Native | Backend::Bwrap)
    }

    pub(super) fn shell_covers(&self, agent: &Agent) -> Vec<StandIn> {
        let covers = agent.additions.covers();
        if covers.is_empty() || self.can_cover_shells() {
            return covers.to_vec();
        }
        self.session.say(&format!(
            "the {} backend cannot split the agent from a command that it starts with the system's \
             own shell: such a command is confined with the agent, can reach the model's endpoint, and \
             is not judged by permission rules",
            self.commands.backend
        ));
        Vec::new()
    }

    /// Does `run`, which runs the agent in the sandbox whose first process is `first`.
    pub(super) fn watching(
        &self,
        agent: &Agent,
        first: Option<Pid>,
        run: impl FnOnce() -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        if !agent.guards_credentials() {
            let outcome = run();
            self.exchange_logins(agent);
            return outcome;
        }
        let was_told = !agent.additions.covers().is_empty() && !self.can_cover_shells();
        let first = first.filter(|_| !was_told);
        let (done, is_done) = mpsc::channel::<()>();
        let watch = move || {
            while is_done.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let _ = agent.additions.exchange_logins();
                let mut scripts = first.into_iter().flat_map(command_lines);
                let is_stray = |argv: &Vec<OsString>| {
                    script_of(argv).is_some_and(|script| agent.adapter.is_stray(&script))
                };
                if let Some(argv) = scripts.find(is_stray) {
                    self.stop_for(&argv);
                    return Some(argv);
                }
            }
            None
        };
        let (outcome, stray) = thread::scope(|scope| {
            let watcher = thread::Builder::new().spawn_scoped(scope, watch);
            let watcher = watcher.context("cannot start a thread")?;
            let outcome = run();
            drop(done);
            anyhow::Ok((outcome, watcher.join().unwrap_or_default()))
        })?;
        self.exchange_logins(agent);
        if let Some(argv) = stray {
            bail!(
                "the session was stopped: the agent ran a command with {} in its own sandbox, and not \
                 through the supervisor. Use a version that its adapter knows, or --agent other to \
                 confine it as a whole",
                printable(&argv[0])
            );
        }
        outcome
    }

    fn exchange_logins(&self, agent: &Agent) {
        if let Err(error) = agent.additions.exchange_logins() {
            let notice =
                format!("if the agent has renewed its login, that was not saved: {error:#}");
            self.session.say(&notice);
        }
    }

    fn stop_for(&self, argv: &[OsString]) {
        let rule = Rule::built_in(
            "protected",
            "an agent's commands pass through the supervisor",
        );
        self.log.record(Event {
            command: Some(cordon_audit::command_line(argv)),
            detail: Some("it ran in the agent's own sandbox, so the session was stopped".into()),
            ..Event::new(Kind::Permission, Decision::Deny, rule)
        });
        self.session.stop();
    }
}

/// Of each descendant of `first`. There are none where there is no `/proc`.
fn command_lines(first: Pid) -> Vec<Vec<OsString>> {
    let (mut waiting, mut lines) = (vec![first.to_string()], Vec::new());
    while let Some(pid) = waiting.pop() {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words = line.strip_suffix(b"\0").unwrap_or(&line).split_str("\0");
        lines.push(
            words
                .map(|word| OsStr::from_bytes(word).to_owned())
                .collect(),
        );
        for thread in fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            waiting.extend(children.split_whitespace().map(str::to_owned));
        }
    }
    lines
}
