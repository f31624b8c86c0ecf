//! `cordon audit export`.

use std::io::{self, BufWriter, Write};

use cordon_audit::export::{Machine, csv, ocsf, otlp, syslog};
use cordon_audit::{Account, Record};

use super::select::{Filters, Logs, Scan};
use super::write_json;

/// Records in one OTLP request.
const BATCH: usize = 100;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// An OCSF event on each line
    Ocsf,
    /// An OTLP logs request on each line, as JSON
    Otlp,
    /// An RFC 5424 message on each line
    Syslog,
    /// A table with a header, safe to open in a spreadsheet
    Csv,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, ignore_case = true)]
    format: Format,
    /// The machine that the logs come from, in place of the one that they name, or of this one
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    #[command(flatten)]
    pub logs: Logs,
    #[command(flatten)]
    pub filters: Filters,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let sessions = args.logs.sessions()?;
    let mut machine = Machine::this(args.logs.paths.is_empty().then(Account::current));
    machine.host = args.host.clone().unwrap_or(machine.host);
    let mut out = BufWriter::new(io::stdout().lock());
    if args.format == Format::Csv {
        out.write_all(csv::header().as_bytes())?;
    }
    let mut scan = Scan::new(args.filters);
    let mut batch = Vec::new();
    let _task = crate::progress::of_printing("exporting the events", &sessions);
    for session in &sessions {
        scan.session(session, |mut record, _| {
            machine.attribute(&mut record);
            record.host.take_if(|_| args.host.is_some());
            batch.push(record);
            if batch.len() == BATCH {
                write(&mut out, args.format, &std::mem::take(&mut batch), &machine)?;
            }
            Ok(())
        })?;
    }
    write(&mut out, args.format, &batch, &machine)?;
    out.flush()?;
    scan.finish()
}

fn write(out: &mut impl Write, format: Format, batch: &[Record], on: &Machine) -> io::Result<()> {
    let mut records = batch.iter();
    match format {
        _ if batch.is_empty() => Ok(()),
        Format::Otlp => write_json(out, otlp::request(batch, on).to_string().as_bytes()),
        Format::Ocsf => {
            records.try_for_each(|r| write_json(out, ocsf::event(r, on).to_string().as_bytes()))
        }
        Format::Syslog => records.try_for_each(|r| writeln!(out, "{}", syslog::message(r, on))),
        Format::Csv => records.try_for_each(|r| out.write_all(csv::row(r, on).as_bytes())),
    }
}
