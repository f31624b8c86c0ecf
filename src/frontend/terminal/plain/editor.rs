//! The line editor. It has a thread of its own, so that a signal can end the session while it waits.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};

use cordon_sys as sys;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor, EditMode};

use crate::terminal::link::{Feed, Message};

const HISTORY: usize = 1000;
const PROMPT: &str = "> ";
const END_BRACKETED_PASTE: &str = "\x1b[?2004l";

/// Dropping it puts the terminal back as it was.
pub struct Editor {
    requests: Sender<String>,
    terminal: Termios,
    /// A line has been asked for, and has not come yet.
    pub is_reading: bool,
}

impl Editor {
    /// Each line comes as a message.
    pub fn start(has_vi_keys: bool, history: Option<PathBuf>, feed: Feed) -> anyhow::Result<Self> {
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
        let (requests, requested) = mpsc::channel::<String>();
        std::thread::spawn(move || {
            // The history is a comfort, and there is none at first.
            let _ = history.as_ref().map(|path| editor.load_history(path));
            for draft in requested {
                let line = match editor.readline_with_initial(PROMPT, (&draft, "")) {
                    Ok(line) => Some(line),
                    Err(ReadlineError::Interrupted) => Some(String::new()),
                    Err(_) => None,
                };
                let _ = history.as_ref().map(|path| editor.append_history(path));
                feed.send(Message::Typed(line));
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

    /// The line starts as `draft`.
    pub fn read(&mut self, draft: String) {
        self.is_reading = self.requests.send(draft).is_ok();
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
