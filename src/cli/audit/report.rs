//! `cordon audit report`.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use cordon_audit::received::{self, Holding};
use cordon_audit::report::{Digest, Sheet, page};
use cordon_audit::{self as audit, Session};
use cordon_text::printable;

use super::select::{FleetFilters, Logs, Scan};
use super::verify::{Seals, with_the_missing};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the page, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    pub logs: Logs,
    #[command(flatten)]
    pub filters: FleetFilters,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let sessions = args.logs.choose(with_the_missing(&args.logs)?)?;
    let name = printable(&args.output);
    ensure!(
        !is_log(&args.output, &sessions),
        "{name} is a log: choose another name for the page"
    );
    let mut scan = Scan::new(args.filters);
    let (mut digest, mut seals) = (Digest::default(), Seals::default());
    let task = crate::progress::of_logs("writing the report", &sessions, 2);
    // Newest first, since the page has room for only so many rows.
    for session in sessions.iter().rev() {
        let mut sheet = Sheet::new(&session.name);
        scan.session(session, |record, _| {
            digest.add(&mut sheet, record);
            Ok(())
        })?;
        let verification = seals.of(session);
        let verification = verification.and_then(|noted| audit::verify(session, noted));
        digest.file(sheet, verification.ok());
    }
    drop(task);
    let page = page(&digest, scan.is_filtered());
    if args.output == Path::new("-") {
        io::stdout().write_all(page.as_bytes())?;
    } else {
        // It tells as much as the log does.
        let mut options = std::fs::File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let file = options.open(&args.output);
        file.and_then(|mut file| file.write_all(page.as_bytes()))
            .with_context(|| format!("cannot write {name}"))?;
    }
    scan.finish()
}

/// As with `-o *.jsonl`, where the shell's first match would be lost.
fn is_log(path: &Path, sessions: &[Session]) -> bool {
    let real = path.canonicalize().ok();
    let mut files = sessions.iter().flat_map(|session| &session.files);
    path.extension().is_some_and(|end| end == "jsonl")
        || path.is_file() && received::holding(path) == Holding::Received
        || real.is_some() && files.any(|file| file.canonicalize().ok() == real)
}
