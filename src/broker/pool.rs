//! The threads that receive calls and answer them.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cordon_sys::seccomp::Notification;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::handles::Handles;
use super::lock::NamesLock;
use super::state::Broker;
use super::umask::Umask;

/// More threads than this only contend for the kernel's queue.
const MOST_THREADS: usize = 8;
/// After this many calls in a row from one thread, one of the pool's is enough.
const STREAK: usize = 32;
/// How often the others look whether that is still so.
const REST: Duration = Duration::from_millis(4);

/// What a thread does with each call that it receives.
type Handler = fn(&Broker, &Worker, &Notification);

pub struct Pool {
    broker: Broker,
    handler: Handler,
    /// Threads that are not in a call that may block for long.
    available: AtomicUsize,
    /// Threads that wait for a call.
    idle: AtomicUsize,
    /// Threads that leave the calls to another for now.
    resting: AtomicUsize,
    /// The thread that made the last call, and how many before that were its own too.
    last_caller: AtomicU32,
    streak: AtomicUsize,
    size: usize,
}

/// What belongs to one thread. Its current directory is the broker's `/proc/self/fd`, so that a
/// descriptor's number is a path to it.
pub struct Worker {
    pool: &'static Pool,
    pub umask: Umask,
    pub names_lock: NamesLock,
    /// The pidfds and the `status` files of recent callers.
    pub pidfds: Handles,
    pub statuses: Handles,
}

/// How many threads answer calls, besides those that wait in one.
pub fn pool_size() -> usize {
    let processors = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count());
    MOST_THREADS.min(processors as usize)
}

impl Pool {
    pub fn start(broker: Broker, handler: Handler) -> std::io::Result<()> {
        let pool = Box::leak(Box::new(Self {
            broker,
            handler,
            available: AtomicUsize::new(0),
            idle: AtomicUsize::new(0),
            resting: AtomicUsize::new(0),
            last_caller: AtomicU32::new(0),
            streak: AtomicUsize::new(0),
            size: pool_size(),
        }));
        // A limit on processes makes room for the whole pool, which the command must not get.
        let is_counted = pool.broker.limits.processes.is_some();
        let at_first = if is_counted { pool.size } else { 1 };
        (0..at_first).try_for_each(|_| pool.grow())
    }

    fn grow(&'static self) -> std::io::Result<()> {
        self.available.fetch_add(1, SeqCst);
        let started = std::thread::Builder::new().spawn(move || {
            let served = Worker::new(self).and_then(|worker| worker.serve());
            // With no thread left, every call would wait for ever. Ending pid 1 ends the sandbox.
            if served.is_err() && self.available.fetch_sub(1, SeqCst) == 1 {
                std::process::exit(1);
            }
        });
        if started.is_err() {
            self.available.fetch_sub(1, SeqCst);
        }
        started.map(drop)
    }

    /// Counts a call, and says whether its caller seems to be the only one at work.
    fn is_alone(&self, caller: u32) -> bool {
        if self.last_caller.swap(caller, SeqCst) != caller {
            self.streak.store(0, SeqCst);
        }
        self.streak.fetch_add(1, SeqCst) >= STREAK
    }

    /// The kernel wakes every waiting thread for each call. So a spare one keeps away until another
    /// caller comes, or the calls stop, as they do when one of them takes long.
    fn rest(&self) {
        self.resting.fetch_add(1, SeqCst);
        loop {
            let before = self.streak.load(SeqCst);
            std::thread::sleep(REST);
            if self.streak.load(SeqCst) <= before.max(STREAK) {
                break;
            }
        }
        self.resting.fetch_sub(1, SeqCst);
    }
}

impl Worker {
    fn new(pool: &'static Pool) -> Result<Self> {
        let umask = Umask::of_this_thread();
        let descriptors =
            rustix::fs::openat(&pool.broker.proc, c"self/fd", OFlags::PATH, Mode::empty())?;
        rustix::process::fchdir(descriptors)?;
        Ok(Self {
            pool,
            umask,
            names_lock: NamesLock::open(&pool.broker.names_lock, pool.broker.journal.header())?,
            pidfds: Handles::default(),
            statuses: Handles::default(),
        })
    }

    fn serve(&self) -> Result<()> {
        let pool = self.pool;
        loop {
            pool.idle.fetch_add(1, SeqCst);
            let received = pool.broker.listener.receive();
            let was_last_idle = pool.idle.fetch_sub(1, SeqCst) == 1;
            match received {
                Ok(notification) => {
                    let is_alone = pool.is_alone(notification.thread);
                    let has_spare = !was_last_idle || pool.resting.load(SeqCst) > 0;
                    if !has_spare && pool.available.load(SeqCst) < pool.size {
                        // This thread alone can still do the work.
                        let _ = pool.grow();
                    }
                    (pool.handler)(&pool.broker, self, &notification);
                    if is_alone && pool.idle.load(SeqCst) > 0 {
                        pool.rest();
                    }
                }
                Err(Errno::INTR) => {}
                // A caller was interrupted, or no process is left and the sandbox is about to end.
                Err(Errno::NOENT) if self.is_deserted() => loop {
                    std::thread::park();
                },
                Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno),
            }
            let surplus = |count: usize| (count > pool.size).then(|| count - 1);
            if pool.available.fetch_update(SeqCst, SeqCst, surplus).is_ok() {
                return Ok(());
            }
        }
    }

    fn is_deserted(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let mut listener = [PollFd::new(&self.pool.broker.listener, PollFlags::empty())];
        poll(&mut listener, Some(&Timespec::default())).is_ok()
            && listener[0].revents().contains(PollFlags::HUP)
    }

    /// Runs `wait`, with another thread answering calls in this one's place.
    pub fn step_aside<T>(&self, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        let pool = self.pool;
        let replaced = pool.available.fetch_sub(1, SeqCst) > 1 || pool.grow().is_ok();
        let result = if replaced { wait() } else { Err(Errno::AGAIN) };
        pool.available.fetch_add(1, SeqCst);
        result
    }
}
