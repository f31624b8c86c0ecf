//! Folds floods of events into counts. Totals stay exact, and memory and log size stay bounded.
//!
//! The first event of its sort is due at once. Its repeats are counted, and become one more event
//! when the log next drains the table.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use cordon_policy::{Decision, Origin};

use super::{Event, Kind, Traffic};

/// The table is emptied when it holds this many different events.
const MAX_REMEMBERED: usize = 1024;

/// After this many records for one rule, its further events are counted without their targets.
/// Each rule has its own allowance, so a flood against one cannot hide what meets another.
const MAX_RECORDS_PER_RULE: u32 = 20_000;

#[derive(Default)]
pub(super) struct Folder {
    /// Keyed by the event with no pid, no count and no bytes.
    seen: HashMap<Event, Repeats>,
    records: HashMap<(Kind, Decision, String, Origin), u32>,
}

#[derive(Default)]
struct Repeats {
    count: u64,
    /// Kept while all the repeats come from one process.
    pid: Option<u32>,
    sent: u64,
    received: u64,
}

impl Folder {
    /// Takes an event, and returns those that are now due.
    pub fn add(&mut self, mut event: Event) -> Vec<Event> {
        if !can_flood(event.kind) {
            return vec![event];
        }
        let mut due = Vec::new();
        if self.seen.len() >= MAX_REMEMBERED {
            due = self.drain();
            self.seen.clear();
        }
        let (key, origin) = (event.rule.key.clone(), event.rule.origin.clone());
        let rule = (event.kind, event.decision, key, origin);
        let records = self.records.entry(rule).or_default();
        if *records >= MAX_RECORDS_PER_RULE {
            event = without_target(event);
        }
        let mut sort = Event {
            pid: None,
            count: 0,
            ..event.clone()
        };
        if let Some(traffic) = &mut sort.traffic {
            (traffic.sent, traffic.received) = (0, 0);
        }
        match self.seen.entry(sort) {
            Entry::Occupied(mut entry) => entry.get_mut().add(&event),
            Entry::Vacant(entry) => {
                entry.insert(Repeats::default());
                *records = records.saturating_add(1);
                due.push(event);
            }
        }
        due
    }

    /// One event for each sort that was repeated since the last call.
    pub fn drain(&mut self) -> Vec<Event> {
        self.seen
            .iter_mut()
            .filter(|(_, repeats)| repeats.count > 0)
            .map(|(sort, repeats)| {
                let (repeats, mut event) = (std::mem::take(repeats), sort.clone());
                (event.count, event.pid) = (repeats.count, repeats.pid);
                if let Some(traffic) = &mut event.traffic {
                    (traffic.sent, traffic.received) = (repeats.sent, repeats.received);
                }
                event
            })
            .collect()
    }
}

impl Repeats {
    fn add(&mut self, event: &Event) {
        let one_process = self.count == 0 || self.pid == event.pid;
        self.pid = event.pid.filter(|_| one_process);
        self.count = self.count.saturating_add(event.count);
        if let Some(traffic) = &event.traffic {
            self.sent = self.sent.saturating_add(traffic.sent);
            self.received = self.received.saturating_add(traffic.received);
        }
    }
}

/// Whether a confined command decides how many such events there are.
fn can_flood(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::FsRead | Kind::FsWrite | Kind::Network | Kind::Limit | Kind::Traffic
    )
}

fn without_target(event: Event) -> Event {
    Event {
        detail: Some(format!(
            "counted without targets, after {MAX_RECORDS_PER_RULE} records for this rule"
        )),
        report_only: event.report_only,
        traffic: event.traffic.map(|traffic| {
            let request = None;
            Box::new(Traffic {
                request,
                ..*traffic
            })
        }),
        count: event.count,
        ..Event::new(event.kind, event.decision, event.rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cordon_policy::Rule;

    fn refusal(key: &str, path: &str, pid: u32) -> Event {
        Event {
            path: Some(path.into()),
            pid: Some(pid),
            ..Event::new(Kind::FsWrite, Decision::Deny, Rule::built_in(key, "text"))
        }
    }

    #[test]
    fn the_first_is_due_at_once_and_its_repeats_become_one_count() {
        let mut folder = Folder::default();
        assert_eq!(folder.add(refusal("a", "/x", 7)), [refusal("a", "/x", 7)]);
        for _ in 0..999 {
            assert_eq!(folder.add(refusal("a", "/x", 7)), []);
        }
        let folded = Event {
            count: 999,
            ..refusal("a", "/x", 7)
        };
        assert_eq!(folder.drain(), [folded]);
        assert_eq!(folder.drain(), []);
    }

    #[test]
    fn repeats_from_several_processes_name_no_pid() {
        let mut folder = Folder::default();
        for pid in [1, 2, 3, 2] {
            folder.add(refusal("a", "/x", pid));
        }
        let folded = &folder.drain()[0];
        assert_eq!((folded.count, folded.pid), (3, None));
    }

    #[test]
    fn a_flood_of_different_targets_keeps_its_total_and_hides_no_other_rule() {
        let mut folder = Folder::default();
        let mut due = Vec::new();
        for n in 0..60_000 {
            due.extend(folder.add(refusal("a", &format!("/{}", n / 2), 1)));
            assert!(folder.seen.len() <= MAX_REMEMBERED);
        }
        due.extend(folder.drain());
        assert_eq!(due.iter().map(|event| event.count).sum::<u64>(), 60_000);
        assert!(due.len() <= 2 * MAX_RECORDS_PER_RULE as usize + 2);
        assert!(
            folder
                .add(refusal("b", "/y", 1))
                .contains(&refusal("b", "/y", 1))
        );
    }

    #[test]
    fn commands_are_never_folded() {
        let mut folder = Folder::default();
        let command = Event::new(Kind::Command, Decision::Allow, Rule::built_in("a", "b"));
        assert_eq!(folder.add(command.clone()).len(), 1);
        assert_eq!(folder.add(command).len(), 1);
    }
}
