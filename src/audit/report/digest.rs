//! What the page shows, gathered a record at a time. Totals are exact whatever rows are left out.

use std::collections::{BTreeMap, HashMap};

use cordon_policy::Decision;

use super::html::shortened;
use crate::{Kind, Record, Status, Verification};

/// What a browser still filters without a wait.
const ROWS: usize = 20_000;
const ROWS_PER_SESSION: usize = 2000;
const SESSIONS: usize = 200;
/// For the lists of scrubs and approvals.
const LISTED: usize = 200;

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
    pub(super) paths: Ranking,
    pub(super) hosts: Ranking,
    pub(super) rules: Ranking,
    pub(super) scrubs: Listing,
    pub(super) approvals: Listing,
    pub(super) sheets: Vec<Sheet>,
    rows: usize,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Totals {
    pub refused: u64,
    pub others: u64,
}

/// Counts by name, and by a note that tells equal names apart.
#[derive(Default)]
pub(super) struct Ranking(HashMap<(String, String), u64>);

#[derive(Default)]
pub(super) struct Listing {
    pub rows: Vec<Row>,
    pub left_out: u64,
}

/// One session.
pub struct Sheet {
    pub(super) name: String,
    pub(super) user: Option<String>,
    pub(super) command: Option<String>,
    pub(super) totals: Totals,
    pub(super) records: Listing,
    pub(super) verification: Option<Verification>,
    room: usize,
}

pub(super) struct Row {
    pub session: String,
    pub time: String,
    pub kind: Kind,
    pub decision: &'static str,
    pub operation: String,
    pub target: String,
    pub note: String,
    pub actor: String,
    pub rule: String,
    pub source: String,
    pub count: u64,
}

impl Digest {
    pub fn sheet(&self, session: &str) -> Sheet {
        let has_place = self.sheets.len() < SESSIONS;
        Sheet {
            name: session.to_owned(),
            user: None,
            command: None,
            totals: Totals::default(),
            records: Listing::default(),
            verification: None,
            room: usize::from(has_place) * ROWS_PER_SESSION.min(ROWS - self.rows),
        }
    }

    pub fn add(&mut self, sheet: &mut Sheet, record: Record) {
        if record.kind == Kind::Seal {
            return;
        }
        if sheet.user.is_none() {
            let number = || record.uid.map(|uid| format!("uid {uid}"));
            sheet.user = record.user.clone().or_else(number);
        }
        if sheet.command.is_none() && record.kind == Kind::Command {
            sheet.command = record.command.as_deref().map(shortened);
        }
        self.totals.add(&record);
        sheet.totals.add(&record);
        if let Some(time) = record.timestamp() {
            let moment = self.moments.entry(time.as_second()).or_default();
            moment.add(&record);
        }
        if is_refusal(&record) {
            let targets = match record.domain {
                Some(_) => &mut self.hosts,
                None => &mut self.paths,
            };
            if let Some(target) = record.target() {
                targets.add(target, String::new(), record.count);
            }
            let (rule, source) = (record.rule.clone(), record.source.clone());
            self.rules.add(rule, source, record.count);
        }
        if record.kind == Kind::Scrub {
            self.scrubs.add(&record, LISTED);
        }
        if record.approver.is_some() || record.decision == Decision::Ask {
            self.approvals.add(&record, LISTED);
            self.approved += u64::from(record.decision == Decision::Allow);
        }
        sheet.records.add(&record, sheet.room);
    }

    /// A log that does not verify is always shown, be it with no rows: its times may be false too.
    pub fn file(&mut self, mut sheet: Sheet, verification: Option<Verification>) {
        let status = verification
            .as_ref()
            .map(|verification| verification.status);
        let is_altered = status.is_some_and(Status::is_altered);
        if sheet.records.len() == 0 && !is_altered && status.is_some() {
            return;
        }
        self.sessions += 1;
        self.altered += u64::from(is_altered);
        self.incomplete += u64::from(!is_altered && !status.is_some_and(Status::is_sound));
        if self.sheets.len() < SESSIONS || is_altered {
            self.rows += sheet.records.rows.len();
            sheet.verification = verification;
            self.sheets.push(sheet);
        }
    }
}

fn is_refusal(record: &Record) -> bool {
    record.decision == Decision::Deny && record.kind != Kind::Scrub
}

impl Totals {
    fn add(&mut self, record: &Record) {
        let total = match is_refusal(record) {
            true => &mut self.refused,
            false => &mut self.others,
        };
        *total = total.saturating_add(record.count);
    }

    pub fn all(&self) -> u64 {
        self.refused.saturating_add(self.others)
    }
}

impl Ranking {
    fn add(&mut self, name: String, note: String, count: u64) {
        let total = self.0.entry((name, note)).or_default();
        *total = total.saturating_add(count);
    }

    /// The highest counts first.
    pub fn sorted(&self) -> Vec<(&(String, String), &u64)> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_unstable_by(|a, b| b.1.cmp(a.1).then(a.0.cmp(b.0)));
        all
    }
}

impl Listing {
    fn add(&mut self, record: &Record, room: usize) {
        match self.rows.len() < room {
            true => self.rows.push(Row::of(record)),
            false => self.left_out += 1,
        }
    }

    pub fn len(&self) -> u64 {
        self.rows.len() as u64 + self.left_out
    }
}

impl Row {
    fn of(record: &Record) -> Self {
        let (target, place) = match (&record.command, record.target()) {
            (Some(command), place) if record.kind == Kind::Command || place.is_none() => {
                (command.clone(), place.map(|place| format!("in {place}")))
            }
            (command, target) => (target.unwrap_or_default(), command.clone()),
        };
        let note: Vec<_> = [place, record.detail.clone()]
            .into_iter()
            .flatten()
            .collect();
        let time = record.timestamp().map(|time| time.strftime("%F %T"));
        let actor = record.approver.as_ref().or(record.process.as_ref());
        Self {
            session: record.session.clone(),
            time: time.map(|time| time.to_string()).unwrap_or_default(),
            kind: record.kind,
            decision: record.decision_name(),
            operation: record.operation.clone().unwrap_or_default(),
            target: shortened(&target),
            note: shortened(&note.join("; ")),
            actor: actor.cloned().unwrap_or_default(),
            rule: record.rule.clone(),
            source: record.source.clone(),
            count: record.count,
        }
    }
}
