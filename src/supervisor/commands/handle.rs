//! A command that has started, as its caller holds it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::anyhow;
use cordon_audit::Record;
use cordon_protocol::broker::{Exit, Order};
use cordon_sandbox::Sandbox;
use cordon_sys as sys;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions};

use super::lock;
use crate::Outcome;

/// Between the request to end and the kill.
const GRACE: Duration = Duration::from_secs(1);

/// What is known when a command's first process has ended and the scrub has run.
pub struct Finished {
    pub outcome: Outcome,
    /// Each different refusal, scrub and limit that the command met.
    pub refusals: Vec<Record>,
}

/// Dropping it leaves the command running.
pub struct Running {
    pub(super) id: u64,
    pub(super) handle: Handle,
    pub(super) result: Receiver<anyhow::Result<Finished>>,
}

#[derive(Clone)]
pub enum Handle {
    /// Reaches a sandbox for as long as any of its processes lives.
    Sandbox(Weak<Sandbox>),
    /// A process group outside, until its leader is reaped and the number may be another's.
    Group(Arc<Mutex<Option<Pid>>>),
}

impl Running {
    /// A command that a person has let out of the sandbox. It leads its process group.
    pub fn outside(mut child: Child) -> io::Result<Self> {
        /// Far above the numbers of sandboxes.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 32);
        let pid = Pid::from_child(&child);
        let group = Arc::new(Mutex::new(Some(pid)));
        let handle = Handle::Group(Arc::clone(&group));
        let (to_caller, result) = sync_channel(1);
        let reap = move || {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options));
            lock(&group).take();
            let finished = child.wait().map(|status| {
                let code = Exit::Code(status.code().unwrap_or_default() as u8);
                let outcome = Outcome::Ended(status.signal().map_or(code, Exit::Signal));
                Finished {
                    outcome,
                    refusals: Vec::new(),
                }
            });
            let _ = to_caller.send(finished.map_err(Into::into));
        };
        std::thread::Builder::new()
            .spawn(reap)
            .inspect_err(|_| handle.kill())?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Self { id, handle, result })
    }

    /// The `command_id` of its events.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Ends all that the command has started once `timeout` has passed, and says whether it did.
    pub fn wait(self, timeout: Option<Duration>) -> (anyhow::Result<Finished>, bool) {
        let mut heard = self.result.recv_timeout(timeout.unwrap_or(Duration::MAX));
        let timed_out = matches!(heard, Err(RecvTimeoutError::Timeout));
        if timed_out {
            self.handle.signal(libc::SIGTERM);
            heard = self.result.recv_timeout(GRACE);
            self.handle.kill();
        }
        let heard = heard.or_else(|_| self.result.recv());
        (
            heard.unwrap_or_else(|_| Err(anyhow!("the command was lost"))),
            timed_out,
        )
    }
}

impl Handle {
    /// Signals the command's process group, or all that is left once its first process has ended.
    pub fn signal(&self, signal: i32) {
        match self {
            Self::Sandbox(sandbox) => sandbox
                .upgrade()
                .iter()
                .for_each(|s| s.order(&Order::Signal(signal))),
            Self::Group(group) => {
                if let Some(leader) = *lock(group) {
                    let _ = sys::signal::send(-leader.as_raw_nonzero().get(), signal);
                }
            }
        }
    }

    /// Kills every process that the command has started.
    pub fn kill(&self) {
        match self {
            Self::Sandbox(sandbox) => sandbox.upgrade().iter().for_each(|sandbox| sandbox.kill()),
            Self::Group(_) => self.signal(libc::SIGKILL),
        }
    }

    pub fn is_alive(&self) -> bool {
        match self {
            Self::Sandbox(sandbox) => sandbox.strong_count() > 0,
            Self::Group(group) => lock(group).is_some(),
        }
    }
}
