//! Records in the formats of other tools. `audit export` and the forwarder share these.

pub mod csv;
pub mod ocsf;
pub mod otlp;
pub mod syslog;

use cordon_policy::Decision;
use serde_json::{Map, Value};

use super::{Account, Kind, Record};

/// What a record does not say of itself.
#[derive(Debug, Clone)]
pub struct Machine {
    pub host: String,
    /// Whose the records are that no collector has stamped, if that is known.
    pub account: Option<Account>,
}

impl Machine {
    pub fn this(account: Option<Account>) -> Self {
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy().into_owned();
        Self { host, account }
    }

    /// Fills in the user, unless a collector has.
    pub fn attribute(&self, record: &mut Record) {
        if let (None, Some(account)) = (record.uid, &self.account) {
            account.stamp(record);
        }
    }
}

enum Severity {
    Info,
    Notice,
    Warning,
    Error,
}

fn severity(record: &Record) -> Severity {
    match (record.kind, record.decision) {
        (Kind::Gap, _) | (Kind::Scrub, Decision::Deny) => Severity::Error,
        (_, Decision::Deny) => Severity::Warning,
        (_, Decision::Ask) => Severity::Notice,
        (_, Decision::Allow) => Severity::Info,
    }
}

/// The same for every delivery of a record, so that a receiver can drop repeats.
fn identity(record: &Record) -> String {
    format!("{}/{}", record.session, record.seq)
}

/// The record's fields, as the log names them.
fn fields(record: &Record) -> Map<String, Value> {
    match serde_json::to_value(record) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a record is an object of strings and numbers"),
    }
}

/// The formats have no null: a member is there or it is not.
fn without_nulls(mut value: Value) -> Value {
    if let Value::Object(members) = &mut value {
        members.retain(|_, member| !member.is_null());
        for member in members.values_mut() {
            *member = without_nulls(member.take());
        }
    }
    value
}
