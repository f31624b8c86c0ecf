//! The flags for a session that nobody watches: its labels, and what makes it fail.

use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use cordon_audit::{Labels, Log, Severity, Tally, redact};
use cordon_supervisor::labels::LONGEST_VALUE;
use cordon_text::printable;

/// The exit status by which `--fail-on` fails a job. No shell or common tool gives it a meaning.
const FAILED: u8 = 122;
const MOST_LABELS: usize = 16;
const LONGEST_KEY: usize = 64;

#[derive(Clone, Default, clap::Args)]
pub struct JobFlags {
    /// Put a label on each of the session's records
    #[arg(long, help_heading = "Log", value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Exit 122 after a refusal that is no routine probe, or after an event of this severity or higher
    #[arg(long, help_heading = "Log", value_name = "WHAT", ignore_case = true)]
    fail_on: Option<Threshold>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Threshold {
    Refusal,
    Low,
    Medium,
    High,
    Critical,
}

impl JobFlags {
    pub fn labels(&self) -> anyhow::Result<Labels> {
        let labels: Labels = self.label.iter().cloned().collect();
        ensure!(
            labels.len() <= MOST_LABELS,
            "a session has {MOST_LABELS} labels at most"
        );
        Ok(labels)
    }

    /// Whether the exit status depends on what is logged.
    pub fn judges_the_log(&self) -> bool {
        self.fail_on.is_some()
    }

    /// A job's machine may end with it.
    pub fn prepare(&self, log: &Log) {
        if self.judges_the_log() {
            log.flush_at_the_end();
        }
    }

    /// The status to exit with, after a command that gave `status`.
    pub fn judge(&self, tally: &Tally, status: ExitCode) -> ExitCode {
        let least = match self.fail_on {
            None => return status,
            Some(Threshold::Refusal) => None,
            Some(Threshold::Low) => Some(Severity::Low),
            Some(Threshold::Medium) => Some(Severity::Medium),
            Some(Threshold::High) => Some(Severity::High),
            Some(Threshold::Critical) => Some(Severity::Critical),
        };
        let (worst, session) = (tally.worst.name(), printable(&tally.session));
        let why = match least {
            None if tally.refusals > 0 => format!("{} refusal(s)", tally.refusals),
            Some(least) if tally.worst >= least => format!("an event of {worst} severity"),
            _ => return status,
        };
        say!(
            "--fail-on: exit {FAILED} after {why}: see `cordon audit summary --session {session}`"
        );
        ExitCode::from(FAILED)
    }
}

fn label(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write KEY=VALUE")?;
    let (key, value) = (key.trim(), value.trim());
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/".contains(c);
    ensure!(
        (1..=LONGEST_KEY).contains(&key.len()) && key.chars().all(is_plain),
        "a key has 1 to {LONGEST_KEY} letters, digits, or any of . _ - /"
    );
    ensure!(
        value.len() <= LONGEST_VALUE,
        "a value has {LONGEST_VALUE} bytes at most"
    );
    Ok((key.to_owned(), redact(value)))
}
