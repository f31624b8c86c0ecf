//! Stops work that is waiting on something, when the user interrupts or time is up.

use std::collections::HashMap;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use super::lock;

#[derive(Clone, Default)]
pub struct Cancel(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_set: bool,
    last_id: u64,
    actions: HashMap<u64, Box<dyn FnOnce() + Send>>,
}

/// Withdraws an action when it is dropped.
#[must_use]
pub struct Guard(Cancel, u64);

impl Cancel {
    pub fn set(&self) {
        let mut state = lock(&self.0);
        state.is_set = true;
        let actions = std::mem::take(&mut state.actions);
        drop(state);
        actions.into_values().for_each(|action| action());
    }

    pub fn is_set(&self) -> bool {
        lock(&self.0).is_set
    }

    /// Runs `action` when this is set, or now if it has been.
    pub fn on(&self, action: impl FnOnce() + Send + 'static) -> Guard {
        let mut state = lock(&self.0);
        state.last_id += 1;
        let guard = Guard(self.clone(), state.last_id);
        if state.is_set {
            drop(state);
            action();
        } else {
            state.actions.insert(guard.1, Box::new(action));
        }
        guard
    }

    /// Ends every wait on `socket` when this is set.
    pub fn hang_up(&self, socket: impl AsFd) -> io::Result<Guard> {
        let socket = UnixStream::from(socket.as_fd().try_clone_to_owned()?);
        Ok(self.on(move || drop(socket.shutdown(Shutdown::Both))))
    }

    pub fn sleep(&self, time: Duration) {
        let (wake, woken) = mpsc::channel();
        let _guard = self.on(move || wake.send(()).unwrap_or_default());
        let _ = woken.recv_timeout(time);
    }

    /// Gives `work` a signal that is set with this one, or after `time`.
    pub fn within<T>(&self, time: Duration, work: impl FnOnce(&Self) -> T) -> T {
        let inner = Self::default();
        let linked = inner.clone();
        let _guard = self.on(move || linked.set());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                inner.sleep(time);
                inner.set();
            });
            let result = work(&inner);
            inner.set();
            result
        })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        lock(&self.0.0).actions.remove(&self.1);
    }
}
