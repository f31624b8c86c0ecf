//! Draws the progress of Cordon's own long work on the terminal.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use cordon_audit::Session;
use cordon_text::progress::{self, Task};

/// Does nothing unless standard error is a terminal that can erase a line.
pub fn enable() {
    if io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb") {
        progress::show_with(draw);
    }
}

fn draw(line: &str) {
    // A job in the background would draw over the prompt.
    if cordon_sys::group::is_in_foreground(io::stderr().as_fd()) {
        let name = if line.is_empty() { "" } else { "cordon: " };
        let _ = io::stderr().write_all(format!("\r{name}{line}\x1b[K").as_bytes());
    }
}

/// For work that reads each of these logs `times` times.
pub fn of_logs(doing: &'static str, sessions: &[Session], times: u64) -> Task {
    let files = sessions.iter().flat_map(|session| &session.files);
    let bytes: u64 = files
        .flat_map(|file| file.metadata())
        .map(|file| file.len())
        .sum();
    progress::begin(doing, bytes * times)
}

/// For work that prints what it reads. On a terminal, or through a pager, that is progress enough.
pub fn of_printing(doing: &'static str, sessions: &[Session]) -> Option<Task> {
    let output = rustix::fs::fstat(io::stdout()).ok()?;
    let is_piped = rustix::fs::FileType::from_raw_mode(output.st_mode).is_fifo();
    (!is_piped && !io::stdout().is_terminal()).then(|| of_logs(doing, sessions, 1))
}
