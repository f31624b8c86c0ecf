//! OpenTelemetry logs, in OTLP's JSON encoding: to a receiver, and back from its files.

use serde_json::{Map, Value, json};

use super::{Machine, Record, Severity, fields, identity};

pub const SCOPE: &str = "cordon.audit";

/// The fields for which OpenTelemetry has a name. The others go under `cordon.`.
const CONVENTIONS: [(&str, &str); 14] = [
    ("session", "session.id"),
    ("path", "file.path"),
    ("domain", "server.address"),
    ("port", "server.port"),
    ("process", "process.executable.name"),
    ("pid", "process.pid"),
    ("command", "process.command_line"),
    ("status", "process.exit.code"),
    ("uid", "process.user.id"),
    ("user", "process.user.name"),
    ("method", "http.request.method"),
    ("url_path", "url.path"),
    ("branch", "vcs.ref.head.name"),
    ("commit", "vcs.ref.head.revision"),
];

/// Fields with members. Each member is an attribute, since many receivers cannot search a map.
const TABLES: [&str; 2] = ["labels", "changes"];

/// One `ExportLogsServiceRequest`.
pub fn request(records: &[Record], machine: &Machine) -> Value {
    let of_one_machine = |records: &[Record]| {
        let host = machine.host_of(&records[0]);
        let resource = [("service.name", "cordon"), ("host.name", host)];
        let resource = resource.map(|(name, text)| attribute(name, text.into()));
        let records: Vec<_> = records.iter().map(log_record).collect();
        json!({
            "resource": { "attributes": resource },
            "scopeLogs": [{
                "scope": { "name": SCOPE, "version": env!("CARGO_PKG_VERSION") },
                "logRecords": records,
            }],
        })
    };
    let runs = records.chunk_by(|a, b| a.host == b.host);
    json!({ "resourceLogs": runs.map(of_one_machine).collect::<Vec<_>>() })
}

fn log_record(record: &Record) -> Value {
    let (number, text) = match record.severity() {
        Severity::Info => (9, "INFO"),
        Severity::Low => (11, "INFO3"),
        Severity::Medium => (13, "WARN"),
        Severity::High => (17, "ERROR"),
        Severity::Critical => (21, "FATAL"),
    };
    let time = record.timestamp().unwrap_or_default().as_nanosecond();
    // Numbers of 64 bits are strings in this encoding.
    let time = u64::try_from(time).unwrap_or_default().to_string();
    let mut attributes = vec![attribute("log.record.uid", identity(record).into())];
    for (name, value) in fields(record) {
        match (CONVENTIONS.iter().find(|(ours, _)| *ours == name), value) {
            _ if name == "time" || name == "host" => {}
            (Some((_, theirs)), value) => attributes.push(attribute(theirs, value)),
            (None, Value::Object(members)) => {
                let member = |(key, value)| attribute(&format!("cordon.{name}.{key}"), value);
                attributes.extend(members.into_iter().map(member));
            }
            (None, value) => attributes.push(attribute(&format!("cordon.{name}"), value)),
        }
    }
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

fn attribute(key: &str, value: Value) -> Value {
    json!({ "key": key, "value": encoded(value) })
}

fn encoded(value: Value) -> Value {
    match value {
        Value::Number(number) => {
            json!({ "intValue": number.as_i64().unwrap_or(i64::MAX).to_string() })
        }
        Value::Bool(flag) => json!({ "boolValue": flag }),
        Value::Array(items) => {
            let values: Vec<_> = items.into_iter().map(encoded).collect();
            json!({ "arrayValue": { "values": values } })
        }
        text => json!({ "stringValue": text }),
    }
}

/// Cordon's records in a request, or `None` if one of them is damaged.
pub fn records(request: &Value) -> Option<Vec<Record>> {
    let mut records = Vec::new();
    for resource in items(&request["resourceLogs"]) {
        let mut about = items(&resource["resource"]["attributes"]).iter();
        let host = about.find(|attribute| attribute["key"] == "host.name");
        let host = host.and_then(|host| host["value"]["stringValue"].as_str());
        let scopes = items(&resource["scopeLogs"]).iter();
        for scope in scopes.filter(|scope| scope["scope"]["name"] == SCOPE) {
            for logged in items(&scope["logRecords"]) {
                records.push(record(logged, host)?);
            }
        }
    }
    Some(records)
}

fn record(logged: &Value, host: Option<&str>) -> Option<Record> {
    let time = jiff::Timestamp::from_nanosecond(integer(&logged["timeUnixNano"])?.into()).ok()?;
    let mut fields = Map::new();
    fields.insert("time".to_owned(), format!("{time:.6}").into());
    fields.insert("host".to_owned(), host.into());
    for attribute in items(&logged["attributes"]) {
        let key = attribute["key"].as_str()?;
        let known = CONVENTIONS.iter().find(|(_, theirs)| *theirs == key);
        let Some(name) = known.map(|(ours, _)| *ours).or(key.strip_prefix("cordon.")) else {
            continue;
        };
        let value = decoded(&attribute["value"]);
        match name.split_once('.').filter(|(it, _)| TABLES.contains(it)) {
            Some((table, member)) => {
                let table = fields.entry(table).or_insert_with(|| json!({}));
                table.as_object_mut()?.insert(member.to_owned(), value)
            }
            None => fields.insert(name.to_owned(), value),
        };
    }
    serde_json::from_value(Value::Object(fields)).ok()
}

fn decoded(value: &Value) -> Value {
    if let Some(array) = value.get("arrayValue") {
        return items(&array["values"]).iter().map(decoded).collect();
    }
    let plain = value.get("stringValue").or(value.get("boolValue"));
    plain.map_or_else(|| integer(&value["intValue"]).into(), Value::clone)
}

/// The encoding lets a writer give it as a number or as a string.
fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
