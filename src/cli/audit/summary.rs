//! `cordon audit summary`.

use std::io::{self, Write};

use cordon_audit::summary::{Summary, markdown, sarif};

use super::select::{FleetFilters, Logs, Scan};
use super::write_json;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For $GITHUB_STEP_SUMMARY, or a merge request
    Markdown,
    /// SARIF 2.1.0, for code scanning
    Sarif,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, ignore_case = true, default_value = "markdown")]
    format: Format,
    /// Print the same facts as one JSON object
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    pub logs: Logs,
    #[command(flatten)]
    pub filters: FleetFilters,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (mut scan, mut summary) = (Scan::new(args.filters), Summary::default());
    for session in args.logs.sessions()? {
        scan.session(&session, |record, _| {
            summary.add(record);
            Ok(())
        })?;
    }
    let (summary, mut out) = (summary.finish(), io::stdout().lock());
    match args.format {
        _ if args.json => write_json(&mut out, &serde_json::to_vec(&summary)?)?,
        Format::Markdown => out.write_all(markdown(&summary).as_bytes())?,
        Format::Sarif => write_json(&mut out, &serde_json::to_vec(&sarif(&summary))?)?,
    }
    scan.finish()
}
