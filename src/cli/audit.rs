//! `cordon audit`: reads the event log.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use crate::audit::{self, BadLine, Reader, Record};
use crate::supervisor::context;
use crate::text::printable;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the events of every session, oldest first
    List {
        /// Print each event as a line of JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let Command::List { json } = command;
    let mut list = List {
        out: BufWriter::new(io::stdout().lock()),
        json,
        complete: true,
    };
    let files = audit::session_files(&context::state_dir()?)?;
    let printed = files.iter().try_for_each(|file| list.session(file));
    match printed.and_then(|()| list.out.flush()) {
        // The reader has seen enough, as with `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        other => other?,
    }
    anyhow::ensure!(list.complete, "the list lacks what could not be read");
    Ok(ExitCode::SUCCESS)
}

struct List<W> {
    out: W,
    json: bool,
    complete: bool,
}

impl<W: Write> List<W> {
    /// Prints all that can be read of one log. Only a failure to print is an error.
    fn session(&mut self, file: &Path) -> io::Result<()> {
        let lines = match Reader::open(file) {
            Ok(lines) => lines,
            Err(error) => return self.unreadable(error),
        };
        let mut wants_heading = !self.json;
        for line in lines {
            let line = match line {
                Ok(line) => line,
                Err(error) => return self.unreadable(error),
            };
            match line.record() {
                Ok(_) if self.json => write_json(&mut self.out, &line.bytes)?,
                Ok(record) => {
                    if std::mem::take(&mut wants_heading) {
                        writeln!(self.out, "session {}", printable(&record.session))?;
                    }
                    writeln!(self.out, "  {}", printable(describe(&record)))?;
                }
                Err(problem) => {
                    // A session that is running, or was killed, may end in half a line.
                    self.complete &= matches!(problem, BadLine::Torn);
                    self.warn(&format!("{}:{}: {problem}", file.display(), line.number))?;
                }
            }
        }
        Ok(())
    }

    fn unreadable(&mut self, error: audit::Error) -> io::Result<()> {
        self.complete = false;
        self.warn(&format!("{:#}", anyhow::Error::from(error)))
    }

    fn warn(&mut self, message: &str) -> io::Result<()> {
        self.out.flush()?;
        writeln!(io::stderr(), "cordon: {}", printable(message))
    }
}

/// Prints a record as stored, with the fields that this version does not know. JSON lets some
/// characters that a terminal acts on stand bare, so all but plain ASCII is escaped.
fn write_json(out: &mut impl Write, record: &[u8]) -> io::Result<()> {
    let mut rest = &*String::from_utf8_lossy(record);
    while let Some((at, c)) = rest.char_indices().find(|(_, c)| *c > '~') {
        out.write_all(&rest.as_bytes()[..at])?;
        for unit in c.encode_utf16(&mut [0; 2]) {
            write!(out, "\\u{unit:04x}")?;
        }
        rest = &rest[at + c.len_utf8()..];
    }
    writeln!(out, "{rest}")
}

fn describe(record: &Record) -> String {
    let time = record.time.split_once('.');
    let time = time.map_or(record.time.clone(), |(seconds, _)| format!("{seconds}Z"));
    let (decision, kind) = (word(record.decision), word(record.kind));
    let mut line = format!("{time}  {decision:<5} {kind:<8}");
    let actor = record.process.as_ref().map(|process| match record.pid {
        Some(pid) => format!("by {process}[{pid}]"),
        None => format!("by {process}"),
    });
    let parts = [
        record.operation.clone(),
        record.target().or(record.command.clone()),
        actor,
        (record.count > 1).then(|| format!("{} times", record.count)),
        record.detail.as_ref().map(|detail| format!("({detail})")),
    ];
    for part in parts.into_iter().flatten() {
        line = line + " " + &part;
    }
    format!("{line}  {} ({})", record.rule, record.source)
}

/// A type or a decision, as the log spells it.
fn word(value: impl Serialize) -> String {
    let spelt = serde_json::to_value(value).unwrap_or_default();
    spelt.as_str().unwrap_or_default().to_owned()
}
