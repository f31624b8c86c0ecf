//! Finds the deny or ask that always decides before a permission rule, without comparing every rule
//! with every other.
//!
//! A rule can cover another only if each stretch between its wildcards occurs in the other's text.
//! So it is filed under one such stretch: that which the fewest rules share.

use std::collections::BTreeSet;

use cordon_policy::Decision;
use cordon_policy::network::wildcard;
use cordon_policy::tools::{Subject, ToolRule};
use rustc_hash::FxHashMap;

/// Longer stretches are filed in parts, which bounds the lookups for each byte of a rule.
const LONGEST: usize = 24;

#[derive(Default)]
pub struct Restrictions<'a> {
    by_stretch: FxHashMap<Vec<u8>, Vec<&'a ToolRule>>,
    lengths: BTreeSet<usize>,
}

impl<'a> Restrictions<'a> {
    pub fn new(rules: &'a [ToolRule]) -> Self {
        let mut filed = Self::default();
        for rule in rules.iter().filter(|rule| rule.decision != Decision::Allow) {
            let text = text(rule);
            let stretches = text
                .split('\0')
                .flat_map(|all| all.as_bytes().chunks(LONGEST));
            let crowd = |stretch: &&[u8]| filed.by_stretch.get(*stretch).map_or(0, Vec::len);
            if let Some(stretch) = stretches.min_by_key(crowd) {
                filed.lengths.insert(stretch.len());
                filed
                    .by_stretch
                    .entry(stretch.into())
                    .or_default()
                    .push(rule);
            }
        }
        filed
    }

    pub fn covering(&self, rule: &ToolRule) -> Option<&'a ToolRule> {
        let covers = |other: &&ToolRule| {
            other.decision > rule.decision
                && wildcard(&other.tool, &rule.tool)
                && match (&other.subject, &rule.subject) {
                    (Subject::Any, _) => true,
                    (Subject::Command(wide), Subject::Command(narrow)) => wide.covers(narrow),
                    (wide, narrow) => wide == narrow,
                }
        };
        if rule.decision == Decision::Deny {
            return None;
        }
        let text = text(rule);
        let stretches = self
            .lengths
            .iter()
            .flat_map(|&length| text.as_bytes().windows(length));
        let alike = stretches.filter_map(|stretch| self.by_stretch.get(stretch));
        alike.flatten().copied().find(covers)
    }
}

/// The rule with a NUL for each wildcard.
fn text(rule: &ToolRule) -> String {
    let tool = rule.tool.replace('*', "\0");
    match &rule.subject {
        Subject::Any => format!("{tool}("),
        Subject::Command(pattern) => format!("{tool}({}", pattern.outline()),
        subject => format!("{tool}({subject:?}"),
    }
}
