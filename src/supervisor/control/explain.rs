//! Tells a model what its command was refused, so that it does not try again.

use std::fmt::Write;

use cordon_audit::{Kind, Record};
use cordon_protocol::control::Refusal;
use cordon_text::printable;

use crate::Context;
use crate::noise::Noise;

const MOST_LINES: usize = 8;

pub const FINAL: &str = "This is the sandbox's policy, so another try or another tool will fail too. \
                         If the task needs it, tell the user.";

/// Whole lines, or nothing.
pub fn refusals(context: &Context, command: &str, records: &[Record], failed: bool) -> String {
    let noise = Noise::new(context, &[command.into()]);
    let worth_telling = |r: &&Record| {
        !noise.is_ignored(r) && !noise.is_harmless(r) && (failed || !noise.is_routine(r))
    };
    let mut lines = Vec::new();
    for line in records.iter().filter(worth_telling).map(sentence) {
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    let mut text = String::new();
    for line in lines.iter().take(MOST_LINES) {
        let _ = writeln!(text, "cordon: {line}");
    }
    if lines.len() > MOST_LINES {
        let _ = writeln!(text, "cordon: and {} more", lines.len() - MOST_LINES);
    }
    if !lines.is_empty() {
        let _ = writeln!(text, "cordon: {FINAL}");
    }
    text
}

fn sentence(record: &Record) -> String {
    let what = match record.kind {
        Kind::FsRead => "refused to read",
        Kind::FsWrite => "refused to write",
        Kind::Network => "refused to connect to",
        Kind::Scrub if record.operation.as_deref() == Some("hold") => "held for the user's review",
        Kind::Scrub => "took away",
        _ => "stopped",
    };
    let target = record.target().unwrap_or_else(|| "the command".to_owned());
    let mut text = format!("{what} {target}");
    text.extend(record.detail.as_ref().map(|detail| format!(" ({detail})")));
    let _ = write!(text, ", by {} ({})", record.rule, record.source);
    text.extend(
        record
            .remedy
            .as_ref()
            .map(|remedy| format!(". For the user: {remedy}")),
    );
    printable(text)
}

pub fn brief(record: &Record) -> Refusal {
    Refusal {
        kind: record.kind.name().to_owned(),
        target: record.target(),
        rule: record.rule.clone(),
        source: record.source.clone(),
        count: record.count,
    }
}
