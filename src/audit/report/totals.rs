//! Counts of events.

use std::collections::HashMap;

use cordon_policy::Decision;

use crate::{Kind, Record};

#[derive(Default, Clone, Copy)]
pub struct Totals {
    pub refused: u64,
    pub others: u64,
}

/// Counts by name, and by a note that tells equal names apart.
#[derive(Default)]
pub struct Ranking(HashMap<(String, String), u64>);

/// A scrub has a count of its own.
pub fn is_refused(record: &Record) -> bool {
    record.decision == Decision::Deny && !matches!(record.kind, Kind::Scrub | Kind::Policy)
}

impl Totals {
    pub fn add(&mut self, record: &Record) {
        let total = match is_refused(record) {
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
    pub fn add(&mut self, name: String, note: String, count: u64) {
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
