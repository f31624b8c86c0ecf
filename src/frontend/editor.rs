//! The line editor. It has a thread of its own, so that a signal can end the session while it waits.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};

use cordon_sys as sys;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor, EditMode};

use crate::session::Event;

const HISTORY: usize = 1000;
const PROMPT: &str = "> ";
const END_BRACKETED_PASTE: &str = "\x1b[?2004l";

/// Dropping it puts the terminal back as it was.
pub struct Editor {
    requests: Sender<()>,
    terminal: Termios,
    /// A line has been asked for, and has not come yet.
    pub is_reading: bool,
}

impl Editor {
    /// Each line comes as an event.
    pub fn start(
        has_vi_keys: bool,
        history: PathBuf,
        events: Sender<Event>,
    ) -> anyhow::Result<Self> {
        let mode = if has_vi_keys {
            EditMode::Vi
        } else {
            EditMode::Emacs
        };
        let config = Config::builder()
            .edit_mode(mode)
            .max_history_size(HISTORY)?
            .auto_add_history(true);
        let mut editor = DefaultEditor::with_config(config.history_ignore_space(true).build())?;
        let (requests, requested) = mpsc::channel();
        std::thread::spawn(move || {
            // The history is a comfort, and there is none at first.
            let _ = editor.load_history(&history);
            for () in requested {
                let line = match editor.readline(PROMPT) {
                    Ok(line) => Some(line),
                    Err(ReadlineError::Interrupted) => Some(String::new()),
                    Err(_) => None,
                };
                let _ = editor.append_history(&history);
                let _ = events.send(Event::Input(line));
            }
        });
        // The editor's handler must interrupt the editor's read, and no other thread's.
        sys::signal::block(&[libc::SIGWINCH]);
        Ok(Self {
            requests,
            terminal: tcgetattr(io::stdin())?,
            is_reading: false,
        })
    }

    pub fn read(&mut self) {
        self.is_reading = self.requests.send(()).is_ok();
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        if self.is_reading {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.terminal);
            let _ = writeln!(io::stdout(), "{END_BRACKETED_PASTE}");
        }
    }
}
