//! Puts one question at a time to the user, on the terminal that the command shares.
//!
//! The order is what makes an answer the user's own:
//!
//! 1. The sandbox is paused, so that nothing in it can write, read or change the modes.
//! 2. The terminal is taken, and the question is shown.
//! 3. What was typed before the user could have read it is thrown away.
//! 4. After the answer the terminal is given back, and only then does the sandbox go on.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cordon_gateway::Refusal;
use cordon_prompt::{READING_TIME, Terminal, Typed, choices, parse, particulars, receipt};
use cordon_protocol::approval::{Answer, Question, QuestionUpdate};
use cordon_sandbox::{Paused, Sandbox};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, kill_process_group};

use crate::approvals::{Approvals, Respondent, user_name};
use crate::commands::lock;

/// What the command wrote into a pipe may still be on its way to the terminal.
const DRAINING_TIME: Duration = Duration::from_millis(100);

pub struct Console {
    has_escapes: bool,
    /// The first is the one that is shown.
    waiting: Mutex<VecDeque<Question>>,
    /// A byte on the second end tells of any change.
    bell: (UnixStream, UnixStream),
    has_stopped: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Console {
    pub fn new(has_escapes: bool) -> io::Result<Self> {
        let bell = UnixStream::pair()?;
        bell.1.set_nonblocking(true)?;
        Ok(Self {
            has_escapes,
            waiting: Mutex::default(),
            bell,
            has_stopped: AtomicBool::new(false),
            thread: Mutex::default(),
        })
    }

    pub fn start(
        self: &Arc<Self>,
        sandbox: &Arc<Sandbox>,
        approvals: &Arc<Approvals>,
    ) -> io::Result<()> {
        let (this, approvals) = (Arc::clone(self), Arc::clone(approvals));
        let sandbox = Arc::downgrade(sandbox);
        let serve = move || this.serve(&sandbox, &approvals);
        *lock(&self.thread) = Some(thread::Builder::new().name("console".into()).spawn(serve)?);
        Ok(())
    }

    pub fn stop(&self) {
        self.has_stopped.store(true, SeqCst);
        self.ring();
        let _ = lock(&self.thread).take().map(JoinHandle::join);
    }

    fn ring(&self) {
        let _ = (&self.bell.1).write(&[0]);
    }

    fn await_bell(&self) {
        let _ = (&self.bell.0).read(&mut [0; 64]);
    }

    fn serve(&self, sandbox: &Weak<Sandbox>, approvals: &Approvals) {
        while !self.is_gone() {
            let Some(question) = lock(&self.waiting).front().cloned() else {
                self.await_bell();
                continue;
            };
            let paused = sandbox.upgrade().ok_or_else(String::new);
            let asked = paused.and_then(|it| it.pause()).and_then(|paused| {
                self.ask(&question, &paused, approvals)
                    .map_err(|error| error.to_string())
            });
            // This does nothing to a question that has its answer.
            approvals.give_up(
                question.id,
                asked.map_or_else(Refusal::Unaskable, |()| Refusal::Withdrawn),
            );
        }
    }

    fn ask(&self, question: &Question, paused: &Paused, approvals: &Approvals) -> io::Result<()> {
        let file = Terminal::open()?;
        let own = cordon_sys::group::visible_group(0)?.ok_or(io::ErrorKind::NotFound)?;
        let foreground = rustix::termios::tcgetpgrp(&file)?;
        if foreground != own && !paused.holds_group(foreground) {
            return Err(io::Error::other("the command runs in the background"));
        }
        thread::sleep(DRAINING_TIME);
        let terminal = Terminal::take(file, own, self.has_escapes)?;
        terminal.write(&format!(
            "cordon: the command is paused.{}",
            particulars(question)
        ))?;
        thread::sleep(READING_TIME);
        let (answer, is_interrupt) = loop {
            terminal.listen(&choices(question))?;
            if !self.await_line(question, &terminal, paused)? {
                return terminal.write("\nNo answer came, so it is refused.\n");
            }
            match terminal.read()? {
                Typed::Line(line) => match parse(&line).filter(|it| *it <= question.longest) {
                    Some(answer) => break (answer, false),
                    None => continue,
                },
                other => {
                    terminal.write("\n")?;
                    break (Answer::No, matches!(other, Typed::Interrupt));
                }
            }
        };
        if answer != Answer::No && !paused.has_held() {
            return Err(io::Error::other(
                "a process ran while the question was shown",
            ));
        }
        let approver = format!("{} (terminal)", user_name());
        let taken = approvals.answer(question.id, answer, &approver);
        terminal.write(&format!(
            "{}\n",
            receipt(answer, taken.unwrap_or(Answer::No))
        ))?;
        if is_interrupt {
            kill_process_group(terminal.owner(), Signal::INT)?;
        }
        Ok(())
    }

    /// False if the question is withdrawn first.
    fn await_line(
        &self,
        question: &Question,
        terminal: &Terminal,
        paused: &Paused,
    ) -> io::Result<bool> {
        while lock(&self.waiting)
            .front()
            .is_some_and(|first| first.id == question.id)
            && !self.is_gone()
        {
            let mut sources = [
                PollFd::new(terminal, PollFlags::IN),
                PollFd::new(paused, PollFlags::IN),
                PollFd::new(&self.bell.0, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
            match sources.map(|source| !source.revents().is_empty()) {
                [_, true, _] => break,
                [_, _, true] => self.await_bell(),
                _ => return Ok(true),
            }
        }
        Ok(false)
    }
}

impl Respondent for Console {
    fn tell(&self, update: &QuestionUpdate) {
        let mut waiting = lock(&self.waiting);
        match update {
            QuestionUpdate::Asked(question) => waiting.push_back((**question).clone()),
            QuestionUpdate::Settled { id, .. } => waiting.retain(|question| question.id != *id),
        }
        self.ring();
    }

    fn is_gone(&self) -> bool {
        self.has_stopped.load(SeqCst)
    }
}
