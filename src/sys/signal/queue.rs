//! Signals as messages, and signals as a way out of a blocking call.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Result;

use super::{Arrival, block, set_of};
use crate::check;

/// A queue that receives signals in place of their usual action.
pub struct Signals(OwnedFd);

impl Signals {
    /// Blocks `signals` on this thread, and on the threads that it starts later.
    pub fn catch(signals: &[i32]) -> Result<Self> {
        block(signals);
        // SAFETY: the set is initialised.
        let fd = check(unsafe {
            libc::signalfd(-1, &set_of(signals), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// The next signal that waits, if any.
    pub fn take(&self) -> Option<Arrival> {
        let mut info = MaybeUninit::<libc::signalfd_siginfo>::uninit();
        let size = size_of::<libc::signalfd_siginfo>();
        // SAFETY: `info` has room for `size` bytes.
        if unsafe { libc::read(self.0.as_raw_fd(), info.as_mut_ptr().cast(), size) }
            != size as isize
        {
            return None;
        }
        // SAFETY: the kernel filled all of it, and it holds only integers.
        let info = unsafe { info.assume_init() };
        Some(Arrival {
            signal: info.ssi_signo as i32,
            from_kernel: info.ssi_code == libc::SI_KERNEL,
            sender: info.ssi_pid,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// While it lives, the blocking calls of the thread that made it fail with `EINTR` at intervals.
pub struct Ticker(libc::timer_t);

impl Ticker {
    pub fn start(interval: Duration) -> Result<Self> {
        extern "C" fn wake(_: i32) {}
        let period = libc::timespec {
            tv_sec: interval.as_secs() as _,
            tv_nsec: interval.subsec_nanos().into(),
        };
        let schedule = libc::itimerspec {
            it_interval: period,
            it_value: period,
        };
        // SAFETY: zeroes are valid for both C structures, the handler does nothing, and each
        // pointer is to a local that outlives its call.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = wake as extern "C" fn(i32) as usize;
            check(libc::sigaction(
                libc::SIGVTALRM,
                &raw const action,
                std::ptr::null_mut(),
            ))?;
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = libc::SIGVTALRM;
            event.sigev_notify_thread_id = libc::gettid();
            let mut timer = std::ptr::null_mut();
            check(libc::timer_create(
                libc::CLOCK_MONOTONIC,
                &raw mut event,
                &raw mut timer,
            ))?;
            let ticker = Self(timer);
            check(libc::timer_settime(
                timer,
                0,
                &raw const schedule,
                std::ptr::null_mut(),
            ))?;
            Ok(ticker)
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // SAFETY: the timer came from `timer_create`, and is deleted once.
        unsafe { libc::timer_delete(self.0) };
    }
}
