//! Puts one question at a time to the user, on the terminal that the command shares.
//!
//! The order is what makes an answer the user's own:
//!
//! 1. Every sandbox of the session is paused, so that nothing in one can write, read or change the modes.
//! 2. The terminal is taken, and the question is shown.
//! 3. What was typed before the user could have read it is thrown away.
//! 4. After the answer the terminal is given back, and only then do the sandboxes go on.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cordon_gateway::Refusal;
use cordon_prompt::{READING_TIME, Terminal, Typed, choices, parse, particulars, receipt};
use cordon_protocol::approval::{Answer, Question, QuestionUpdate};
use cordon_sandbox::Paused;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, kill_process_group};

use crate::Context;
use crate::approvals::{Approvals, Respondent, user_name};
use crate::commands::lock;
use crate::sandboxes::Sandboxes;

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

/// How a question's time on the terminal ended.
enum Shown {
    Settled,
    /// A sandbox ended meanwhile, or was told to. The question may still wait.
    Disturbed,
}

impl Console {
    /// It keeps the questions of `approvals` until it is started.
    pub fn listening(context: &Context, approvals: &Approvals) -> io::Result<Arc<Self>> {
        let bell = UnixStream::pair()?;
        bell.1.set_nonblocking(true)?;
        let console = Arc::new(Self {
            has_escapes: context.variable("TERM").is_some_and(|name| name != "dumb"),
            waiting: Mutex::default(),
            bell,
            has_stopped: AtomicBool::new(false),
            thread: Mutex::default(),
        });
        approvals.listen(console.clone());
        Ok(console)
    }

    pub fn start(
        self: &Arc<Self>,
        sandboxes: &Arc<Sandboxes>,
        approvals: &Arc<Approvals>,
    ) -> io::Result<()> {
        let (this, approvals) = (Arc::clone(self), Arc::clone(approvals));
        let sandboxes = Arc::clone(sandboxes);
        let serve = move || this.serve(&sandboxes, &approvals);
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

    fn serve(&self, sandboxes: &Sandboxes, approvals: &Approvals) {
        while !self.is_gone() {
            let Some(question) = lock(&self.waiting).front().cloned() else {
                self.await_bell();
                continue;
            };
            let asked = sandboxes.pause().and_then(|standstill| {
                self.ask(&question, &standstill.paused, approvals)
                    .map_err(|error| error.to_string())
            });
            if self.has_escapes {
                Terminal::have_redrawn();
            }
            // Giving up does nothing to a question that has its answer.
            match asked {
                Ok(Shown::Disturbed) => {}
                Ok(Shown::Settled) => approvals.give_up(question.id, Refusal::Withdrawn),
                Err(why) => approvals.give_up(question.id, Refusal::Unaskable(why)),
            }
        }
    }

    fn ask(
        &self,
        question: &Question,
        paused: &[Paused],
        approvals: &Approvals,
    ) -> io::Result<Shown> {
        let Some((first, others)) = paused.split_first() else {
            return Ok(Shown::Settled);
        };
        let file = Terminal::open()?;
        let own = cordon_sys::group::visible_group(0)?.ok_or(io::ErrorKind::NotFound)?;
        let foreground = rustix::termios::tcgetpgrp(&file)?;
        if foreground != own && !first.holds_group(foreground) {
            return Err(io::Error::other("the command runs in the background"));
        }
        thread::sleep(DRAINING_TIME);
        let mut terminal = Terminal::take(file, own, self.has_escapes)?;
        terminal.write(&format!(
            "cordon: the command is paused.{}",
            particulars(question)
        ))?;
        thread::sleep(READING_TIME);
        let (answer, is_interrupt) = loop {
            terminal.listen(&choices(question))?;
            let Some(typed) = self.await_line(question, &mut terminal, paused)? else {
                if self.is_first(question) && !is_readable(first) && others.iter().any(is_readable)
                {
                    return terminal.write("\n").map(|()| Shown::Disturbed);
                }
                let said = terminal.write("\nNo answer came, so it is refused.\n");
                return said.map(|()| Shown::Settled);
            };
            match typed {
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
        if answer != Answer::No && !paused.iter().all(Paused::has_held) {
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
        Ok(Shown::Settled)
    }

    fn is_first(&self, question: &Question) -> bool {
        let first = lock(&self.waiting).front().map(|first| first.id);
        first == Some(question.id) && !self.is_gone()
    }

    /// Nothing if the question is withdrawn first, or a sandbox ends.
    fn await_line(
        &self,
        question: &Question,
        terminal: &mut Terminal,
        paused: &[Paused],
    ) -> io::Result<Option<Typed>> {
        while self.is_first(question) {
            let sources = [terminal.as_fd(), self.bell.0.as_fd()].into_iter();
            let sources = sources.chain(paused.iter().map(AsFd::as_fd));
            let sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            let mut sources: Vec<_> = sources.collect();
            rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
            match sources
                .iter()
                .rposition(|source| !source.revents().is_empty())
            {
                Some(2..) => break,
                Some(1) => self.await_bell(),
                _ => {
                    if let Some(typed) = terminal.read()? {
                        return Ok(Some(typed));
                    }
                }
            }
        }
        Ok(None)
    }
}

fn is_readable(paused: &Paused) -> bool {
    poll(
        &mut [PollFd::new(paused, PollFlags::IN)],
        Some(&Default::default()),
    ) == Ok(1)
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
