//! Borrows the terminal from a paused command for one question, whatever state it was left in.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::process::Pid;
use rustix::termios::{
    self, Action, InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector,
    SpecialCodeIndex, Termios,
};

const CTRL_C: u8 = 3;
/// Ends any unfinished sequence, and undoes what could hide text or change its letters: another
/// character set, colours, a lack of wrapping, and output that is held back.
const PLAIN_TEXT: &str = "\x18\x1b\\\x0f\x1b(B\x1b[0m\x1b[?7h\x1b[?2026l\r\n\x1b[J";

/// Dropping it gives the terminal back as it was, with nothing left to read.
pub struct Terminal {
    file: File,
    modes: Termios,
    foreground: Pid,
}

pub enum Typed {
    Line(String),
    Interrupt,
    End,
}

impl Terminal {
    /// The process's controlling terminal, wherever its input and output lead.
    pub fn open() -> io::Result<File> {
        File::options().read(true).write(true).open("/dev/tty")
    }

    /// Puts `group` in the foreground. The caller must have `SIGTTOU` blocked. Nothing that is
    /// typed shows, or counts, until [`Self::listen`].
    pub fn take(file: File, group: Pid, has_escapes: bool) -> io::Result<Self> {
        let terminal = Self {
            modes: termios::tcgetattr(&file)?,
            foreground: termios::tcgetpgrp(&file)?,
            file,
        };
        termios::tcsetpgrp(&terminal.file, group)?;
        terminal.set_modes(LocalModes::ICANON)?;
        termios::tcflow(&terminal.file, Action::OOn)?;
        terminal.write(if has_escapes { PLAIN_TEXT } else { "\n" })?;
        Ok(terminal)
    }

    /// The process group that had the terminal.
    pub fn owner(&self) -> Pid {
        self.foreground
    }

    pub fn write(&self, text: &str) -> io::Result<()> {
        (&self.file).write_all(text.as_bytes())
    }

    /// Forgets what was typed so far, and shows `prompt`.
    pub fn listen(&self, prompt: &str) -> io::Result<()> {
        self.set_modes(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ECHOE)?;
        termios::tcflush(&self.file, QueueSelector::IFlush)?;
        self.write(prompt)
    }

    pub fn read(&self) -> io::Result<Typed> {
        let mut bytes = [0; 4096];
        let count = (&self.file).read(&mut bytes)?;
        Ok(match &bytes[..count] {
            [line @ .., b'\n'] => Typed::Line(String::from_utf8_lossy(line).into_owned()),
            [.., CTRL_C] => Typed::Interrupt,
            _ => Typed::End,
        })
    }

    /// No key sends a signal, since Cordon must be there to put the modes back.
    fn set_modes(&self, local: LocalModes) -> io::Result<()> {
        let mut modes = self.modes.clone();
        modes.input_modes = InputModes::ICRNL;
        modes.output_modes = OutputModes::OPOST | OutputModes::ONLCR;
        modes.local_modes = local;
        for (key, byte) in [
            (SpecialCodeIndex::VEOL, CTRL_C),
            (SpecialCodeIndex::VEOF, 4),
            (SpecialCodeIndex::VERASE, 0x7f),
            (SpecialCodeIndex::VKILL, 0x15),
        ] {
            modes.special_codes[key] = byte;
        }
        Ok(termios::tcsetattr(
            &self.file,
            OptionalActions::Now,
            &modes,
        )?)
    }
}

/// Readable when a line has been typed.
impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = termios::tcflush(&self.file, QueueSelector::IFlush);
        let _ = termios::tcsetattr(&self.file, OptionalActions::Now, &self.modes);
        let _ = termios::tcsetpgrp(&self.file, self.foreground);
    }
}
