//! Records in the formats of other tools. `audit export` and the forwarder share these.

pub mod csv;
pub mod ocsf;
pub mod otlp;
pub mod syslog;

use serde_json::{Map, Value};

use super::account::host_name;
use super::{Account, Kind, Record, Severity};

/// What an older record does not say of itself.
#[derive(Debug, Clone)]
pub struct Machine {
    pub host: String,
    /// Whose the records are that name nobody, if that is known.
    pub account: Option<Account>,
}

impl Machine {
    pub fn this(account: Option<Account>) -> Self {
        let host = host_name();
        Self { host, account }
    }

    fn host_of<'a>(&'a self, record: &'a Record) -> &'a str {
        record.host.as_deref().unwrap_or(&self.host)
    }

    /// Fills in the user, unless the record names one.
    pub fn attribute(&self, record: &mut Record) {
        if let (None, Some(account)) = (record.uid, &self.account) {
            account.stamp(record);
        }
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
