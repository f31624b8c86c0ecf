//! RFC 5424. The message is the record as JSON, in plain ASCII.

use cordon_text::ascii_json;
use serde_json::{Map, Value};

use super::{Machine, Record, Severity, fields};

/// The facility "log audit".
const FACILITY: u8 = 13;

/// rsyslog cuts a message at 8,096 bytes by default, which would leave half a JSON object.
const LONGEST: usize = 8000;

/// One message, with no framing.
pub fn message(record: &Record, machine: &Machine) -> String {
    let level = match record.severity() {
        Severity::Critical => 2,
        Severity::High => 3,
        Severity::Medium => 4,
        // Receivers select refusals by `*.warning`.
        Severity::Low if record.decision == cordon_policy::Decision::Deny => 4,
        Severity::Low => 5,
        Severity::Info => 6,
    };
    let time = record.timestamp().map(|time| format!("{time:.6}"));
    let time = time.as_deref().unwrap_or("-");
    let host = machine
        .host_of(record)
        .chars()
        .filter(char::is_ascii_graphic);
    let host: String = host.take(255).collect();
    let host = if host.is_empty() { "-" } else { &host };
    let (priority, kind) = (FACILITY * 8 + level, record.kind.name());
    let head = format!("<{priority}>1 {time} {host} cordon - {kind} - ");
    let room = LONGEST - head.len();
    // In the order of the log, so that the hash still fits.
    let whole = ascii_json(&serde_json::to_string(record).unwrap_or_default());
    match whole.len() <= room {
        true => head + &whole,
        false => head + &fitted(fields(record), room),
    }
}

/// Shortens the longest text until the whole fits, so that one field cannot push out the others.
fn fitted(mut fields: Map<String, Value>, room: usize) -> String {
    loop {
        let json = ascii_json(&Value::Object(fields.clone()).to_string());
        let size = |value: &&mut Value| ascii_json(&value.to_string()).len();
        let is_over = json.len() > room;
        let longest = is_over.then(|| fields.values_mut().max_by_key(size));
        match longest.flatten() {
            Some(Value::String(text)) => {
                text.truncate(text.floor_char_boundary((text.len() * 3 / 4).min(room)));
            }
            Some(Value::Array(items)) => drop(items.pop()),
            Some(Value::Object(members)) => members.clear(),
            _ => return json,
        }
        fields.insert("truncated".to_owned(), true.into());
    }
}
