//! `cordon audit list`.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use cordon_audit::{Kind, Line, Position, Reader, Record};
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::select::{Filters, Logs, Scan};
use super::write_json;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    /// Then wait, and print new events as they are logged
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut list = List {
        out: BufWriter::new(io::stdout().lock()),
        json: args.json,
        with_seals: args.filters.kinds.contains(&Kind::Seal),
        session: String::new(),
    };
    let mut scan = Scan::new(args.filters);
    if args.follow {
        return follow(args.logs, &mut scan, &mut list);
    }
    for session in args.logs.sessions()? {
        scan.session(&session, |record, line| list.print(record, line))?;
    }
    list.out.flush()?;
    scan.finish()
}

/// Remembers a position for each file, and nothing for an event.
fn follow(mut logs: Logs, scan: &mut Scan, list: &mut List<impl Write>) -> anyhow::Result<()> {
    if let Some(last) = logs.session.iter().position(|name| name == "last") {
        logs.session[last] = logs.sessions()?.pop().map(|s| s.name).unwrap_or_default();
    }
    let mut positions: HashMap<PathBuf, Position> = HashMap::new();
    loop {
        let mut earlier = std::mem::take(&mut positions);
        for file in logs.sessions()?.into_iter().flat_map(|s| s.files) {
            let mut position = earlier.remove(&file).unwrap_or_default();
            if file.metadata().is_ok_and(|now| now.len() > position.bytes) {
                let mut lines = Reader::resume(&file, position)?;
                while let Some(line) = lines.next().transpose()?.filter(|line| line.ended) {
                    position = lines.position();
                    if let Some(record) = scan.chosen(&line, &file) {
                        list.print(record, &line)?;
                    }
                }
            }
            positions.insert(file, position);
        }
        list.out.flush()?;
        // The wait ends early, with an event, only if the output's reader has gone.
        let (stdout, pause) = (io::stdout(), Timespec::try_from(FOLLOW_INTERVAL)?);
        if poll(
            &mut [PollFd::new(&stdout, PollFlags::empty())],
            Some(&pause),
        ) == Ok(1)
        {
            return Ok(());
        }
    }
}

struct List<W> {
    out: W,
    json: bool,
    with_seals: bool,
    /// The session of the last heading.
    session: String,
}

impl<W: Write> List<W> {
    fn print(&mut self, record: Record, line: &Line) -> io::Result<()> {
        if record.kind == Kind::Seal && !self.with_seals {
            return Ok(());
        }
        if self.json {
            // As stored, with the fields that this version does not know.
            return write_json(&mut self.out, &line.bytes);
        }
        if record.session != self.session {
            writeln!(self.out, "session {}", printable(&record.session))?;
            self.session.clone_from(&record.session);
        }
        let time = record.time.split_once('.');
        let time = time.map_or(record.time.clone(), |(seconds, _)| format!("{seconds}Z"));
        let (time, what) = (printable(time), record.describe());
        let (decision, kind) = (record.decision_name(), record.kind.name());
        writeln!(self.out, "  {time}  {decision:<5} {kind:<8} {what}")
    }
}
