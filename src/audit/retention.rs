//! Removes old logs. A day goes as a whole, with its list of seals, so that what is left verifies.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use cordon_policy::{AuditPolicy, Decision, Rule};
use jiff::{SignedDuration, Timestamp};

use super::forward::spool;
use super::store::{self, Session, Store};
use super::{Error, Event, Kind};

/// The first call of each day applies the policy, and returns an event if it removed anything.
pub(super) fn apply(store: &Store, policy: &AuditPolicy) -> Option<Event> {
    policy.keep_days.or(policy.keep_bytes)?;
    let now = Timestamp::now();
    let stamp = store.seal_lists().join(format!("{}.tidied", day(now)));
    store::open_private(&stamp, true).ok()?;
    let is_stamp = |path: &PathBuf| path.extension().is_some_and(|end| end == "tidied");
    for old in store::entries(&store.seal_lists()).ok()? {
        if is_stamp(&old) && old != stamp {
            let _ = fs::remove_file(old);
        }
    }
    let (sessions, last_day) = remove_old_days(store, policy, now).ok()?;
    let rule = Rule::built_in("cordon.audit", "retention");
    (sessions > 0).then(|| Event {
        operation: Some("retention".to_owned()),
        detail: Some(format!(
            "removed the logs of {sessions} session(s), up to the day {last_day}"
        )),
        ..Event::new(Kind::Policy, Decision::Allow, rule)
    })
}

fn remove_old_days(
    store: &Store,
    policy: &AuditPolicy,
    now: Timestamp,
) -> Result<(usize, String), Error> {
    let sealed = store.sealed_days()?.into_iter();
    let mut days: BTreeMap<String, Vec<Session>> = sealed.map(|day| (day, Vec::new())).collect();
    for session in store.sessions()? {
        if let Some(day) = session.day() {
            days.entry(day.to_owned()).or_default().push(session);
        }
    }
    let size = |sessions: &Vec<Session>| -> u64 {
        let files = sessions.iter().flat_map(|session| &session.files);
        let sizes = files.filter_map(|file| Some(file.metadata().ok()?.len()));
        policy.keep_bytes.map_or(0, |_| sizes.sum())
    };
    let mut total: u64 = days.values().map(size).sum();
    let age = |days| SignedDuration::from_hours(24 * days as i64);
    let first_kept = policy.keep_days.map(|days| day(now - age(days)));
    let mut removed = (0, String::new());
    for (name, sessions) in days.range(..day(now)) {
        let is_old = first_kept.as_ref().is_some_and(|first| name < first);
        if !is_old && policy.keep_bytes.is_none_or(|most| total <= most) {
            break;
        }
        let is_unsent = |session: &Session| spool::holds(store, &session.name, &policy.forwarding);
        if sessions.iter().any(|s| s.is_running() || is_unsent(s)) {
            continue;
        }
        total = total.saturating_sub(size(sessions));
        // The list first: a listed session without a file would look like tampering.
        let _ = fs::remove_file(store.seal_lists().join(name));
        for file in sessions.iter().flat_map(|session| &session.files) {
            let _ = fs::remove_file(file);
        }
        removed = (removed.0 + sessions.len(), name.clone());
    }
    Ok(removed)
}

fn day(time: Timestamp) -> String {
    time.strftime("%Y%m%d").to_string()
}
