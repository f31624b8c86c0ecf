//! Chooses records.

use std::ops::Deref;
use std::path::PathBuf;

use cordon_policy::Decision;
use cordon_policy::network::{Host, HostPattern};
use globset::GlobMatcher;
use jiff::Timestamp;

use super::{Kind, Record};

/// A record must meet every condition, and one entry of each list that is not empty.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub kinds: Vec<Kind>,
    pub decisions: Vec<Decision>,
    /// Parts of the rule or of its source, in lower case.
    pub rules: Vec<String>,
    pub paths: Vec<PathFilter>,
    pub domains: Vec<HostPattern>,
}

/// A path and all beneath it. A name with a `*` or `[` in it may be meant either way.
#[derive(Debug, Clone)]
pub struct PathFilter {
    pub literal: PathBuf,
    pub glob: Option<GlobMatcher>,
}

impl Filter {
    pub fn admits(&self, record: &Record<impl Deref<Target = str>>) -> bool {
        let has_rule = |part: &String| {
            let texts = [&record.rule, &record.source];
            texts.iter().any(|text| text.to_lowercase().contains(part))
        };
        one_of(&self.kinds, |&kind| kind == record.kind)
            && one_of(&self.decisions, |&decision| decision == record.decision)
            && one_of(&self.rules, has_rule)
            && one_of(&self.paths, |path| path.covers(record))
            && one_of(&self.domains, |hosts| names_host(record, hosts))
            && self.is_in_time(record)
    }

    /// Whether it admits every record.
    pub fn is_empty(&self) -> bool {
        self.since.or(self.until).is_none()
            && self.kinds.is_empty()
            && self.decisions.is_empty()
            && self.rules.is_empty()
            && self.paths.is_empty()
            && self.domains.is_empty()
    }

    fn is_in_time(&self, record: &Record<impl Deref<Target = str>>) -> bool {
        self.since.or(self.until).is_none()
            || record.timestamp().is_some_and(|time| {
                self.since.is_none_or(|since| time >= since)
                    && self.until.is_none_or(|until| time < until)
            })
    }
}

impl PathFilter {
    fn covers(&self, record: &Record<impl Deref<Target = str>>) -> bool {
        record.exact_path().is_some_and(|path| {
            let matches = |glob: &GlobMatcher| path.ancestors().any(|path| glob.is_match(path));
            path.starts_with(&self.literal) || self.glob.as_ref().is_some_and(matches)
        })
    }
}

fn names_host(record: &Record<impl Deref<Target = str>>, hosts: &HostPattern) -> bool {
    let host = record.domain.as_ref().and_then(|name| name.parse().ok());
    host.is_some_and(|host: Host| hosts.matches(&host, record.port.unwrap_or(0)))
}

fn one_of<T>(choices: &[T], fits: impl FnMut(&T) -> bool) -> bool {
    choices.is_empty() || choices.iter().any(fits)
}
