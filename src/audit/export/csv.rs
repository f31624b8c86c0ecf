//! RFC 4180, with cells that a spreadsheet takes for text.

use cordon_text::printable;
use serde_json::Value;

use super::{Machine, Record, fields};

#[rustfmt::skip]
const COLUMNS: [&str; 42] = [
    "time", "host", "uid", "user", "session", "seq", "type", "decision", "count", "operation",
    "path", "domain", "port", "process", "pid", "command_id", "command", "detail", "approver",
    "rule", "source", "layer", "remedy", "severity", "finding", "routine", "report_only", "status",
    "duration_ms", "changes", "flagged", "method", "url_path", "bytes_sent", "bytes_received",
    "version", "policy_hash", "policy_version", "repository", "branch", "commit", "labels",
];

/// What begins a formula, also in the full-width forms that some locales accept.
const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn header() -> String {
    COLUMNS.join(",") + "\r\n"
}

pub fn row(record: &Record, machine: &Machine) -> String {
    let fields = fields(record);
    let cells = COLUMNS.map(|column| match (column, fields.get(column)) {
        ("host", _) => cell(&printable(machine.host_of(record))),
        ("severity", _) => cell(record.severity().name()),
        ("path", Some(_)) => cell(&printable(record.exact_path().unwrap_or_default())),
        (_, Some(Value::String(text))) => cell(&printable(text)),
        (_, Some(json @ (Value::Array(_) | Value::Object(_)))) => {
            cell(&printable(json.to_string()))
        }
        (_, Some(number)) => number.to_string(),
        (_, None) => String::new(),
    });
    cells.join(",") + "\r\n"
}

/// Where the list separator is a semicolon, a spreadsheet starts a cell after each, quoted or not.
fn cell(text: &str) -> String {
    let defused = text.split(';').map(|piece| {
        let start = piece.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let mark = if start.starts_with(FORMULA) { "'" } else { "" };
        format!("{mark}{}", piece.replace('"', "\"\""))
    });
    format!("\"{}\"", defused.collect::<Vec<_>>().join(";"))
}
