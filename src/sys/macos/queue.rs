//! Signals as messages. `kqueue(2)` records a signal even while it is blocked.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use rustix::io::Result;

use super::{Arrival, block};
use crate::check;

/// A queue that receives signals in place of their usual action. No child inherits it.
pub struct Signals(OwnedFd);

fn event(signal: i32) -> libc::kevent {
    libc::kevent {
        ident: signal as usize,
        filter: libc::EVFILT_SIGNAL,
        flags: libc::EV_ADD,
        fflags: 0,
        data: 0,
        udata: null_mut(),
    }
}

impl Signals {
    /// Blocks `signals` on this thread, and on the threads that it starts later.
    pub fn catch(signals: &[i32]) -> Result<Self> {
        block(signals);
        // SAFETY: the call takes nothing, and nothing else owns the descriptor that it gives.
        let queue = unsafe { OwnedFd::from_raw_fd(check(libc::kqueue())?) };
        for wanted in signals.iter().copied().map(event) {
            // SAFETY: the kernel reads the one change, and has no room for an event.
            check(unsafe {
                libc::kevent(
                    queue.as_raw_fd(),
                    &raw const wanted,
                    1,
                    null_mut(),
                    0,
                    null(),
                )
            })?;
        }
        Ok(Self(queue))
    }

    /// The next signal that waits, if any. The kernel does not say who sent it.
    pub fn take(&self) -> Option<Arrival> {
        let (mut arrived, at_once) = (
            event(0),
            libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            },
        );
        // SAFETY: the kernel reads the time, and writes at most one event.
        let count = unsafe {
            libc::kevent(
                self.0.as_raw_fd(),
                null(),
                0,
                &raw mut arrived,
                1,
                &raw const at_once,
            )
        };
        (count == 1).then_some(Arrival {
            signal: arrived.ident as i32,
            from_kernel: false,
            sender: 0,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
