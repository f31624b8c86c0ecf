//! How the session's lines, other threads' results and signals reach the terminal's one loop.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use cordon_protocol::frontend::SIGNALS;
use cordon_sys::signal::Signals;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

pub(super) enum Message {
    Line(Value),
    Notice(String),
    End(Option<String>),
    Signal(i32),
    /// From the plain line editor. `None` is the end of the input.
    Typed(Option<String>),
    Dictated(Result<String, String>),
}

pub struct Link {
    pub(super) is_plain: bool,
    feed: Feed,
    messages: Receiver<Message>,
    /// Readable once a message has been sent.
    bell: UnixStream,
    signals: Signals,
}

#[derive(Clone)]
pub struct Feed {
    messages: Sender<Message>,
    bell: Arc<UnixStream>,
}

impl Link {
    /// Call it before any thread starts, since it blocks signals.
    pub fn new() -> io::Result<Self> {
        Self::catching(&SIGNALS, false)
    }

    pub(super) fn catching(signals: &[i32], wants_plain: bool) -> io::Result<Self> {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let is_plain = wants_plain
            || matches!(variable("TERM").as_str(), "" | "dumb")
            || !variable("NO_COLOR").is_empty()
            || !matches!(
                variable("CLAUDE_AX_SCREEN_READER").as_str(),
                "" | "0" | "false"
            )
            || !(io::stdin().is_terminal() && io::stdout().is_terminal());
        let resize = if is_plain { &[][..] } else { &[libc::SIGWINCH] };
        let ((sender, messages), (ringer, bell)) = (mpsc::channel(), UnixStream::pair()?);
        ringer.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        Ok(Self {
            is_plain,
            feed: Feed {
                messages: sender,
                bell: Arc::new(ringer),
            },
            messages,
            bell,
            signals: Signals::catch(&[signals, resize].concat())?,
        })
    }

    pub fn feed(&self) -> Feed {
        self.feed.clone()
    }

    /// Sleeps until there may be a message, or for `time`. Says whether there are keys, if it
    /// `wants_keys`. Call it only when [`Self::next`] has given nothing, or with no time.
    pub(super) fn wait(&self, time: Option<Duration>, wants_keys: bool) -> bool {
        let stdin = io::stdin();
        let mut files = [
            PollFd::new(&self.bell, PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::new(&stdin, PollFlags::IN),
        ];
        let time = time.and_then(|time| Timespec::try_from(time).ok());
        let _ = poll(&mut files[..2 + usize::from(wants_keys)], time.as_ref());
        let [has_rung, has_signal, has_keys] = files.map(|file| !file.revents().is_empty());
        if has_rung {
            let _ = (&self.bell).read(&mut [0; 4096]);
        }
        if let Some(arrival) = has_signal.then(|| self.signals.take()).flatten() {
            self.feed.send(Message::Signal(arrival.signal));
        }
        has_keys
    }

    pub(super) fn next(&self) -> Option<Message> {
        self.messages.try_recv().ok()
    }
}

impl Feed {
    /// A line from the session.
    pub fn line(&self, line: Value) {
        self.send(Message::Line(line));
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.send(Message::Notice(text.into()));
    }

    /// The session is over. The user is shown why.
    pub fn end(&self, why: Option<String>) {
        self.send(Message::End(why));
    }

    pub(super) fn send(&self, message: Message) {
        let _ = self.messages.send(message);
        // If the socket is full, the bell is ringing already.
        let _ = (&*self.bell).write(&[0]);
    }
}
