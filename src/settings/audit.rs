//! `cordon.audit`: how the event log is kept.

use super::key::Key;
use super::key::Power::{Loosens, Tightens};
use super::key::Scope::UserOrManaged;
use super::key::Shape::{Choice, Integer};
use super::merge::Merged;
use crate::policy::AuditPolicy;

const ON_FAILURE: &str = "cordon.audit.onFailure";
const ROTATE: &str = "cordon.audit.rotateMiB";
const KEEP_DAYS: &str = "cordon.audit.keepDays";
const KEEP_SIZE: &str = "cordon.audit.keepMiB";

// Any value of the last three can cost evidence, so each counts as loosening.
#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(ON_FAILURE, Choice(&["gap", "stop"]), Tightens, "What happens when an event cannot be logged.").scope(UserOrManaged),
    Key::new(ROTATE, Integer(1, 1 << 20), Loosens, "The size at which a session's log goes on in another file.").scope(UserOrManaged),
    Key::new(KEEP_DAYS, Integer(0, 36_500), Loosens, "Logs older than this many days are removed. 0 keeps them all.").scope(UserOrManaged),
    Key::new(KEEP_SIZE, Integer(0, 1 << 30), Loosens, "The oldest days are removed while the logs are larger than this. 0 sets no limit.").scope(UserOrManaged),
];

pub fn read(merged: &Merged) -> AuditPolicy {
    let number = |key| {
        let number = merged.value(key)?.node.integer()?;
        u64::try_from(number).ok().filter(|&number| number > 0)
    };
    let stops = merged.value(ON_FAILURE).filter(|s| s.text() == "stop");
    AuditPolicy {
        stop_on_failure: stops.map(|setting| setting.rule()),
        rotate_at: number(ROTATE).map(|size| size << 20),
        keep_days: number(KEEP_DAYS),
        keep_bytes: number(KEEP_SIZE).map(|size| size << 20),
    }
}
