//! `cordon audit list`.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use cordon_audit::{Borrowed, Kind, Line, Position, Reader, Severity};
use cordon_text::{printable, push_printable};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::groups::{self, Key};
use super::select::{FleetFilters, Logs, Scan};
use super::write_json;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub logs: Logs,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    /// Then wait, and print new events as they are logged
    #[arg(short, long)]
    follow: bool,
    /// Count the events for each user, machine or the like, in place of listing them
    #[arg(
        long,
        value_name = "WHAT",
        conflicts_with = "follow",
        ignore_case = true
    )]
    by: Option<Key>,
    #[command(flatten)]
    pub filters: FleetFilters,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(key) = args.by {
        return groups::print(&args.logs, Scan::new(args.filters), key, args.json);
    }
    let mut list = List {
        out: BufWriter::with_capacity(64 << 10, io::stdout().lock()),
        json: args.json,
        with_seals: args.filters.events.kinds.contains(&Kind::Seal),
        with_owners: !args.logs.are_own(),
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
        let sessions = logs.sessions()?;
        ensure!(
            sessions.iter().all(|session| session.received.is_none()),
            "--follow reads Cordon's own logs, and not a receiver's"
        );
        for file in sessions.into_iter().flat_map(|s| s.files) {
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
    with_owners: bool,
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
        if self.with_owners && record.uid.is_some() {
            let user = record.user.as_deref().map(str::to_owned);
            let user = user.or(record.uid.map(|uid| uid.to_string()));
            push_printable(row, user.unwrap_or_default().as_ref());
            if let Some(host) = record.host.as_deref() {
                row.push('@');
                push_printable(row, host.as_ref());
            }
            row.push_str("  ");
        }
        for (word, width) in [(record.decision_name(), 5), (record.kind.name(), 8)] {
            row.extend([word, &"         "[word.len().min(width)..=width]]);
        }
        push_printable(row, what.trim_start().as_ref());
        if let Some(severity) = record.severity.filter(|it| *it >= Severity::Medium) {
            row.extend(["  [", severity.name()]);
            row.extend(record.finding.into_iter().flat_map(|it| [": ", it.name()]));
            row.push(']');
        }
        row.push('\n');
        self.out.write_all(row.as_bytes())
    }
}
