//! The Open Cybersecurity Schema Framework, with its `host` and `security_control` profiles.

use std::net::IpAddr;
use std::path::Path;

use cordon_policy::Decision;
use serde_json::{Value, json};

use super::{Kind, Machine, Record, Severity, fields, identity, without_nulls};

const VERSION: &str = "1.5.0";
const OTHER: u32 = 99;

/// The fields that have no place in every class, or none at all.
#[rustfmt::skip]
const UNMAPPED: &[&str] = &[
    "path", "path_base64", "domain", "port", "command", "command_id", "operation", "detail", "remedy",
    "approver", "decision", "hash", "routine", "report_only", "status", "changes", "flagged", "method",
    "url_path", "bytes_sent", "bytes_received", "version", "policy_hash", "managed_hash",
    "policy_name", "policy_version", "home", "repository", "branch", "commit",
];

struct Class {
    uid: u32,
    name: &'static str,
    activity: (u32, &'static str),
    /// The member that the class is about.
    subject: Option<(&'static str, Value)>,
}

pub fn event(record: &Record, machine: &Machine) -> Value {
    let class = class(record);
    let (severity_id, severity) = match record.severity() {
        Severity::Info => (1, "Informational"),
        Severity::Low => (2, "Low"),
        Severity::Medium => (3, "Medium"),
        Severity::High => (4, "High"),
        Severity::Critical => (5, "Critical"),
    };
    let (action_id, action) = match record.decision {
        _ if record.report_only => (3, "Observed"),
        Decision::Allow => (1, "Allowed"),
        Decision::Deny => (2, "Denied"),
        Decision::Ask => (OTHER, "Asked"),
    };
    let (disposition_id, disposition) = disposition(record);
    let process = record.process.as_ref().map(|name| {
        let unnumbered = record.pid.is_none().then(|| identity(record));
        json!({ "name": name, "pid": record.pid, "uid": unnumbered })
    });
    let user = record
        .uid
        .map(|uid| json!({ "uid": uid.to_string(), "name": record.user }));
    let mut unmapped = fields(record);
    unmapped.retain(|name, _| UNMAPPED.contains(&name.as_str()));
    unmapped.insert("finding".to_owned(), json!(record.finding()));
    let labels = record.labels.as_ref().map(|labels| {
        let pairs = labels.iter().map(|(key, value)| format!("{key}={value}"));
        pairs.collect::<Vec<_>>()
    });
    let host = machine.host_of(record);
    let mut event = json!({
        "category_uid": class.uid / 1000,
        "class_uid": class.uid,
        "class_name": class.name,
        "activity_id": class.activity.0,
        "activity_name": class.activity.1,
        "type_uid": class.uid * 100 + class.activity.0,
        "time": record.timestamp().unwrap_or_default().as_millisecond(),
        "count": (record.count > 0).then_some(record.count),
        "duration": record.duration_ms,
        "is_alert": record.finding().map(|_| true),
        "message": record.describe(),
        "severity_id": severity_id,
        "severity": severity,
        "action_id": action_id,
        "action": action,
        "disposition_id": disposition_id,
        "disposition": disposition,
        "policy": { "name": record.rule, "uid": record.source, "group": { "name": record.layer } },
        "actor": { "session": { "uid": record.session }, "process": process, "user": user },
        "device": { "type_id": 0, "name": host, "hostname": hostname(host) },
        "metadata": {
            "version": VERSION,
            "profiles": ["host", "security_control"],
            "product": { "name": "Cordon", "vendor_name": "Cordon", "version": env!("CARGO_PKG_VERSION") },
            "uid": identity(record),
            "correlation_uid": record.session,
            "labels": labels,
            "sequence": record.seq,
            "event_code": record.kind.name(),
            "original_time": record.time,
        },
        "unmapped": unmapped,
    });
    if let Some((name, subject)) = class.subject {
        event[name] = subject;
    }
    match (record.kind, class.uid) {
        (Kind::Traffic, 4001) => {
            event["traffic"] =
                json!({ "bytes_out": record.bytes_sent, "bytes_in": record.bytes_received });
        }
        (Kind::Exit, 1007) => event["exit_code"] = json!(record.status),
        _ => {}
    }
    without_nulls(event)
}

fn class(record: &Record) -> Class {
    match (record.kind, &record.path, &record.command) {
        (Kind::FsRead | Kind::FsWrite | Kind::Scrub, Some(path), _) => {
            let name = Path::new(path).file_name().and_then(|name| name.to_str());
            let file = json!({ "path": path, "name": name.unwrap_or(path), "type_id": 0 });
            Class {
                uid: 1001,
                name: "File System Activity",
                activity: file_activity(record),
                subject: Some(("file", file)),
            }
        }
        (Kind::Network | Kind::Traffic, socket, _)
            if socket.is_some() || record.domain.is_some() =>
        {
            Class {
                uid: 4001,
                name: "Network Activity",
                activity: match record.decision {
                    _ if record.kind == Kind::Traffic => (6, "Traffic"),
                    Decision::Deny => (5, "Refuse"),
                    _ => (1, "Open"),
                },
                subject: Some(("dst_endpoint", endpoint(record))),
            }
        }
        (Kind::Command | Kind::Exit | Kind::Unconfined, _, Some(command)) => Class {
            uid: 1007,
            name: "Process Activity",
            activity: match record.kind {
                Kind::Exit => (2, "Terminate"),
                _ => (1, "Launch"),
            },
            subject: Some((
                "process",
                json!({ "uid": identity(record), "cmd_line": command }),
            )),
        },
        (kind, ..) => Class {
            uid: 0,
            name: "Base Event",
            activity: (OTHER, kind.name()),
            subject: None,
        },
    }
}

fn file_activity(record: &Record) -> (u32, &'static str) {
    match (record.kind, record.operation.as_deref().unwrap_or_default()) {
        (Kind::FsRead, _) => (2, "Read"),
        (Kind::Scrub, _) => (OTHER, "Scrub"),
        (_, "mkdir" | "mknod" | "symlink" | "link" | "bind") => (1, "Create"),
        (_, "unlink" | "rmdir") => (4, "Delete"),
        (_, "rename") => (5, "Rename"),
        (_, "utime" | "setxattr" | "removexattr" | "chattr") => (6, "Set Attributes"),
        (_, "chmod" | "chown") => (7, "Set Security"),
        _ => (3, "Update"),
    }
}

fn disposition(record: &Record) -> (u32, &'static str) {
    match (record.kind, record.decision, record.operation.as_deref()) {
        _ if record.report_only => (15, "Detected"),
        (Kind::Unconfined, Decision::Allow, _) => (15, "Detected"),
        (Kind::Gap | Kind::Seal | Kind::Session | Kind::Prompt | Kind::Exit, ..) => (17, "Logged"),
        (Kind::Policy, _, Some(crate::Event::DROP)) => (17, "Logged"),
        (Kind::Scrub, _, Some("quarantine" | "hold")) => (3, "Quarantined"),
        (Kind::Scrub, _, Some("restore")) => (9, "Restored"),
        (Kind::Scrub, _, Some("fail")) => (13, "Uncorrected"),
        (_, Decision::Ask, _) => (14, "Delayed"),
        (_, Decision::Allow, _) if record.approver.is_some() => (8, "Approved"),
        (_, Decision::Allow, _) => (1, "Allowed"),
        (_, Decision::Deny, _) => (2, "Blocked"),
    }
}

fn endpoint(record: &Record) -> Value {
    let Some(host) = &record.domain else {
        return json!({ "name": record.path });
    };
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => json!({ "ip": ip, "port": record.port }),
        Err(_) => json!({ "name": host, "hostname": hostname(host), "port": record.port }),
    }
}

/// The schema has RFC 1123's grammar for these, and a program can ask for any name.
fn hostname(name: &str) -> Option<&str> {
    let is_label = |label: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
        !label.is_empty() && label.trim_matches('-') == label && label.chars().all(is_plain)
    };
    name.split('.').all(is_label).then_some(name)
}
