//! Borrows the terminal from a paused command for one question, whatever state it was left in.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::Pid;
use rustix::termios::{
    self, Action, InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector,
    SpecialCodeIndex, Termios,
};

use crate::line::{Line, Typed};

/// Ends any unfinished sequence, and undoes what could hide text or change its letters: another
/// character set, colours, a lack of wrapping, and output that is held back.
const PLAIN_TEXT: &str = "\x18\x1b\\\x0f\x1b(B\x1b[0m\x1b[?7h\x1b[?2026l\r\n\x1b[J";

/// For a program that draws the whole screen: frees all lines to scroll, and goes to the last. Keys
/// are sent as plain bytes until [`KEYS_AS_BEFORE`].
const BELOW_THE_SCREEN: &str = "\x18\x1b\\\x1b[r\x1b[999;1H\x1b[>0u";
const KEYS_AS_BEFORE: &str = "\x1b[<u";
/// How long a program gets to notice a change of size.
const RESIZING_TIME: Duration = Duration::from_millis(150);

/// Dropping it gives the terminal back as it was, with nothing left to read.
pub struct Terminal {
    file: File,
    modes: Termios,
    foreground: Pid,
    is_drawn_on: bool,
    line: Line,
}

impl Terminal {
    /// The process's controlling terminal, wherever its input and output lead.
    pub fn open() -> io::Result<File> {
        File::options().read(true).write(true).open("/dev/tty")
    }

    /// Puts `group` in the foreground. The caller must have `SIGTTOU` blocked. Nothing that is
    /// typed shows, or counts, until [`Self::listen`].
    pub fn take(file: File, group: Pid, has_escapes: bool) -> io::Result<Self> {
        let modes = termios::tcgetattr(&file)?;
        let terminal = Self {
            is_drawn_on: has_escapes && is_raw(&modes),
            line: Line::default(),
            modes,
            foreground: termios::tcgetpgrp(&file)?,
            file,
        };
        termios::tcsetpgrp(&terminal.file, group)?;
        terminal.set_modes()?;
        termios::tcflow(&terminal.file, Action::OOn)?;
        if terminal.is_drawn_on {
            terminal.write(BELOW_THE_SCREEN)?;
        }
        terminal.write(if has_escapes { PLAIN_TEXT } else { "\n" })?;
        Ok(terminal)
    }

    /// A program that draws the screen does not know that a question has scrolled it. A change of
    /// size is the one request to draw again that they all follow. Call it once the program runs.
    pub fn have_redrawn() -> Option<()> {
        let file = Self::open().ok()?;
        termios::tcgetattr(&file).ok().filter(is_raw)?;
        let size = termios::tcgetwinsize(&file).ok()?;
        let ws_col = size.ws_col.checked_sub(1)?;
        termios::tcsetwinsize(&file, termios::Winsize { ws_col, ..size }).ok()?;
        std::thread::sleep(RESIZING_TIME);
        // The user may have resized it meanwhile.
        termios::tcgetwinsize(&file)
            .ok()
            .filter(|now| (now.ws_col, now.ws_row) == (ws_col, size.ws_row))?;
        termios::tcsetwinsize(&file, size).ok()
    }

    /// The process group that had the terminal.
    pub fn owner(&self) -> Pid {
        self.foreground
    }

    pub fn write(&self, text: &str) -> io::Result<()> {
        (&self.file).write_all(text.as_bytes())
    }

    /// Forgets what was typed so far, and shows `prompt`.
    pub fn listen(&mut self, prompt: &str) -> io::Result<()> {
        self.line = Line::default();
        termios::tcflush(&self.file, QueueSelector::IFlush)?;
        self.write(prompt)
    }

    /// Takes the keys that wait. Gives nothing until they end the line.
    pub fn read(&mut self) -> io::Result<Option<Typed>> {
        let (mut bytes, mut echo) = ([0; 4096], String::new());
        let typed = match (&self.file).read(&mut bytes)? {
            0 => Some(Typed::End),
            count => (bytes[..count].iter()).find_map(|&byte| self.line.take(byte, &mut echo)),
        };
        self.write(&echo).map(|()| typed)
    }

    /// No key sends a signal, since Cordon must be there to put the modes back.
    fn set_modes(&self) -> io::Result<()> {
        let mut modes = self.modes.clone();
        modes.input_modes = InputModes::empty();
        modes.output_modes = OutputModes::OPOST | OutputModes::ONLCR;
        modes.local_modes = LocalModes::empty();
        modes.special_codes[SpecialCodeIndex::VMIN] = 1;
        modes.special_codes[SpecialCodeIndex::VTIME] = 0;
        Ok(termios::tcsetattr(
            &self.file,
            OptionalActions::Now,
            &modes,
        )?)
    }
}

fn is_raw(modes: &Termios) -> bool {
    !modes.local_modes.contains(LocalModes::ICANON)
}

/// Readable when a key has been pressed.
impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.is_drawn_on {
            let _ = self.write(KEYS_AS_BEFORE);
        }
        let _ = termios::tcflush(&self.file, QueueSelector::IFlush);
        let _ = termios::tcsetattr(&self.file, OptionalActions::Now, &self.modes);
        let _ = termios::tcsetpgrp(&self.file, self.foreground);
    }
}
