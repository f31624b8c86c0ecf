//! The trees whose changes go to a draft, and what that does to the write rules.
//!
//! Nothing in a draft reaches the host until it is applied, and the rules judge it then. So most
//! write rules wait for that moment. What is hidden stays hidden.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::mirror::is_within;
use super::{Effect, FileRules, Layer, Rule, Verdict};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Drafting {
    /// The rule that sends every run to a draft.
    pub required: Option<Rule>,
    /// Each tree that the draft covers, with the folder that holds its layers. None in a run that
    /// changes the checkout itself.
    pub trees: Vec<(OsString, OsString)>,
    /// The write rules hold in the draft too.
    pub keeps_rules: bool,
    /// Something depends on the record of each refusal, so no write may pass the broker by.
    pub logs_all: bool,
}

impl Drafting {
    pub fn is_on(&self) -> bool {
        !self.trees.is_empty()
    }

    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        self.trees.iter().map(|(tree, _)| Path::new(tree))
    }

    /// Whether a change to `path` goes to the draft.
    pub fn holds(&self, path: &Path) -> bool {
        self.roots().any(|root| is_within(path, root))
    }

    /// Whether a change to `path` is judged only when the draft is applied.
    pub fn defers(&self, path: &Path) -> bool {
        !self.keeps_rules && self.holds(path)
    }

    /// A flag's deny cannot wait, since the apply is another command line.
    pub(super) fn write<'a>(&self, files: &'a FileRules, path: &Path) -> Verdict<'a> {
        let verdict = files.write(path);
        let waits = !verdict.allowed
            && !verdict.by_default
            && verdict.rule.origin.layer != Layer::Flag
            && self.defers(path);
        if waits { files.read(path) } else { verdict }
    }

    /// Whether every write in the draft can wait, so that no name needs to be looked at.
    pub fn defers_all(&self, files: &FileRules) -> bool {
        let mut denies = files.rules().filter(|rule| {
            !matches!(rule.effect, Effect::AllowRead | Effect::AllowWrite)
                && rule.rule.origin.layer == Layer::Flag
        });
        let is_aimed_here = denies.any(|deny| {
            let holds_it = |root: &Path| deny.is_glob && is_within(root, deny.base);
            self.holds(deny.base) || self.roots().any(holds_it)
        });
        let is_open = self.roots().all(|root| files.write(root).allowed);
        self.is_on() && !self.keeps_rules && is_open && !is_aimed_here
    }
}
