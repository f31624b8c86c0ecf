//! The life of one question: posed, attended by a thread of its own, and settled.

use std::time::{Duration, Instant};

use cordon_audit::Event;
use cordon_gateway::{Plea, Refusal};
use cordon_policy::Decision;
use cordon_protocol::approval::{Answer, Call, Question, Subject, VERSION};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::json;
use tokio::sync::oneshot::Sender;

use super::socket::{self, Connection};
use super::{Approvals, Grant, Outcome, State, approval, event};

/// How soon it is noticed that a question was answered elsewhere, or that its asker has gone.
const GLANCE: Duration = Duration::from_millis(50);

pub struct Pending {
    pub question: Question,
    plea: Plea,
    pub waiters: Vec<Sender<Outcome>>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadAnswer {
    #[error("that question is not waiting for an answer")]
    Settled,
    #[error("the longest answer to that question is \"{}\"", .0.word())]
    TooLong(Answer),
}

impl Pending {
    /// Connections to one host share a question. Each command and request has its own, since one
    /// yes must not run it twice.
    pub fn covers(&self, plea: &Plea) -> bool {
        matches!(plea.subject, Subject::Host { .. })
            && self.plea.subject == plea.subject
            && self.plea.rule == plea.rule
    }

    fn event(&self, operation: &str, decision: Decision, detail: String) -> Event {
        let caller = self.plea.caller.as_ref();
        Event {
            process: caller.map(|caller| caller.process.clone()),
            pid: caller.map(|caller| caller.pid),
            detail: Some(format!("question {}{detail}", self.question.id)),
            ..event(
                &self.plea.subject,
                operation,
                decision,
                self.plea.rule.clone(),
            )
        }
    }
}

impl Approvals {
    pub(super) fn pose(&self, state: &mut State, plea: Plea, waiter: Sender<Outcome>) {
        let mut lines = socket::call_all(&self.state_dir);
        let Some(this) = self
            .this
            .upgrade()
            .filter(|_| !lines.is_empty() || state.has_listeners())
        else {
            return drop(waiter.send(Err(Refusal::Nobody)));
        };
        state.last_id += 1;
        let (id, now) = (state.last_id, Instant::now());
        let question = Question {
            id,
            session: self.log.session().to_owned(),
            workspace: self.workspace.to_string_lossy().into_owned(),
            subject: plea.subject.clone(),
            process: plea.caller.as_ref().map(|caller| caller.process.clone()),
            rule: plea.rule.to_string(),
            source: plea.rule.origin.to_string(),
            longest: plea.longest,
            timeout: state.timeout.as_secs(),
            call: plea.call.clone(),
        };
        let mut call = Call {
            v: VERSION,
            question: question.clone(),
            terminal: socket::terminal(),
        };
        // The connection never blocks, and so takes only what fits in its buffer.
        call.question.call.take_if(|told| {
            serde_json::to_vec(told).is_ok_and(|bytes| bytes.len() > socket::MAX_MESSAGE / 2)
        });
        lines.retain_mut(|line| line.send(&call).is_ok());
        let deadline = now + state.timeout;
        let thread = std::thread::Builder::new().name("question".into());
        if thread
            .spawn(move || this.attend(id, lines, deadline))
            .is_err()
        {
            return drop(waiter.send(Err(Refusal::TooMany)));
        }
        let pending = Pending {
            question,
            plea,
            waiters: vec![waiter],
        };
        self.log
            .record(pending.event("ask", Decision::Ask, String::new()));
        for peer in &state.listeners {
            peer.notify("approvals.asked", &pending.question);
        }
        state.recent.push_back(now);
        state.pending.insert(id, pending);
    }

    /// Hangs up on every `cordon approve` when the question is settled.
    fn attend(&self, id: u64, mut lines: Vec<Connection>, deadline: Instant) {
        let refusal = loop {
            let mut fds: Vec<_> = lines
                .iter()
                .map(|line| PollFd::new(line, PollFlags::IN))
                .collect();
            let _ = poll(&mut fds, Timespec::try_from(GLANCE).ok().as_ref());
            lines.retain_mut(|line| match line.receive() {
                Ok(Some(answer)) => {
                    if let Ok(receipt) = self.answer(id, answer, &line.approver()) {
                        let _ = line.send(&receipt);
                    }
                    false
                }
                other => other.is_ok(),
            });
            let mut state = self.state();
            let Some(pending) = state.pending.get_mut(&id) else {
                return;
            };
            pending.waiters.retain(|waiter| !waiter.is_closed());
            if pending.waiters.is_empty() {
                break Refusal::Withdrawn;
            } else if Instant::now() >= deadline {
                break Refusal::TimedOut;
            } else if lines.is_empty() && !state.has_listeners() {
                break Refusal::Nobody;
            }
        };
        self.give_up(id, refusal);
    }

    /// Settles a question, and gives the answer that took effect.
    pub fn answer(&self, id: u64, answer: Answer, approver: &str) -> Result<Answer, BadAnswer> {
        let mut state = self.state();
        let longest = state
            .pending
            .get(&id)
            .ok_or(BadAnswer::Settled)?
            .question
            .longest;
        if answer > longest {
            return Err(BadAnswer::TooLong(longest));
        }
        let pending = state.pending.remove(&id).ok_or(BadAnswer::Settled)?;
        let subject = pending.plea.subject.clone();
        let (answer, grant) = match answer {
            Answer::No | Answer::Once => (answer, None),
            _ => match self.keep(&mut state, &subject, answer, approver) {
                Some(id) => (answer, Some(id)),
                None => (Answer::Once, None),
            },
        };
        let (decision, outcome) = if answer == Answer::No {
            state.declined.insert(subject, Instant::now());
            (Decision::Deny, Err(Refusal::Declined))
        } else {
            (
                Decision::Allow,
                Ok(approval(subject, answer, approver, grant.as_deref())),
            )
        };
        let stored = grant.map_or(String::new(), |id| format!(", approval {id}"));
        self.log.record(Event {
            approver: Some(approver.to_owned()),
            ..pending.event("answer", decision, format!(": {}{stored}", answer.word()))
        });
        tell(&state, pending, answer, &outcome);
        Ok(answer)
    }

    /// Gives the stored approval's id.
    fn keep(
        &self,
        state: &mut State,
        subject: &Subject,
        lasts: Answer,
        approver: &str,
    ) -> Option<String> {
        let grant = Grant::new(
            &self.workspace,
            subject.clone(),
            lasts,
            self.log.session(),
            approver,
        );
        let file = self.store.save(&grant).ok()?;
        if lasts == Answer::Session {
            state.held.insert(grant.id.clone(), file);
        }
        Some(grant.id)
    }

    pub(super) fn give_up(&self, id: u64, refusal: Refusal) {
        let mut state = self.state();
        if let Some(pending) = state.pending.remove(&id) {
            self.log
                .record(pending.event("answer", Decision::Deny, format!(": {refusal}")));
            tell(&state, pending, Answer::No, &Err(refusal));
        }
    }
}

fn tell(state: &State, pending: Pending, answer: Answer, outcome: &Outcome) {
    for peer in &state.listeners {
        peer.notify(
            "approvals.settled",
            &json!({"id": pending.question.id, "answer": answer}),
        );
    }
    for waiter in pending.waiters {
        let _ = waiter.send(outcome.clone());
    }
}
