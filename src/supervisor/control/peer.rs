//! One client, as the session's threads see it: its role, and the way to it.

use std::collections::{BTreeMap, VecDeque};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use cordon_protocol::control::{self, Role, send_line};
use serde::Serialize;

use super::lock;
use crate::annex::Annex;

/// With this many bytes unsent, a client's own answers and output wait for it.
const COMFORTABLE_BACKLOG: usize = 1 << 20;
/// With this many, it is disconnected: the session's events wait for nobody.
const GREATEST_BACKLOG: usize = 32 << 20;
/// How long a client that has said its last may take over each of the remaining lines.
const LAST_WORDS: Duration = Duration::from_secs(1);

type Farewell = Box<dyn FnOnce() + Send>;

pub struct Peer {
    pub role: Role,
    /// The process that connected, as the kernel tells it.
    pub pid: u32,
    pub(super) stream: UnixStream,
    /// The sub-agent's draft in which this connection's calls are judged and run.
    pub(super) annex: OnceLock<Arc<Annex>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    unsent: VecDeque<Vec<u8>>,
    backlog: usize,
    is_gone: bool,
    farewells: BTreeMap<u64, Farewell>,
    last_farewell: u64,
}

/// See [`Peer::on_leaving`].
pub struct Watch<'a>(&'a Peer, u64);

impl Peer {
    pub(super) fn new(stream: UnixStream, role: Role, pid: u32) -> Self {
        Self {
            role,
            pid,
            stream,
            annex: OnceLock::new(),
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// Sends a notification, and never waits.
    pub fn notify(&self, method: &str, params: &impl Serialize) {
        self.queue(lock(&self.state), control::notification(method, params));
    }

    /// Sends a line once the client has nearly caught up.
    pub(super) fn send_in_turn(&self, line: Vec<u8>) {
        let is_behind = |state: &mut State| state.backlog > COMFORTABLE_BACKLOG && !state.is_gone;
        let state = self.changed.wait_while(lock(&self.state), is_behind);
        self.queue(state.unwrap_or_else(PoisonError::into_inner), line);
    }

    fn queue(&self, mut state: MutexGuard<'_, State>, line: Vec<u8>) {
        if state.backlog > GREATEST_BACKLOG {
            let _ = self.stream.shutdown(Shutdown::Both);
        } else if !state.is_gone {
            state.backlog += line.len();
            state.unsent.push_back(line);
            self.changed.notify_all();
        }
    }

    pub fn is_gone(&self) -> bool {
        lock(&self.state).is_gone
    }

    /// Calls `farewell` when the connection ends, or now if it has, unless the watch is dropped
    /// first.
    pub fn on_leaving(&self, farewell: impl FnOnce() + Send + 'static) -> Watch<'_> {
        let mut state = lock(&self.state);
        state.last_farewell += 1;
        let watch = Watch(self, state.last_farewell);
        if state.is_gone {
            drop(state);
            farewell();
        } else {
            state.farewells.insert(watch.1, Box::new(farewell));
        }
        watch
    }

    /// Takes no more lines. Those that are queued still go out, if the client reads them.
    pub(super) fn leave(&self) {
        let mut state = lock(&self.state);
        state.is_gone = true;
        let farewells = std::mem::take(&mut state.farewells);
        drop(state);
        let _ = self.stream.set_write_timeout(Some(LAST_WORDS));
        self.changed.notify_all();
        farewells.into_values().for_each(|farewell| farewell());
    }

    /// The writing thread's work.
    pub(super) fn write_all(&self) {
        loop {
            let is_idle = |state: &mut State| state.unsent.is_empty() && !state.is_gone;
            let state = self.changed.wait_while(lock(&self.state), is_idle);
            let next = state
                .unwrap_or_else(PoisonError::into_inner)
                .unsent
                .pop_front();
            match next {
                Some(line) if send_line(&self.stream, &line, &[]).is_ok() => {
                    lock(&self.state).backlog -= line.len();
                    self.changed.notify_all();
                }
                _ => break,
            }
        }
        let _ = self.stream.shutdown(Shutdown::Both);
        self.leave();
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let farewell = lock(&self.0.state).farewells.remove(&self.1);
        drop(farewell);
    }
}
