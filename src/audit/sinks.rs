//! Where a session's records go besides its own file: to the collector, which forwards them, or
//! else to a forwarder of the session's own.

use std::io;

use cordon_policy::Rule;
use cordon_policy::audit::{AuditPolicy, Collection, Forwarding};
use cordon_text::printable;

use super::collector::Client;
use super::forward::{Forwarder, spool};
use super::{Error, Record, Store};

#[derive(Default)]
pub(super) struct Sinks {
    collector: Option<Client>,
    /// The rule by which the work stops if the collector misses an event.
    pub required_by: Option<Rule>,
    /// Whether the end waits for the receivers.
    pub flushes: bool,
    lost: u64,
    first_failure: Option<io::Error>,
    forwarder: Option<Forwarder>,
    warnings: Vec<String>,
}

impl Sinks {
    /// Reaches the collector, if the session is to have one.
    pub fn connect(policy: &AuditPolicy) -> Result<Self, Error> {
        let mut sinks = Self::default();
        sinks.required_by = match &policy.collector {
            Collection::Required(rule) => Some(rule.clone()),
            _ if Client::is_adopted() => Some(Rule::built_in("--user", "root keeps the log")),
            Collection::Optional => None,
            Collection::Off => return Ok(sinks),
        };
        match (
            Client::open(sinks.required_by.is_some()),
            &sinks.required_by,
        ) {
            (Ok(client), _) => sinks.collector = Some(client),
            (Err(why), Some(rule)) => {
                let (rule, why) = (cite(rule), printable(why.to_string()));
                return Err(Error::NoCollector { rule, why });
            }
            (Err(why), None) => sinks.warn(format!("the collector missed this session: {why}")),
        }
        Ok(sinks)
    }

    /// The collector's name for the session.
    pub fn session(&self) -> Option<&str> {
        self.collector.as_ref().map(Client::session)
    }

    /// Call it once the session has its file.
    pub fn forward(&mut self, store: &Store, session: &str, to: &Forwarding) -> io::Result<()> {
        if self.collector.is_none() {
            spool::enqueue(store, session, to)?;
        }
        // Even with a collector, earlier sessions that had none may be waiting.
        let has_work = |protocol| spool::waiting(store, protocol).is_ok_and(|all| !all.is_empty());
        if to.destinations.iter().any(|to| has_work(to.protocol)) {
            match Forwarder::start(store) {
                Ok(forwarder) => self.forwarder = Some(forwarder),
                Err(why) => self.warn(format!("events wait in the spool: {why}")),
            }
        }
        Ok(())
    }

    pub fn record(&mut self, record: &Record) {
        if let Some(Err(error)) = self.collector.as_mut().map(|to| to.record(record)) {
            self.lost = self.lost.saturating_add(record.count);
            self.first_failure.get_or_insert(error);
        }
    }

    pub fn seal(&mut self) {
        if let Some(Err(error)) = self.collector.as_mut().map(Client::seal) {
            self.first_failure.get_or_insert(error);
        }
    }

    /// What the collector has missed, fit for a terminal.
    pub fn loss(&self) -> Option<String> {
        let why = self.first_failure.as_ref()?;
        Some(printable(match self.lost {
            0 => format!("the collector could not seal the session: {why}"),
            lost => format!("the collector missed {lost} event(s): {why}"),
        }))
    }

    /// Waits for the forwarder, and returns all that went wrong, fit for a terminal.
    pub fn finish(&mut self) -> Vec<String> {
        let mut warnings = std::mem::take(&mut self.warnings);
        warnings.extend(self.loss());
        if let Some(forwarder) = self.forwarder.take() {
            warnings.extend(forwarder.finish(self.flushes));
        }
        warnings
    }

    fn warn(&mut self, warning: String) {
        self.warnings.push(printable(warning));
    }
}

pub(super) fn cite(rule: &Rule) -> String {
    printable(format!("{rule} ({})", rule.origin))
}
