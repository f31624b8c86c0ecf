//! `cordon audit`: reads the event log.

mod list;
pub mod select;
mod verify;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the events of every session, oldest first
    List(list::Args),
    /// Check that no record was edited, removed, reordered or cut off
    Verify(verify::Args),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let result = match command {
        Command::List(args) => list::run(args),
        Command::Verify(args) => return verify::run(args),
    };
    match result {
        // The reader has seen enough, as with `| head`.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => Ok(ExitCode::SUCCESS),
        other => other.map(|()| ExitCode::SUCCESS),
    }
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == ErrorKind::BrokenPipe
}

/// Prints a line of JSON. JSON lets some characters that a terminal acts on stand bare, so all but
/// plain ASCII is escaped.
pub fn write_json(out: &mut impl Write, json: &[u8]) -> io::Result<()> {
    let mut rest = &*String::from_utf8_lossy(json);
    while let Some((at, c)) = rest.char_indices().find(|(_, c)| !(' '..='~').contains(c)) {
        out.write_all(&rest.as_bytes()[..at])?;
        // Below a space, it can only be white space between values.
        for unit in c.encode_utf16(&mut [0; 2]).iter().filter(|_| c > '~') {
            write!(out, "\\u{unit:04x}")?;
        }
        rest = &rest[at + c.len_utf8()..];
    }
    writeln!(out, "{rest}")
}
