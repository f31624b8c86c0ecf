//! GitHub's and GitLab's Markdown. Text from the log stands only in code spans.

use std::fmt::{self, Write};

use cordon_text::printable;

use super::Summary;
use crate::describe::size;

/// With these two, the page stays far below the 1 MiB that GitHub takes.
const ROWS: usize = 50;
const LONGEST: usize = 200;

pub fn markdown(summary: &Summary) -> String {
    let mut out = String::new();
    write(&mut out, summary).expect("a string takes any text");
    out
}

fn write(out: &mut String, summary: &Summary) -> fmt::Result {
    let Summary {
        sessions, changes, ..
    } = summary;
    match (sessions, summary.refusals) {
        (0, _) => return writeln!(out, "## Cordon: no session was logged"),
        (_, 0) => writeln!(out, "## Cordon: nothing was refused\n")?,
        (_, count) => writeln!(out, "## Cordon: {count} refusal(s)\n")?,
    }
    write!(
        out,
        "The highest severity in {sessions} session(s) is **{}**. \
         Files: {} added, {} modified, {} removed.",
        summary.severity.name(),
        changes.added,
        changes.modified,
        changes.removed,
    )?;
    if summary.routine > 0 {
        write!(out, " {} routine probe(s) do not count.", summary.routine)?;
    }
    writeln!(out)?;
    let events = summary.events.iter().map(|entry| {
        let by = entry.process.as_deref().map(code).unwrap_or_default();
        let rule = format!("{} ({})", code(&entry.rule), code(&entry.source));
        let (severity, count) = (entry.severity.name(), entry.count);
        let (what, subject) = (entry.what, code(&entry.subject));
        format!("{severity} | {what} | {subject} | {by} | {rule} | {count}")
    });
    table(out, "Severity | What | Target | By | Rule | Count", events)?;
    if summary.events_left_out > 0 {
        let more = summary.events_left_out;
        writeln!(out, "\n{more} further event(s) are only counted.")?;
    }
    let flagged = summary.flagged.iter().map(|path| code(path));
    table(out, "Changed file that runs later", flagged)?;
    let commands = summary.commands.iter().map(|it| {
        let status = it.status.map_or("none".to_owned(), |it| it.to_string());
        let seconds = it.duration_ms.unwrap_or(0) as f64 / 1000.0;
        format!("{} | {status} | {seconds:.1}", code(&it.command))
    });
    table(out, "Command | Status | Seconds", commands)?;
    let hosts = summary.hosts.iter().map(|(name, host)| {
        let (sent, received) = (size(host.bytes_sent), size(host.bytes_received));
        format!("{} | {sent} | {received}", code(name))
    });
    table(out, "Host | Sent | Received", hosts)?;
    let labels = summary.labels.iter();
    let labels = labels.map(|(key, value)| format!("{} | {}", code(key), code(value)));
    table(out, "Label | Value", labels)
}

fn table(out: &mut String, head: &str, rows: impl ExactSizeIterator<Item = String>) -> fmt::Result {
    let all = rows.len();
    if all > 0 {
        let rule = "|---".repeat(head.split('|').count());
        writeln!(out, "\n| {head} |\n{rule}|")?;
    }
    for row in rows.take(ROWS) {
        writeln!(out, "| {row} |")?;
    }
    if all > ROWS {
        let more = all - ROWS;
        writeln!(out, "\nAnd {more} more: see `cordon audit list`.")?;
    }
    Ok(())
}

/// A code span that nothing in `text` can end, and that does not end its table's cell.
fn code(text: &str) -> String {
    let mut text = printable(text);
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text.push('…');
    }
    // Parsers disagree on a bar after two backslashes.
    let text = text.replace("\\|", "\\\\u{7c}").replace('|', "\\|");
    let runs = text.split(|c| c != '`').map(str::len);
    match runs.max().unwrap_or(0) {
        _ if text.is_empty() => text,
        0 => format!("`{text}`"),
        longest => format!("{fence} {text} {fence}", fence = "`".repeat(longest + 1)),
    }
}
