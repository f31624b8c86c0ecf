//! OpenTelemetry logs, in OTLP's JSON encoding.

use serde_json::{Map, Value, json};

use super::{Machine, Record, Severity, fields, identity, severity};

/// The fields for which OpenTelemetry has a name. The others go under `cordon.`.
const CONVENTIONS: [(&str, &str); 9] = [
    ("session", "session.id"),
    ("path", "file.path"),
    ("domain", "server.address"),
    ("port", "server.port"),
    ("process", "process.executable.name"),
    ("pid", "process.pid"),
    ("command", "process.command_line"),
    ("uid", "process.user.id"),
    ("user", "process.user.name"),
];

/// One `ExportLogsServiceRequest`.
pub fn request(records: &[Record], machine: &Machine) -> Value {
    let resource = [("service.name", "cordon"), ("host.name", &machine.host)];
    let resource = resource.map(|(name, text)| attribute(name, text.into()));
    let records: Vec<_> = records.iter().map(log_record).collect();
    json!({ "resourceLogs": [{
        "resource": { "attributes": resource },
        "scopeLogs": [{
            "scope": { "name": "cordon.audit", "version": env!("CARGO_PKG_VERSION") },
            "logRecords": records,
        }],
    }] })
}

fn log_record(record: &Record) -> Value {
    let (number, text) = match severity(record) {
        Severity::Info => (9, "INFO"),
        Severity::Notice => (10, "INFO2"),
        Severity::Warning => (13, "WARN"),
        Severity::Error => (17, "ERROR"),
    };
    let time = record.timestamp().unwrap_or_default().as_nanosecond();
    // Numbers of 64 bits are strings in this encoding.
    let time = u64::try_from(time).unwrap_or_default().to_string();
    let mut attributes = vec![attribute("log.record.uid", identity(record).into())];
    attributes.extend(renamed(fields(record)));
    json!({
        "timeUnixNano": time,
        "observedTimeUnixNano": time,
        "severityNumber": number,
        "severityText": text,
        "eventName": format!("cordon.{}", record.kind.name()),
        "body": { "stringValue": record.describe() },
        "attributes": attributes,
    })
}

fn renamed(fields: Map<String, Value>) -> impl Iterator<Item = Value> {
    let others = fields.into_iter().filter(|(name, _)| name != "time");
    others.map(
        |(name, value)| match CONVENTIONS.iter().find(|(ours, _)| *ours == name) {
            Some((_, theirs)) => attribute(theirs, value),
            None => attribute(&format!("cordon.{name}"), value),
        },
    )
}

fn attribute(key: &str, value: Value) -> Value {
    let value = match value {
        Value::Number(number) => {
            json!({ "intValue": number.as_i64().unwrap_or(i64::MAX).to_string() })
        }
        text => json!({ "stringValue": text }),
    };
    json!({ "key": key, "value": value })
}
