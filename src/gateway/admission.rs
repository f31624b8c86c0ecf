//! Admits a connection or a request, and holds it while a person is asked.

use cordon_policy::network::{NetVerdict, NetworkPolicy, Request};
use cordon_policy::{Decision, Rule};
use cordon_protocol::approval::{Answer, Subject};

use super::approval::{Approval, ApprovalRequest, Approver, Refusal, longest};
use super::gate::{Attempt, Failure};

/// The longest method and path together that a person is shown. Nothing is shown in part.
const LONGEST_REQUEST: usize = 1000;

/// A query often holds a secret.
fn loggable(method: &str, path: &str) -> String {
    format!(
        "{method:.20} {:.200}",
        path.split('?').next().unwrap_or(path)
    )
}

impl Attempt<'_> {
    /// Whether the target is allowed, or may yet be approved.
    pub fn has_a_chance(&self) -> bool {
        let (policy, host) = (self.gate.policy(), &self.target.host);
        let verdict = policy.decide(host, self.port());
        verdict.allowed()
            || self
                .approver(&policy, None, verdict)
                .is_some_and(|approver| {
                    approver.could_approve(&self.asked_host(&policy), self.port(), longest(verdict))
                })
    }

    /// Logs the refusal of a target that has no chance.
    pub fn turn_away(&self) {
        let (policy, host) = (self.gate.policy(), &self.target.host);
        let verdict = policy.decide(host, self.port());
        if !verdict.allowed() {
            self.refuse_by(verdict, host, None);
        }
    }

    /// Judges the target by its name, and gives the rule or the approval that allows it.
    pub async fn admit(&self) -> Result<Rule, Failure> {
        let (host, port) = (&self.target.host, self.target.port);
        let mut approval = self
            .passage
            .and_then(|passage| passage.approval(self.target));
        // The policy may change while a person thinks, so it is read again after each answer.
        loop {
            let policy = self.gate.policy();
            let verdict = policy.decide(host, Some(port));
            if verdict.allowed() {
                self.note(&policy, |_| {});
                self.record_trial(policy.would_refuse(host, Some(port)), || None);
                return Ok(verdict.rule.clone());
            }
            let approver = self.approver(&policy, None, verdict);
            let Some((approver, passage)) = approver.zip(self.passage) else {
                return Err(self.refuse_by(verdict, host, None));
            };
            if let Some(approval) =
                approval.filter(|a| a.lasts <= longest(verdict) && approver.stands(a))
            {
                passage.rely_on(&policy, self.target, &approval);
                self.record_trial(policy.would_refuse(host, Some(port)), || None);
                return Ok(approval.rule);
            }
            let subject = Subject::Host {
                host: self.asked_host(&policy),
                port,
            };
            approval = Some(
                self.plead(approver, subject, verdict, longest(verdict))
                    .await?,
            );
        }
    }

    /// Judges one request to a target that was admitted. `path` comes with its query.
    pub async fn admit_request(
        &self,
        request: &Request,
        method: &str,
        path: &str,
    ) -> Result<(), Failure> {
        let (host, port) = (&self.target.host, self.target.port);
        let mut is_approved = false;
        loop {
            let policy = self.gate.policy();
            let Some(verdict) = policy.objection(host, port, request) else {
                let rule = policy.would_refuse_request(host, port, request);
                self.record_trial(rule, || Some(loggable(method, path)));
                return Ok(());
            };
            let approver = self.approver(&policy, Some(request), verdict);
            let Some(approver) = approver.filter(|_| method.len() + path.len() <= LONGEST_REQUEST)
            else {
                return Err(self.refuse_by(verdict, host, Some(loggable(method, path))));
            };
            if is_approved {
                return Ok(());
            }
            let (host, method, path) = (host.to_string(), method.to_owned(), path.to_owned());
            self.plead(
                approver,
                Subject::Request {
                    host,
                    port,
                    method,
                    path,
                },
                verdict,
                Answer::Once,
            )
            .await?;
            is_approved = true;
        }
    }

    fn approver(
        &self,
        policy: &NetworkPolicy,
        request: Option<&Request>,
        verdict: NetVerdict<'_>,
    ) -> Option<&dyn Approver> {
        let approver = self.gate.rules.approver.get()?;
        let may_ask = policy.may_ask(&self.target.host, self.port(), request, verdict)
            || request.is_none() && self.is_local(policy);
        may_ask.then_some(&**approver)
    }

    /// Whether it is for a port of the host's loopback that a person's yes may open.
    pub fn is_local(&self, policy: &NetworkPolicy) -> bool {
        self.port().is_some() && self.gate.rules.may_open_local(policy, self.target)
    }

    /// One answer covers every way of writing the loopback address.
    fn asked_host(&self, policy: &NetworkPolicy) -> String {
        match self.is_local(policy) {
            true => "localhost".to_owned(),
            false => self.target.host.to_string(),
        }
    }

    async fn plead(
        &self,
        approver: &dyn Approver,
        subject: Subject,
        verdict: NetVerdict<'_>,
        longest: Answer,
    ) -> Result<Approval, Failure> {
        let request = match &subject {
            Subject::Request { method, path, .. } => Some(loggable(method, path)),
            _ => None,
        };
        let (caller, rule) = (self.caller.cloned(), verdict.rule.clone());
        let answered = approver
            .ask(ApprovalRequest {
                subject,
                caller,
                rule,
                longest,
                call: None,
            })
            .await;
        answered
            .unwrap_or(Err(Refusal::Withdrawn))
            .map_err(|refusal| {
                // An unlisted host with nobody there is the everyday refusal, and needs no remark.
                let is_notable = refusal != Refusal::Nobody || verdict.decision == Decision::Ask;
                let parts = request
                    .into_iter()
                    .chain(is_notable.then(|| refusal.to_string()));
                self.refuse_by(
                    verdict,
                    &self.target.host,
                    parts.reduce(|a, b| a + ": " + &b),
                )
            })
    }
}
