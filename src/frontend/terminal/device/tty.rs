//! The terminal's modes, which are put back after any exit.

use std::io::{self, Write};

use cordon_protocol::frontend::RESTORE_TERMINAL;
use rustix::termios::{OptionalActions, OutputModes, Termios, tcgetattr, tcgetwinsize, tcsetattr};

/// Asks for bracketed paste, and for keys such as Shift-Enter in kitty's way and in xterm's.
const SET_UP: &str = "\x1b[?2004h\x1b[>1u\x1b[>4;1m";
const SMALLEST: (usize, usize) = (16, 4);

/// Dropping it restores the terminal.
pub struct Tty {
    saved: Termios,
}

/// A terminal that has gone is noticed by its input.
pub fn write(text: &str) {
    let mut out = io::stdout().lock();
    let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
}

/// Columns and rows.
pub fn size() -> (usize, usize) {
    match tcgetwinsize(io::stdout()).map(|size| (size.ws_col.into(), size.ws_row.into())) {
        Ok((columns @ 1.., rows @ 1..)) => (SMALLEST.0.max(columns), SMALLEST.1.max(rows)),
        _ => (80, 24),
    }
}

fn restore(saved: &Termios) {
    write(RESTORE_TERMINAL);
    let _ = tcsetattr(io::stdin(), OptionalActions::Now, saved);
}

impl Tty {
    pub fn take() -> io::Result<Self> {
        let tty = Self {
            saved: tcgetattr(io::stdin())?,
        };
        // A panic aborts, so nothing is dropped.
        let (saved, report) = (tty.saved.clone(), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            restore(&saved);
            report(panic);
        }));
        tty.enter()?;
        Ok(tty)
    }

    fn enter(&self) -> io::Result<()> {
        let mut raw = self.saved.clone();
        raw.make_raw();
        // What another process writes meanwhile should still be legible.
        raw.output_modes |= OutputModes::OPOST;
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        write(SET_UP);
        Ok(())
    }

    /// Gives the terminal back, as it was, for the time of `work`.
    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        restore(&self.saved);
        let result = work();
        let _ = self.enter();
        result
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        restore(&self.saved);
    }
}
