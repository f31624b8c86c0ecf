//! The commands that clients have started, and the methods that reach them afterwards.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use cordon_protocol::control::{Fault, Ran, Role};
use serde::Deserialize;
use serde_json::{Value, json};

use super::output::Output;
use super::streams::Streams;
use super::{Call, RpcResult, lock};
use crate::commands::Handle;

/// Commands that run, or whose result has not been fetched.
const MOST_JOBS: usize = 1024;

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u64, Arc<Job>>>);

pub struct Job {
    pub id: u64,
    /// Of the client that started it. An agent reaches none of an operator's.
    pub role: Role,
    pub command: String,
    pub handle: Handle,
    pub output: Option<Arc<Output>>,
    pub streams: Option<Arc<Streams>>,
    pub state: Mutex<State>,
    pub ended: Condvar,
}

#[derive(Default)]
pub enum State {
    #[default]
    Running,
    Ended(Result<Ran, Fault>),
    /// The result has been fetched. The job stays while a process of its sandbox lives.
    Fetched,
}

impl Jobs {
    pub fn check_room(&self) -> Result<(), Fault> {
        let mut jobs = lock(&self.0);
        jobs.retain(|_, job| !job.is_spent());
        let message = || format!("a session keeps {MOST_JOBS} commands at most: wait for some");
        (jobs.len() < MOST_JOBS)
            .then_some(())
            .ok_or_else(|| Fault::new(Fault::OVER_LIMIT, message()))
    }

    pub fn add(&self, job: &Arc<Job>) {
        lock(&self.0).insert(job.id, Arc::clone(job));
    }

    pub fn kill_all(&self) {
        lock(&self.0).values().for_each(|job| job.handle.kill());
    }

    fn visible_to(&self, role: Role) -> Vec<Arc<Job>> {
        let jobs = lock(&self.0);
        jobs.values()
            .filter(|job| job.role <= role && !job.is_spent())
            .cloned()
            .collect()
    }
}

impl Job {
    fn is_spent(&self) -> bool {
        matches!(*lock(&self.state), State::Fetched) && !self.handle.is_alive()
    }

    pub fn end(&self, result: Result<Ran, Fault>) {
        *lock(&self.state) = State::Ended(result);
        self.ended.notify_all();
    }

    /// How it stands, with the output since the last look.
    pub fn look(&self) -> RpcResult {
        let mut state = lock(&self.state);
        let mut ran = match std::mem::replace(&mut *state, State::Fetched) {
            State::Ended(result) => result?,
            State::Fetched => {
                return Err(Fault::new(Fault::NOT_FOUND, "its result has been fetched"));
            }
            State::Running => {
                *state = State::Running;
                Ran {
                    id: self.id,
                    running: true,
                    ..Ran::default()
                }
            }
        };
        if let Some(output) = &self.output {
            output.take(&mut ran);
            ran.stderr.extend(ran.explanation.as_deref());
        }
        Ok(json!(ran))
    }
}

pub(super) fn find(call: &Call, id: u64) -> Result<Arc<Job>, Fault> {
    let job = lock(&call.live.jobs.0).get(&id).cloned();
    let job = job.filter(|job| job.role <= call.peer.role && !job.is_spent());
    job.ok_or_else(|| Fault::new(Fault::NOT_FOUND, format!("there is no command {id}")))
}

/// `command.wait`
pub fn wait(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Params {
        id: u64,
        timeout_ms: Option<u64>,
    }
    /// How soon the thread of a client that has gone is freed.
    const GLANCE: Duration = Duration::from_millis(500);
    let Params { id, timeout_ms } = call.params()?;
    let job = find(&call, id)?;
    let mut left = timeout_ms.map_or(Duration::MAX, Duration::from_millis);
    let is_running = |state: &mut State| matches!(state, State::Running);
    while !left.is_zero() && is_running(&mut lock(&job.state)) {
        drop(
            job.ended
                .wait_timeout_while(lock(&job.state), left.min(GLANCE), is_running),
        );
        left = left.saturating_sub(GLANCE);
        if call.peer.is_gone() {
            return Err(Fault::new(Fault::FAILED, "the client has gone"));
        }
    }
    job.look()
}

/// `command.output`
pub fn output(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: u64,
    }
    let Params { id } = call.params()?;
    find(&call, id)?.look()
}

/// `command.signal`
pub fn signal(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: u64,
        signal: u8,
    }
    let Params { id, signal } = call.params()?;
    let job = find(&call, id)?;
    match i32::from(signal) {
        libc::SIGKILL => job.handle.kill(),
        signal @ 1..=64 => job.handle.signal(signal),
        _ => return Err(Fault::params("`signal` must be from 1 to 64")),
    }
    Ok(json!({}))
}

/// `command.list`
pub fn list(mut call: Call) -> RpcResult {
    call.params::<super::Nothing>()?;
    let describe = |job: Arc<Job>| {
        let running = matches!(*lock(&job.state), State::Running);
        json!({"id": job.id, "command": job.command, "running": running})
    };
    let jobs = call.live.jobs.visible_to(call.peer.role);
    Ok(json!({"commands": jobs.into_iter().map(describe).collect::<Vec<Value>>()}))
}
