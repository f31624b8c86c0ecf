//! Starts the helper, calls it, and believes nothing that it says.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use serde::de::DeserializeOwned;

use crate::format::Format;
use crate::frame::{self, Greeting};

/// A helper that has had no call for this long is let go.
const IDLE: Duration = Duration::from_secs(30);
/// How long a helper may take to start. It has read nothing hostile by then.
const START: Duration = Duration::from_secs(10);

/// Why a text was not parsed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("it is longer than {0} bytes")]
    TooLong(usize),
    #[error("parsing it took more than {0:?}")]
    TimedOut(Duration),
    /// It panicked, ran out of stack or memory, or was killed.
    #[error("the parser crashed, ran out of memory or was killed")]
    Died,
    #[error("the parser's reply was too long or malformed")]
    BadReply,
    /// This says nothing about the text.
    #[error("the parser helper cannot start: {0}")]
    Unavailable(String),
}

type Slot = Mutex<Option<Helper>>;

/// A handle on one helper at a time, which is started when it is needed and ends with the last
/// clone. Calls take turns.
#[derive(Clone)]
pub struct Parser(Option<Arc<Slot>>);

impl Parser {
    /// Starts nothing yet.
    pub fn confined() -> Self {
        Self(Some(Arc::default()))
    }

    /// For tests and fuzz targets, whose `main` serves nothing: calls each format in this process,
    /// with no limit but that on the input.
    pub fn in_process() -> Self {
        Self(None)
    }

    /// Starts the helper ahead of need, without waiting for it. The next call reports a failure.
    pub fn start(&self) {
        if let Some(slot) = &self.0
            && let Ok(mut helper) = slot.try_lock()
            && helper.is_none()
        {
            *helper = Helper::start(Arc::downgrade(slot)).ok();
        }
    }

    /// Lets the helper go now, without waiting for it to be idle. A later call starts another.
    pub fn release(&self) {
        if let Some(slot) = &self.0 {
            *lock(slot) = None;
        }
    }

    /// The same, but waits until it is reaped. A container's first process may reap no orphan.
    pub fn stop(&self) {
        if let Some(helper) = self.0.as_ref().and_then(|slot| lock(slot).take()) {
            drop(helper.calls);
            let _ = helper.parent.join();
        }
    }

    pub fn parse<F: Format>(&self, input: &[u8]) -> Result<F::Output, Failure> {
        if input.len() > F::LIMITS.input {
            return Err(Failure::TooLong(F::LIMITS.input));
        }
        let Some(slot) = &self.0 else {
            return Ok(F::parse(input));
        };
        let mut turn = lock(slot);
        let mut helper = match turn.take() {
            Some(helper) => helper,
            None => Helper::start(Arc::downgrade(slot)).map_err(unavailable)?,
        };
        // A helper that fails is dropped here, which kills it.
        let output = helper.call::<F>(input)?;
        *turn = Some(helper);
        Ok(output)
    }
}

fn lock(slot: &Slot) -> MutexGuard<'_, Option<Helper>> {
    slot.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unavailable(why: impl ToString) -> Failure {
    Failure::Unavailable(cordon_text::printable(why.to_string()))
}

struct Helper {
    channel: UnixStream,
    /// What it serves, once it has said so.
    formats: Option<Vec<String>>,
    /// Tells [`parent`] of each call, and by closing that the helper is to be killed.
    calls: Sender<()>,
    spawn_error: Receiver<io::Error>,
    parent: JoinHandle<()>,
}

impl Helper {
    fn start(slot: Weak<Slot>) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        let (calls, called) = mpsc::channel();
        let (failed, spawn_error) = mpsc::channel();
        let thread = std::thread::Builder::new().name("parser-parent".into());
        let parent = thread.spawn(move || match spawn(theirs) {
            Ok(child) => {
                drop(failed);
                parent(child, &called, &slot);
            }
            Err(error) => drop(failed.send(error)),
        })?;
        Ok(Self {
            channel,
            formats: None,
            calls,
            spawn_error,
            parent,
        })
    }

    fn call<F: Format>(&mut self, input: &[u8]) -> Result<F::Output, Failure> {
        let formats = match &self.formats {
            Some(formats) => formats,
            None => self.formats.insert(self.greeting()?),
        };
        if !formats.iter().any(|name| name == F::NAME) {
            return Err(unavailable(format!("it does not serve {}", F::NAME)));
        }
        let request = [F::NAME.as_bytes(), input];
        let output = self.exchange(&request, F::LIMITS.output, F::LIMITS.time);
        let _ = self.calls.send(());
        output
    }

    fn greeting(&self) -> Result<Vec<String>, Failure> {
        match self.exchange::<Greeting>(&[], frame::SHORT, START) {
            Ok(greeting) => greeting.map_err(unavailable),
            Err(Failure::Died) => Err(self.spawn_error.recv().map_or(Failure::Died, unavailable)),
            Err(_) => Err(unavailable("it did not say that it was ready")),
        }
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        request: &[&[u8]],
        limit: usize,
        time: Duration,
    ) -> Result<T, Failure> {
        let mut channel = Timed {
            channel: &self.channel,
            deadline: Instant::now() + time,
        };
        let reply = (request.iter())
            .try_for_each(|bytes| frame::write(&mut channel, bytes))
            .and_then(|()| frame::read(&mut channel, limit));
        let reply = reply.map_err(|error| match error.kind() {
            io::ErrorKind::TimedOut => Failure::TimedOut(time),
            io::ErrorKind::FileTooLarge => Failure::BadReply,
            _ => Failure::Died,
        })?;
        postcard::from_bytes(&reply).map_err(|_| Failure::BadReply)
    }
}

/// The helper inherits the blocked signals and has a process group of its own, so that what
/// interrupts this program leaves it a parser to clean up with.
fn spawn(channel: UnixStream) -> io::Result<Child> {
    cordon_sys::helper::block_all_signals();
    Command::new(cordon_sys::process::own_binary()?)
        .arg0("cordon-parser")
        .arg(frame::ARGUMENT)
        .env_clear()
        .stdin(OwnedFd::from(channel))
        .process_group(0)
        .spawn()
}

/// Linux kills the helper when the *thread* that started it ends, so that thread does only this.
fn parent(mut child: Child, called: &Receiver<()>, slot: &Weak<Slot>) {
    loop {
        match called.recv_timeout(IDLE) {
            Ok(()) => {}
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                if let Some(slot) = slot.upgrade()
                    && let Ok(mut helper) = slot.try_lock()
                {
                    *helper = None;
                }
            }
        }
    }
    let _ = child.kill();
    let _ = child.wait();
}

/// A channel on which nothing waits past a deadline.
struct Timed<'a> {
    channel: &'a UnixStream,
    deadline: Instant,
}

impl Timed<'_> {
    fn when_ready(
        &self,
        readiness: PollFlags,
        mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer(self.channel) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return done,
            }
            let ready = retry_on_intr(|| {
                let left = self.deadline.saturating_duration_since(Instant::now());
                let left = Timespec::try_from(left).unwrap_or_default();
                rustix::event::poll(&mut [PollFd::new(self.channel, readiness)], Some(&left))
            })?;
            if ready == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |mut channel| channel.read(bytes))
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::OUT, |mut channel| channel.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
