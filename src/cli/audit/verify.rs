//! `cordon audit verify`.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use cordon_audit::{self as audit, Seal, Session, Status, Verification};
use cordon_text::{printable, progress};

use super::select::{FleetFilters, Logs, Scan, store_at};
use super::write_json;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if all is sound, 1 if a log was altered, \
                        2 if one is only incomplete (a crash or a gap)."
)]
pub struct Args {
    #[command(flatten)]
    pub logs: Logs,
    /// The hash that the session's seal must have, from a copy that was kept elsewhere
    #[arg(long, value_name = "HASH")]
    seal: Option<String>,
    /// Print a line of JSON for each session
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub filters: FleetFilters,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut sessions = args.logs.choose(with_the_missing(&args.logs)?)?;
    let mut scan = Scan::new(args.filters);
    if scan.is_filtered() {
        sessions.retain(|session| scan.may_choose(session));
    }
    ensure!(
        args.seal.is_none() || sessions.len() == 1,
        "--seal is for one session: name its file, or use --session"
    );
    let mut out = io::stdout().lock();
    let mut seals = Seals::default();
    let (mut records, mut incomplete, mut altered, mut unread) = (0, 0, 0, 0);
    let task = crate::progress::of_logs("verifying the log", &sessions, 1);
    for session in &sessions {
        let verification = seals.of(session);
        let mut verification = match verification.and_then(|noted| audit::verify(session, noted)) {
            Ok(verification) => verification,
            Err(error) => {
                say!("{:#}", anyhow::Error::from(error));
                unread += 1;
                continue;
            }
        };
        if let Some(wanted) = &args.seal
            && !verification.status.is_altered()
            && !wanted.trim().eq_ignore_ascii_case(&verification.hash)
        {
            verification.status = Status::Rewritten;
            verification.message = "the log does not end in the given seal".to_owned();
        }
        records += verification.records;
        match verification.status {
            status if status.is_altered() => altered += 1,
            status if !status.is_sound() => incomplete += 1,
            _ => {}
        }
        if args.json || verification.status != Status::Intact {
            progress::erase();
        }
        if args.json {
            write_json(&mut out, &serde_json::to_vec(&verification)?)?;
        } else if verification.status != Status::Intact {
            writeln!(out, "{}", printable(describe(&verification)))?;
        }
    }
    drop(task);
    if !args.json {
        let sound = sessions.len() - incomplete - altered - unread;
        writeln!(
            out,
            "{sound} session(s) sound, {incomplete} incomplete, {altered} altered; \
             {records} record(s) verified"
        )?;
    }
    ensure!(altered > 0 || unread == 0, "not every log could be read");
    Ok(match (altered, incomplete) {
        (0, 0) => ExitCode::SUCCESS,
        (0, _) => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    })
}

/// The sessions that have files, and those that were sealed and have none.
pub(super) fn with_the_missing(logs: &Logs) -> anyhow::Result<Vec<Session>> {
    // In this order, a session that begins and ends meanwhile is not taken for missing.
    let mut sealed = Vec::new();
    for store in logs.stores()? {
        for day in store.sealed_days()? {
            sealed.extend(store.seals(&day)?.into_keys());
        }
    }
    let mut sessions = logs.all()?;
    let present: HashSet<_> = sessions.iter().map(|session| &session.name).collect();
    sealed.retain(|name| !present.contains(name));
    sessions.extend(sealed.into_iter().map(|name| Session {
        name,
        ..Session::default()
    }));
    sessions.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(sessions)
}

/// The list of seals for the folder and day of the last session that was asked about.
#[derive(Default)]
pub(super) struct Seals {
    of: (PathBuf, String),
    list: BTreeMap<String, Seal>,
}

impl Seals {
    pub fn of(&mut self, session: &Session) -> Result<Option<&Seal>, audit::Error> {
        let (Some(file), Some(day)) = (session.files.first(), session.day()) else {
            return Ok(None);
        };
        let place = (file.with_file_name("."), day.to_owned());
        if place != self.of {
            let list = store_at(&place.0).map(|store| store.seals(day));
            self.list = list.transpose()?.unwrap_or_default();
            self.of = place;
        }
        Ok(self.list.get(&session.name))
    }
}

fn describe(verification: &Verification) -> String {
    let place = match (&verification.file, verification.line) {
        (Some(file), Some(line)) => format!("{file}:{line}"),
        (Some(file), None) => file.clone(),
        (None, _) => format!("session {}", verification.session),
    };
    let grade = match verification.status {
        status if status.is_altered() => "altered",
        Status::Running => "running",
        _ => "incomplete",
    };
    format!("{place}: {grade}: {}", verification.message)
}
