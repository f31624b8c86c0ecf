//! What all connections share, and the one place where a decision is logged and worded.

use std::sync::{Arc, Mutex};

use cordon_audit::{Event, Kind, Log};
use cordon_policy::network::{Host, NetVerdict, NetworkPolicy};
use cordon_policy::{Decision, Rule};
use cordon_protocol::net::Caller;
use cordon_text::printable;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::arrivals::Arrivals;
use super::credentials::Secrets;
use super::names::Names;
use super::relay::Relay;
use super::resolver::Resolver;
use super::rules::{Passage, Reach, Rules};
use super::stream::Activity;
use super::target::Target;
use super::tls::Tls;
use super::traffic::Meter;
use super::upstream::Routes;

pub struct Gate {
    pub rules: Arc<Rules>,
    pub log: Log,
    pub routes: Routes,
    pub secrets: Secrets,
    pub tls: Tls,
    pub resolver: Resolver,
    pub names: Mutex<Names>,
    pub arrivals: Arrivals,
    pub relay: Relay,
    pub capacity: usize,
    pub slots: Arc<Semaphore>,
}

/// One accepted connection.
pub struct Client {
    pub gate: Arc<Gate>,
    pub caller: Option<Caller>,
    pub activity: Activity,
    pub meter: Meter,
    pub passage: Arc<Passage>,
    pub _slot: OwnedSemaphorePermit,
}

/// How the client asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Via {
    Http,
    Connect,
    Socks,
    Transparent,
    Dns,
    Listen,
}

/// Who wants to reach what.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub gate: &'a Gate,
    pub caller: Option<&'a Caller>,
    /// `None` while there is no connection yet, and so nothing to hold or to close.
    pub passage: Option<&'a Arc<Passage>>,
    pub target: &'a Target,
    pub via: Via,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{what} is refused by {rule}")]
    Refused {
        what: String,
        rule: String,
        remedy: String,
    },
    #[error("cannot reach {target}: {cause}")]
    Unreachable {
        target: Target,
        cause: std::io::Error,
    },
}

impl Gate {
    pub fn new(
        rules: Arc<Rules>,
        log: Log,
        routes: Routes,
        secrets: Secrets,
        tls: Tls,
        capacity: usize,
    ) -> Self {
        Self {
            rules,
            log,
            routes,
            secrets,
            tls,
            resolver: Resolver::default(),
            names: Mutex::default(),
            arrivals: Arrivals::default(),
            relay: Relay::default(),
            capacity,
            slots: Arc::new(Semaphore::new(capacity)),
        }
    }

    /// The policy in force. Hold it for one decision, and no longer.
    pub fn policy(&self) -> Arc<NetworkPolicy> {
        self.rules.policy()
    }

    /// A place for one more connection.
    pub fn slot(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.slots).try_acquire_owned().ok()
    }

    pub fn record_full(&self, caller: Option<&Caller>) {
        let text = format!("at most {} open connections", self.capacity);
        self.log.record(Event {
            process: caller.map(|caller| caller.process.clone()),
            pid: caller.map(|caller| caller.pid),
            ..Event::new(
                Kind::Limit,
                Decision::Deny,
                Rule::built_in("gateway", &text),
            )
        });
    }
}

impl Client {
    /// Counts the bytes that move from now on for `target`, which was admitted.
    pub fn count_for(&self, target: &Target, via: Via, request: Option<(&str, &str)>) {
        let policy = self.gate.policy();
        let verdict = policy.decide(&target.host, Some(target.port));
        let event = match verdict.allowed() {
            true => self
                .attempt(target, via)
                .event(Decision::Allow, verdict.rule),
            false => {
                let rule = Rule::built_in(Rule::APPROVAL, "it was let through");
                self.attempt(target, via).event(Decision::Allow, &rule)
            }
        };
        let cut = |(method, path): (&str, &str)| (format!("{method:.20}"), format!("{path:.200}"));
        self.meter.begin(event, request.map(cut));
    }

    pub fn attempt<'a>(&'a self, target: &'a Target, via: Via) -> Attempt<'a> {
        Attempt {
            gate: &self.gate,
            caller: self.caller.as_ref(),
            passage: Some(&self.passage),
            target,
            via,
        }
    }
}

impl Attempt<'_> {
    /// Logs and words the policy's refusal of `host`, which is the target or where it leads.
    pub fn refuse_by(
        &self,
        verdict: NetVerdict<'_>,
        host: &Host,
        detail: Option<String>,
    ) -> Failure {
        let remedy = self.gate.policy().remedy(host, self.port(), verdict);
        let unasked =
            (verdict.decision == Decision::Ask).then(|| "nobody is there to ask".to_owned());
        self.refuse(verdict.rule, detail.or(unasked), remedy)
    }

    pub fn refuse(&self, rule: &Rule, detail: Option<String>, remedy: String) -> Failure {
        let policy = self.gate.policy();
        let mut reasons = policy.options.reasons.iter();
        let reason = reasons.find(|(text, _)| *text == rule.text);
        let reason = reason.map_or(String::new(), |(_, reason)| format!(": {reason}"));
        let what = match &detail {
            Some(detail) => format!("{} ({detail})", self.target),
            None => self.target.to_string(),
        };
        let failure = Failure::Refused {
            what: printable(what),
            rule: printable(format!("{rule} ({}){reason}", rule.origin)),
            remedy: printable(&remedy),
        };
        self.gate.log.record(Event {
            detail,
            remedy: Some(remedy),
            ..self.event(Decision::Deny, rule)
        });
        failure
    }

    /// Records something about the way to the target, which `judge` has let through.
    pub fn note(&self, judge: &Arc<NetworkPolicy>, change: impl FnOnce(&mut Reach)) {
        if let Some(passage) = self.passage {
            passage.note(judge, self.target, change);
        }
    }

    pub fn record_allowed(&self, rule: &Rule, detail: Option<String>) {
        self.gate.log.record(Event {
            detail,
            ..self.event(Decision::Allow, rule)
        });
    }

    /// Logs that a report-only rule would have refused what is let through.
    pub fn record_trial(&self, rule: Option<&Rule>, detail: impl FnOnce() -> Option<String>) {
        if let Some(rule) = rule {
            self.gate.log.record(Event {
                detail: detail(),
                ..self.event(Decision::Deny, rule).only_reported()
            });
        }
    }

    pub fn unreachable(&self, cause: std::io::Error) -> Failure {
        let target = self.target.clone();
        Failure::Unreachable { target, cause }
    }

    pub fn port(&self) -> Option<u16> {
        (self.via != Via::Dns).then_some(self.target.port)
    }

    fn event(&self, decision: Decision, rule: &Rule) -> Event {
        let operation = match self.via {
            Via::Http => "HTTP",
            Via::Connect => "CONNECT",
            Via::Socks => "SOCKS",
            Via::Transparent => "connect",
            Via::Dns => "resolve",
            Via::Listen => "listen",
        };
        Event {
            domain: Some(self.target.host.to_string()),
            port: self.port(),
            process: self.caller.map(|caller| caller.process.clone()),
            command_id: self.caller.and_then(|caller| caller.command_id),
            pid: self.caller.map(|caller| caller.pid),
            operation: Some(operation.to_owned()),
            ..Event::new(Kind::Network, decision, rule.clone())
        }
    }
}
