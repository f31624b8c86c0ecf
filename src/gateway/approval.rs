//! How the gateway asks a person, and what it gets back.

use cordon_policy::Rule;
use cordon_policy::network::NetVerdict;
use cordon_protocol::approval::{Answer, Subject, ToolCall};
use cordon_protocol::net::Caller;
use tokio::sync::oneshot;

/// The session's way to a person, and its memory of what they said. No call waits for one.
pub trait Approver: Send + Sync {
    /// Whether the host is approved already, or somebody is there to ask.
    fn could_approve(&self, host: &str, port: Option<u16>, longest: Answer) -> bool;
    /// Dropping the receiver withdraws the question.
    fn ask(&self, request: ApprovalRequest) -> oneshot::Receiver<Result<Approval, Refusal>>;
    fn stands(&self, approval: &Approval) -> bool;
    /// Whether an answer can open a port of the host's loopback.
    fn opens_local_ports(&self) -> bool;
}

pub struct ApprovalRequest {
    pub subject: Subject,
    pub caller: Option<Caller>,
    /// The rule that wants a person.
    pub rule: Rule,
    pub longest: Answer,
    pub call: Option<ToolCall>,
}

#[derive(Debug, Clone)]
pub struct Approval {
    pub subject: Subject,
    pub lasts: Answer,
    /// Names the approval and the approver in the log.
    pub rule: Rule,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("nobody is there to ask")]
    Nobody,
    #[error("a person said no")]
    Declined,
    #[error("nobody answered in time")]
    TimedOut,
    #[error("there are too many questions")]
    TooMany,
    #[error("the question was withdrawn")]
    Withdrawn,
    #[error("you could not be asked: {0}")]
    Unaskable(String),
}

/// Whoever wrote an ask rule wants to be asked again, so no answer to one outlasts the session.
pub fn longest(verdict: NetVerdict<'_>) -> Answer {
    if verdict.is_unlisted() || verdict.is_guarded() {
        Answer::Always
    } else {
        Answer::Session
    }
}
