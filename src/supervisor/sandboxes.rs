//! The sandboxes of one session that run, so that all of them can be held still at once.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};
use std::time::{Duration, Instant};

use cordon_sandbox::{Paused, Sandbox};

use crate::commands::lock;

/// How long a sandbox that cannot be paused may take to turn out to have ended.
const ENDING_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Sandboxes {
    running: Mutex<Vec<Weak<Sandbox>>>,
    /// Read for the length of a start, and written for that of a pause.
    starts: RwLock<()>,
}

/// Until it is dropped, nothing confined runs and nothing starts.
pub struct Standstill<'a> {
    pub paused: Vec<Paused>,
    _starts: RwLockWriteGuard<'a, ()>,
}

impl Sandboxes {
    /// Hold it from before a command can run until its sandbox has been added.
    pub fn starting(&self) -> RwLockReadGuard<'_, ()> {
        self.starts.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, sandbox: &Arc<Sandbox>) {
        let mut running = lock(&self.running);
        running.retain(|other| other.strong_count() > 0);
        running.push(Arc::downgrade(sandbox));
    }

    pub fn pause(&self) -> Result<Standstill<'_>, String> {
        let starts = self.starts.write().unwrap_or_else(PoisonError::into_inner);
        let (running, mut paused) = (lock(&self.running).clone(), Vec::new());
        for sandbox in running {
            match sandbox.upgrade().map(|sandbox| sandbox.pause()) {
                Some(Ok(pause)) => paused.push(pause),
                Some(Err(why)) if !ends_soon(&sandbox) => return Err(why),
                _ => {}
            }
        }
        Ok(Standstill {
            paused,
            _starts: starts,
        })
    }
}

fn ends_soon(sandbox: &Weak<Sandbox>) -> bool {
    let start = Instant::now();
    let has_ended = || sandbox.upgrade().is_none_or(|sandbox| sandbox.has_ended());
    while !has_ended() && start.elapsed() < ENDING_TIME {
        std::thread::sleep(Duration::from_millis(10));
    }
    has_ended()
}
