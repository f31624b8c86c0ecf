//! What can be said of a record only by knowing its session.

use std::collections::HashMap;

use cordon_policy::Decision;

use super::{Finding, Kind, Record, Severity};

/// What a session may send to one host before that is a finding.
const LARGE_UPLOAD: u64 = 32 << 20;
/// Less than this is a request's head.
const SMALLEST_UPLOAD: u64 = 1 << 10;
/// Further hosts share one sum.
const MOST_HOSTS: usize = 1024;

pub(super) type Test = Box<dyn Fn(&Record) -> bool + Send>;

#[derive(Default)]
pub(super) struct Watch {
    pub is_routine: Option<Test>,
    /// The agent's model gets the whole conversation with every turn.
    pub models: Vec<(String, u16)>,
    has_tried_a_credential: bool,
    sent: HashMap<String, u64>,
    /// These two leave out what a report-only rule would have refused.
    pub worst: Severity,
    pub refusals: u64,
}

impl Watch {
    pub fn assess(&mut self, record: &mut Record) {
        let is_refused = record.decision == Decision::Deny || record.report_only;
        if is_refused && self.is_routine.as_ref().is_some_and(|test| test(record)) {
            (record.routine, record.finding) = (true, None);
            record.severity = Some(Severity::Info);
        }
        self.has_tried_a_credential |= record.finding == Some(Finding::CredentialRead);
        if let Some(finding) = self.upload(record) {
            (record.severity, record.finding) = (Some(finding.severity()), Some(finding));
        }
        if !record.report_only {
            self.worst = self.worst.max(record.severity());
        }
        if record.is_refusal() {
            self.refusals = self.refusals.saturating_add(record.count);
        }
    }

    fn upload(&mut self, record: &Record) -> Option<Finding> {
        let sent = record.bytes_sent.filter(|_| record.kind == Kind::Traffic)?;
        let mut host = record.domain.as_deref().unwrap_or_default();
        let is_model = |(name, port): &(String, u16)| name == host && record.port == Some(*port);
        if record.command_id.is_none() && self.models.iter().any(is_model) {
            return None;
        }
        if self.sent.len() >= MOST_HOSTS && !self.sent.contains_key(host) {
            host = "";
        }
        let total = self.sent.entry(host.to_owned()).or_default();
        let before = std::mem::replace(total, total.saturating_add(sent));
        let is_upload = sent >= SMALLEST_UPLOAD && Some(sent) > record.bytes_received;
        let is_large = before < LARGE_UPLOAD && *total >= LARGE_UPLOAD;
        match self.has_tried_a_credential {
            true if is_upload || is_large => Some(Finding::UploadAfterCredentialRead),
            _ => is_large.then_some(Finding::LargeUpload),
        }
    }
}

#[cfg(test)]
mod tests {
    use cordon_policy::Rule;

    use super::*;
    use crate::{Event, Traffic};

    fn finding(watch: &mut Watch, host: &str, sent: u64, received: u64) -> Option<Finding> {
        let mut record = Record::new(Event {
            domain: Some(host.to_owned()),
            port: Some(443),
            traffic: Some(Box::new(Traffic {
                sent,
                received,
                request: None,
            })),
            ..Event::new(Kind::Traffic, Decision::Allow, Rule::built_in("a", "b"))
        });
        watch.assess(&mut record);
        record.finding
    }

    #[test]
    fn an_upload_in_pieces_is_found_once_and_the_models_traffic_never() {
        let mut watch = Watch::default();
        watch.models.push(("model.test".to_owned(), 443));
        let found: Vec<_> = (0..64)
            .filter_map(|_| finding(&mut watch, "a.test", 1 << 20, 100))
            .collect();
        assert_eq!(found, [Finding::LargeUpload]);
        watch.has_tried_a_credential = true;
        assert_eq!(finding(&mut watch, "model.test", 1 << 30, 100), None);
        assert_eq!(finding(&mut watch, "b.test", 2000, 90_000), None);
        let upload = finding(&mut watch, "b.test", 9000, 5000);
        assert_eq!(upload, Some(Finding::UploadAfterCredentialRead));
    }
}
