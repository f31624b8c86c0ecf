//! The threads that receive calls and answer them.

use std::cell::RefCell;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cordon_sys::seccomp::Notification;
use cordon_sys::{self as sys, signal::Ticker};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::nearby::Nearby;
use super::{Broker, Reply, call, handle};

/// More threads than this only contend for the kernel's queue.
const MOST_THREADS: usize = 8;
/// How long a blocked call may take to notice that its caller has a signal or is gone.
const PATIENCE: Duration = Duration::from_millis(20);
/// The kernel's own "restart the call if the handler has `SA_RESTART`, else `EINTR`".
const ERESTARTSYS: i32 = 512;

pub struct Pool {
    broker: Broker,
    /// Threads that are not in a call that may block for long.
    available: AtomicUsize,
    /// Threads that wait for a call.
    idle: AtomicUsize,
    size: usize,
}

/// What belongs to one thread. It has a umask of its own, and its current directory is the
/// broker's `/proc/self/fd`, so that a descriptor's number is a path to it.
pub struct Worker {
    pool: &'static Pool,
    /// `flock` tells holders apart by open file, so each thread has its own.
    pub names_lock: OwnedFd,
    /// The pidfd of the thread that last needed one.
    pub last_caller: RefCell<Option<(Pid, OwnedFd)>>,
}

/// One call that waits for its answer.
pub struct Request<'a> {
    pub broker: &'a Broker,
    pub worker: &'a Worker,
    pub id: u64,
    pub thread: Pid,
    /// The call's name in the log.
    pub operation: &'static str,
}

/// How many threads answer calls, besides those that wait in one.
pub fn pool_size() -> usize {
    let processors = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count());
    MOST_THREADS.min(processors as usize)
}

impl Pool {
    pub fn start(broker: Broker) -> std::io::Result<()> {
        let pool = Box::leak(Box::new(Self {
            broker,
            available: AtomicUsize::new(0),
            idle: AtomicUsize::new(0),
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
}

impl Worker {
    fn new(pool: &'static Pool) -> Result<Self> {
        let open = |dir: &OwnedFd, name| {
            rustix::fs::openat(
                dir,
                name,
                OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        sys::process::unshare(UnshareFlags::FS)?;
        let descriptors =
            rustix::fs::openat(&pool.broker.proc, c"self/fd", OFlags::PATH, Mode::empty())?;
        rustix::process::fchdir(descriptors)?;
        Ok(Self {
            pool,
            names_lock: open(&pool.broker.names_lock, c".")?,
            last_caller: RefCell::new(None),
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
                    if was_last_idle && pool.available.load(SeqCst) < pool.size {
                        // This thread alone can still do the work.
                        let _ = pool.grow();
                    }
                    self.answer(&notification);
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

    fn answer(&self, notification: &Notification) {
        let broker = &self.pool.broker;
        let (listener, id) = (&broker.listener, notification.id);
        let caller = Pid::from_raw(notification.thread as i32);
        let reply = caller.ok_or(Errno::SRCH).and_then(|thread| {
            let mut request = Request {
                broker,
                worker: self,
                id,
                thread,
                operation: "",
            };
            let call = call::decode(&request, notification)?;
            request.operation = call.operation();
            handle(&request, call)
        });
        // An answer fails only if the caller has been killed.
        let _ = match reply {
            Ok(Reply::Done) => listener.answer(id, Ok(0)),
            Ok(Reply::Resume) => listener.resume(id),
            Ok(Reply::File {
                file,
                close_on_exec,
            }) => {
                let nearby = [None, caller].map(Nearby::keep);
                let number = listener.add_fd(id, file.as_fd(), close_on_exec);
                drop(nearby);
                // Before the answer: while this copy is open, executing the file gives ETXTBSY.
                drop(file);
                listener.answer(id, number.map(i64::from).map_err(Errno::raw_os_error))
            }
            Err(errno) => listener.answer(id, Err(errno.raw_os_error())),
        };
    }
}

impl Request<'_> {
    /// Runs a call that may wait for another process, such as opening a FIFO. Other callers are
    /// served meanwhile, and a signal for the caller interrupts it as it would the real call.
    pub fn blocking<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let pool = self.worker.pool;
        let _ticker = Ticker::start(PATIENCE)?;
        let replaced = pool.available.fetch_sub(1, SeqCst) > 1 || pool.grow().is_ok();
        let result = loop {
            if !replaced {
                break Err(Errno::AGAIN);
            }
            match attempt() {
                Err(Errno::INTR) if self.check_waiting().is_err() => break Err(Errno::SRCH),
                Err(Errno::INTR) if self.has_signal() => {
                    break Err(Errno::from_raw_os_error(ERESTARTSYS));
                }
                Err(Errno::INTR) => {}
                result => break result,
            }
        };
        pool.available.fetch_add(1, SeqCst);
        result
    }
}
