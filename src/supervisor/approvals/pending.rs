//! The life of one question: posed, attended by a thread of its own, and settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_audit::Event;
use cordon_gateway::{ApprovalRequest, Refusal};
use cordon_policy::Decision;
use cordon_protocol::approval::{Answer, Question, QuestionUpdate, Subject};
use tokio::sync::oneshot::Sender;

use super::respondent::{ApproveCommand, Respondent};
use super::{Approvals, BadAnswer, Grant, Outcome, Pending, State, approval, event};

/// How soon it is noticed that the asker, or all who could answer, have gone.
const GLANCE: Duration = Duration::from_millis(50);

impl Pending {
    /// Connections to one host share a question. Each command and request has its own, since one
    /// yes must not run it twice.
    pub(super) fn covers(&self, request: &ApprovalRequest) -> bool {
        matches!(request.subject, Subject::Host { .. } | Subject::Port { .. })
            && self.request.subject == request.subject
            && self.request.rule == request.rule
    }

    fn tell(&self, state: &State, update: &QuestionUpdate) {
        for respondent in state.listeners.iter().chain(&self.called) {
            respondent.tell(update);
        }
    }

    fn settle(self, state: &State, answer: Answer, outcome: &Outcome) {
        let id = self.question.id;
        self.tell(state, &QuestionUpdate::Settled { id, answer });
        for waiter in self.waiters {
            let _ = waiter.send(outcome.clone());
        }
    }

    fn event(&self, operation: &str, decision: Decision, detail: String) -> Event {
        let caller = self.request.caller.as_ref();
        Event {
            process: caller.map(|caller| caller.process.clone()),
            pid: caller.map(|caller| caller.pid).filter(|pid| *pid != 0),
            detail: Some(format!("question {}{detail}", self.question.id)),
            ..event(
                &self.request.subject,
                operation,
                decision,
                self.request.rule.clone(),
            )
        }
    }
}

impl Approvals {
    pub(super) fn pose(
        &self,
        state: &mut State,
        request: ApprovalRequest,
        waiter: Sender<Outcome>,
    ) {
        let connections = self.call_all();
        let Some(this) = self
            .this
            .upgrade()
            .filter(|_| !connections.is_empty() || state.has_listeners())
        else {
            return drop(waiter.send(Err(Refusal::Nobody)));
        };
        state.last_id += 1;
        let (id, now) = (state.last_id, Instant::now());
        let question = Question {
            id,
            session: self.log.session().to_owned(),
            workspace: self.workspace.to_string_lossy().into_owned(),
            subject: request.subject.clone(),
            process: request.caller.as_ref().map(|caller| caller.process.clone()),
            rule: request.rule.to_string(),
            source: request.rule.origin.to_string(),
            longest: request.longest,
            timeout: state.timeout.as_secs(),
            call: request.call.clone(),
        };
        let called = connections.into_iter().filter_map(|connection| {
            let this = Arc::clone(&this);
            let take = move |answer, approver: &str| this.answer(id, answer, approver).ok();
            Some(Arc::new(ApproveCommand::new(connection, take).ok()?) as Arc<dyn Respondent>)
        });
        let called = called.collect();
        let pending = Pending {
            question,
            request,
            waiters: vec![waiter],
            called,
        };
        let deadline = now + state.timeout;
        let thread = std::thread::Builder::new().name("question".into());
        if thread.spawn(move || this.attend(id, deadline)).is_err() {
            return pending.settle(state, Answer::No, &Err(Refusal::TooMany));
        }
        self.log
            .record(pending.event("ask", Decision::Ask, String::new()));
        pending.tell(
            state,
            &QuestionUpdate::Asked(Box::new(pending.question.clone())),
        );
        state.recent.push_back(now);
        state.pending.insert(id, pending);
    }

    /// Gives the question up once no answer can come, or none is wanted.
    fn attend(&self, id: u64, deadline: Instant) {
        let refusal = loop {
            std::thread::sleep(GLANCE);
            let mut state = self.state();
            let has_listeners = state.has_listeners();
            let Some(pending) = state.pending.get_mut(&id) else {
                return;
            };
            pending.waiters.retain(|waiter| !waiter.is_closed());
            if pending.waiters.is_empty() {
                break Refusal::Withdrawn;
            } else if Instant::now() >= deadline {
                break Refusal::TimedOut;
            } else if !has_listeners && pending.called.iter().all(|called| called.is_gone()) {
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
        let subject = pending.request.subject.clone();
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
        pending.settle(&state, answer, &outcome);
        Ok(answer)
    }

    /// Approves what nobody is asking about just now, and gives the approval's id.
    pub(crate) fn grant(&self, subject: &Subject, lasts: Answer, approver: &str) -> Option<String> {
        let mut state = self.state();
        let id = self.keep(&mut state, subject, lasts, approver)?;
        state.declined.remove(subject);
        let rule = approval(subject.clone(), lasts, approver, Some(&id)).rule;
        self.log.record(Event {
            approver: Some(approver.to_owned()),
            ..event(subject, "grant", Decision::Allow, rule)
        });
        Some(id)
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

    pub(crate) fn give_up(&self, id: u64, refusal: Refusal) {
        let mut state = self.state();
        if let Some(pending) = state.pending.remove(&id) {
            self.log
                .record(pending.event("answer", Decision::Deny, format!(": {refusal}")));
            pending.settle(&state, Answer::No, &Err(refusal));
        }
    }
}
