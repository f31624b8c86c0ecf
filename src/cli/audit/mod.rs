//! `cordon audit`: reads, ships and collects the event log.

mod collect;
mod export;
mod filters;
mod follow;
mod forward;
mod groups;
mod list;
mod report;
pub mod select;
mod summary;
mod unconfined;
mod verify;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use cordon_text::ascii_json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the events of every session, oldest first
    List(list::Args),
    /// Check that no record was edited, removed, reordered or cut off
    Verify(verify::Args),
    /// Print the records as OCSF, OTLP, syslog or CSV
    Export(export::Args),
    /// Write one HTML page about the sessions, for a reviewer
    Report(report::Args),
    /// Print what a job did, as Markdown for its page or as SARIF
    Summary(summary::Args),
    /// Send what waits in the spool to the receivers that the managed layer names
    Forward(forward::Args),
    /// As root, keep every user's sessions where the user cannot change them
    Collect(collect::Args),
}

impl Command {
    /// Whether `--user` chooses its events.
    pub fn reads(&self) -> bool {
        !matches!(self, Self::Forward(_) | Self::Collect(_))
    }

    fn selection(&mut self) -> Option<(&mut select::Logs, &mut select::Filters)> {
        Some(match self {
            Self::List(args) => (&mut args.logs, &mut args.filters.events),
            Self::Verify(args) => (&mut args.logs, &mut args.filters.events),
            Self::Export(args) => (&mut args.logs, &mut args.filters),
            Self::Report(args) => (&mut args.logs, &mut args.filters.events),
            Self::Summary(args) => (&mut args.logs, &mut args.filters.events),
            Self::Forward(_) | Self::Collect(_) => return None,
        })
    }
}

/// `users` is the value of `--user`, where that is a filter.
pub fn run(mut command: Command, users: Option<String>) -> anyhow::Result<ExitCode> {
    if let Some((logs, filters)) = command.selection() {
        logs.with_collected = rustix::process::geteuid().is_root();
        let users = users.iter().flat_map(|names| names.split(','));
        filters.users = users.map(|name| name.trim().to_owned()).collect();
    }
    let result = match command {
        Command::List(args) => list::run(args),
        Command::Export(args) => export::run(args),
        Command::Report(args) => report::run(args),
        Command::Summary(args) => summary::run(args),
        Command::Forward(args) => forward::run(args),
        Command::Collect(args) => collect::run(args),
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

/// Prints a line of JSON that is safe on a terminal.
pub fn write_json(out: &mut impl Write, json: &[u8]) -> io::Result<()> {
    writeln!(out, "{}", ascii_json(&String::from_utf8_lossy(json)))
}
