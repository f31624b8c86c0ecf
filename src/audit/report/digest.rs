//! What the page shows, gathered a record at a time. Totals are exact whatever rows are left out.

use std::collections::{BTreeMap, BTreeSet};

use cordon_policy::Decision;

use super::fleet::Fleet;
use super::rows::Table;
use super::sheet::Sheet;
use super::totals::{Ranking, Totals, is_refused};
use crate::{Kind, Record, Severity, Status, Verification};

/// Sessions and bytes, for those that are no incident.
const ORDINARY: (u64, usize) = (200, 3 << 20);
/// The same for each severity, so that many lesser incidents cannot push out a worse one.
const INCIDENTS: (u64, usize) = (100, 1 << 20);

#[derive(Default)]
pub struct Digest {
    pub(super) sessions: u64,
    pub(super) totals: Totals,
    /// How often a person said yes.
    pub(super) approved: u64,
    pub(super) altered: u64,
    pub(super) incomplete: u64,
    /// By the second.
    pub(super) moments: BTreeMap<i64, Totals>,
    pub(super) kinds: BTreeSet<Kind>,
    pub(super) paths: Ranking,
    pub(super) hosts: Ranking,
    pub(super) rules: Ranking,
    pub(super) scrubs: Table,
    pub(super) approvals: Table,
    pub(super) fleet: Fleet,
    /// By how severe an incident they are.
    pub(super) groups: BTreeMap<Option<Severity>, Group>,
}

/// The markup of the sessions for which there was room.
#[derive(Default)]
pub(super) struct Group {
    pub sessions: u64,
    pub shown: u64,
    pub entries: String,
    pub stories: String,
}

impl Digest {
    pub fn add(&mut self, sheet: &mut Sheet, record: Record) {
        if record.kind == Kind::Seal {
            return;
        }
        self.totals.add(&record);
        self.kinds.insert(record.kind);
        self.fleet.add(&record);
        if let Some(time) = record.timestamp() {
            let moment = self.moments.entry(time.as_second()).or_default();
            moment.add(&record);
        }
        if is_refused(&record) {
            let targets = match record.domain {
                Some(_) => &mut self.hosts,
                None => &mut self.paths,
            };
            if let Some(target) = record.target().filter(|_| !record.is_about_its_command()) {
                targets.add(target, String::new(), record.count);
            }
            let (rule, source) = (record.rule.clone(), record.source.clone());
            self.rules.add(rule, source, record.count);
        }
        if record.kind == Kind::Scrub {
            self.scrubs.add(&record);
        }
        if record.approver.is_some() || record.decision == Decision::Ask {
            self.approvals.add(&record);
            self.approved += u64::from(record.decision == Decision::Allow);
        }
        sheet.add(record);
    }

    /// A log that does not verify counts even with no rows: its times may be false too.
    pub fn file(&mut self, mut sheet: Sheet, verification: Option<Verification>) {
        sheet.verification = verification;
        let status = sheet.status();
        let is_altered = status.is_some_and(Status::is_altered);
        if sheet.is_empty() && !is_altered && status.is_some() {
            return;
        }
        self.sessions += 1;
        self.altered += u64::from(is_altered);
        self.incomplete += u64::from(!is_altered && !status.is_some_and(Status::is_sound));
        self.fleet.file(&sheet);
        let incident = sheet.incident();
        let (most, bytes) = incident.map_or(ORDINARY, |_| INCIDENTS);
        let group = self.groups.entry(incident).or_default();
        group.sessions += 1;
        let room = bytes.saturating_sub(group.entries.len() + group.stories.len());
        if group.shown < most && room > 0 {
            group.shown += 1;
            let entry = incident.map(|severity| sheet.entry(severity, self.sessions));
            group.entries.extend(entry);
            // One long story leaves room for the next.
            group.stories += &sheet.story(self.sessions, room / 3);
        }
    }
}
