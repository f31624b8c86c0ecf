//! Chooses records.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use cordon_policy::Decision;
use cordon_policy::network::{Host, HostPattern};
use globset::GlobMatcher;
use jiff::Timestamp;

use super::severity::text;
use super::{Kind, Record, Severity};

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
    /// Names, or uids.
    pub users: Vec<String>,
    /// Machines, in any letter case.
    pub hosts: Vec<GlobMatcher>,
    /// A key, and the value that it must have, if any. A record must have each of the keys.
    pub labels: Vec<(String, Option<String>)>,
    /// The lowest.
    pub severity: Option<Severity>,
    pub report_only: bool,
}

/// A path and all beneath it. A name with a `*` or `[` in it may be meant either way.
#[derive(Debug, Clone)]
pub struct PathFilter {
    pub literal: PathBuf,
    pub glob: Option<GlobMatcher>,
    /// They are relative to the home of whoever's record it is. This is the reader's own.
    pub in_home: Option<PathBuf>,
}

impl Filter {
    /// `home` is the one that the record's session names.
    pub fn admits(&self, record: &Record<impl Deref<Target = str>>, home: Option<&Path>) -> bool {
        let has_rule = |part: &String| {
            let texts = [&record.rule, &record.source];
            texts.iter().any(|text| text.to_lowercase().contains(part))
        };
        one_of(&self.kinds, |&kind| kind == record.kind)
            && one_of(&self.decisions, |&decision| decision == record.decision)
            && one_of(&self.rules, has_rule)
            && one_of(&self.paths, |path| path.covers(record, home))
            && one_of(&self.domains, |hosts| names_host(record, hosts))
            && one_of(&self.users, |user| is_of(record, user))
            && one_of(&self.hosts, |hosts| is_from(record, hosts))
            && self.has_its_labels(record)
            && self.severity.is_none_or(|least| record.severity() >= least)
            && (record.report_only || !self.report_only)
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
            && self.users.is_empty()
            && self.hosts.is_empty()
            && self.labels.is_empty()
            && self.severity.is_none()
            && !self.report_only
    }

    fn has_its_labels(&self, record: &Record<impl Deref<Target = str>>) -> bool {
        self.labels.iter().all(|(key, _)| {
            let found = record.labels.as_ref().and_then(|labels| labels.get(key));
            let mut wanted = self.labels.iter().filter(|(other, _)| other == key);
            found.is_some() && wanted.any(|(_, value)| value.is_none() || value.as_ref() == found)
        })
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
    fn covers(&self, record: &Record<impl Deref<Target = str>>, home: Option<&Path>) -> bool {
        let Some(path) = record.exact_path() else {
            return false;
        };
        let Some(own) = &self.in_home else {
            return self.matches(&path);
        };
        let is_home = |dir: &&Path| match home {
            Some(home) => *dir == home,
            None => dir == own || looks_like_a_home(dir, text(&record.user)),
        };
        let mut homes = path.ancestors().filter(is_home);
        homes.any(|home| path.strip_prefix(home).is_ok_and(|rest| self.matches(rest)))
    }

    fn matches(&self, path: &Path) -> bool {
        let matches = |glob: &GlobMatcher| path.ancestors().any(|path| glob.is_match(path));
        path.starts_with(&self.literal) || self.glob.as_ref().is_some_and(matches)
    }
}

/// For an older log, which does not say.
fn looks_like_a_home(dir: &Path, user: &str) -> bool {
    let is_among_homes = |parent: &Path| parent.ends_with("home") || parent == "/Users";
    dir == "/root"
        || dir.parent().is_some_and(is_among_homes)
        || dir.file_name().is_some_and(|name| name == user)
}

fn is_of(record: &Record<impl Deref<Target = str>>, user: &str) -> bool {
    record.user.as_deref() == Some(user) || record.uid.is_some_and(|uid| user.parse() == Ok(uid))
}

/// A machine goes by its full name, and by the first part of that.
fn is_from(record: &Record<impl Deref<Target = str>>, hosts: &GlobMatcher) -> bool {
    record.host.as_deref().is_some_and(|host| {
        hosts.is_match(host) || hosts.is_match(host.split('.').next().unwrap_or(host))
    })
}

fn names_host(record: &Record<impl Deref<Target = str>>, hosts: &HostPattern) -> bool {
    let host = record.domain.as_ref().and_then(|name| name.parse().ok());
    host.is_some_and(|host: Host| hosts.matches(&host, record.port.unwrap_or(0)))
}

fn one_of<T>(choices: &[T], fits: impl FnMut(&T) -> bool) -> bool {
    choices.is_empty() || choices.iter().any(fits)
}
