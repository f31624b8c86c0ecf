//! `cordon audit list`.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_audit::{Borrowed, Kind, Line, Position, Reader};
use cordon_text::{printable, push_printable};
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
        out: BufWriter::with_capacity(64 << 10, io::stdout().lock()),
        json: args.json,
        with_seals: args.filters.kinds.contains(&Kind::Seal),
        session: String::new(),
        buffers: Default::default(),
    };
    let mut scan = Scan::new(args.filters);
    if args.follow {
        return follow(args.logs, &mut scan, &mut list);
    }
    let sessions = args.logs.sessions()?;
    let _task = crate::progress::of_printing("listing the events", &sessions);
    for session in &sessions {
        scan.lines(session, |scan, line, file| list.print(scan, line, file))?;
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
                    list.print(scan, &line, &file)?;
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
    /// A description as it is, and the row that shows it. They are kept for their room.
    buffers: [String; 2],
}

impl<W: Write> List<W> {
    fn print(&mut self, scan: &mut Scan, line: &Line, file: &Path) -> io::Result<()> {
        let Some(record) = scan.chosen::<Borrowed<'_>>(line, file) else {
            return Ok(());
        };
        if record.kind == Kind::Seal && !self.with_seals {
            return Ok(());
        }
        if self.json {
            // As stored, with the fields that this version does not know.
            return write_json(&mut self.out, &line.bytes);
        }
        if *record.session != *self.session {
            writeln!(self.out, "session {}", printable(&*record.session))?;
            self.session = record.session.to_string();
        }
        let [what, row] = &mut self.buffers;
        what.clear();
        record.describe_in(what);
        row.replace_range(.., "  ");
        let seconds = record.time.split_once('.').map(|(seconds, _)| seconds);
        push_printable(row, seconds.unwrap_or(&record.time).as_ref());
        row.push_str(if seconds.is_some() { "Z  " } else { "  " });
        for (word, width) in [(record.decision_name(), 5), (record.kind.name(), 8)] {
            row.extend([word, &"         "[word.len().min(width)..=width]]);
        }
        push_printable(row, what.trim_start().as_ref());
        row.push('\n');
        self.out.write_all(row.as_bytes())
    }
}
