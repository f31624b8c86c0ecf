//! Asking the user, and printing data.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context as _, bail};

pub fn can_ask() -> bool {
    io::stdin().is_terminal()
}

/// Stops unless the person at the terminal says yes.
pub fn confirm(question: &str) -> anyhow::Result<()> {
    write!(io::stderr(), "cordon: {question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!("nothing was changed");
    }
    Ok(())
}

/// Prints data. A reader that has seen enough, as `head` does, is no failure.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
