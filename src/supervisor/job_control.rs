//! The supervisor as the user's shell sees it: a job that must behave as the command would.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use cordon_protocol::broker::{Exit, FORWARDED};
use cordon_sys::group::{own_session, visible_group};
use cordon_sys::signal::{self, Signals};
use rustix::io::{Errno, Result};
use rustix::process::{getpid, test_kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

pub struct JobControl {
    signals: Signals,
    /// The signal with which someone last asked the job to stop, until it has.
    asked_to_stop: Option<i32>,
    /// The user typed Ctrl-C.
    interrupted: bool,
}

impl JobControl {
    /// From here on signals are the command's. Call it before any thread starts.
    pub fn begin() -> Result<Self> {
        Ok(Self {
            signals: Signals::catch(&FORWARDED)?,
            asked_to_stop: None,
            interrupted: false,
        })
    }

    /// The next signal to pass on.
    pub fn next_signal(&mut self) -> Option<i32> {
        let arrival = self.signals.take()?;
        match arrival.signal {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => {
                self.asked_to_stop = Some(arrival.signal)
            }
            libc::SIGCONT => self.asked_to_stop = None,
            libc::SIGINT => self.interrupted |= arrival.from_kernel,
            _ => {}
        }
        Some(arrival.signal)
    }

    /// Lets the other ends of a pipeline see the command close its input or output.
    pub fn release_stdio(&self) -> std::io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        Ok(rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null))?)
    }

    /// The command was stopped by `signal`. Stops as well, so that the shell takes over, and
    /// returns when the job is continued.
    pub fn stop_too(&mut self, signal: i32) {
        match self.asked_to_stop.take() {
            Some(asked) => signal::suffer(asked),
            // An editor that reads Ctrl-Z itself stops its whole group, but could reach only the
            // part inside the sandbox.
            None if signal == libc::SIGTSTP && terminal().is_some() => {
                let _ = signal::send(0, signal);
                signal::suffer(signal);
            }
            // A shell's `suspend`. The kernel drops this signal if no shell could continue us.
            None if signal == libc::SIGSTOP && terminal().is_some() => {
                signal::suffer(libc::SIGTSTP)
            }
            // Some process has paused another, and nobody would know to continue this one.
            None => {}
        }
    }

    /// Takes the terminal back if a shell in the sandbox had it last.
    pub fn reclaim_terminal(&self) {
        if let Some(terminal) = terminal()
            && let Ok(group) = tcgetpgrp(&terminal)
            && test_kill_process_group(group) == Err(Errno::SRCH)
            && let Ok(Some(own)) = visible_group(0)
        {
            let _ = tcsetpgrp(&terminal, own);
        }
    }

    /// If the command died of Ctrl-C, dies of it too: only then does a shell abandon its loop or
    /// script. The status there is 130 either way.
    pub fn pass_on_interrupt(&mut self, exit: Exit) {
        while self.next_signal().is_some() {}
        let has_a_shell = own_session() != getpid().as_raw_pid();
        if self.interrupted && exit == Exit::Signal(libc::SIGINT) && has_a_shell {
            signal::suffer(libc::SIGINT);
        }
    }
}

/// Readable when a signal waits.
impl AsFd for JobControl {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

fn terminal() -> Option<File> {
    File::open("/dev/tty").ok()
}
