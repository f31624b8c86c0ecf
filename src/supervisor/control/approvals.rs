//! Holds a call while a person is asked, and the `approvals.*` methods by which one answers.

use std::time::Duration;

use cordon_gateway::{ApprovalRequest, Approver, Refusal};
use cordon_policy::Rule;
use cordon_policy::tools::Mode;
use cordon_protocol::approval::{Answer, QuestionUpdate, Subject, ToolCall};
use cordon_protocol::control::Fault;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot::error::TryRecvError;

use super::{Call, Nothing, Peer, RpcResult};
use crate::approvals::{BadAnswer, Respondent, user_name};

/// Waits for a person, and gives the approval as a rule, or why there is none.
pub fn ask(
    call: &Call,
    subject: Subject,
    rule: &Rule,
    longest: Answer,
    told: Option<ToolCall>,
) -> Result<Rule, String> {
    let Call { live, peer, .. } = call;
    if live.context().policy.tools.mode == Mode::DontAsk {
        return Err("the permission mode is dontAsk".to_owned());
    }
    let mut answer = live.approvals.ask(ApprovalRequest {
        subject,
        caller: None,
        rule: rule.clone(),
        longest,
        call: told,
    });
    let outcome = loop {
        match answer.try_recv() {
            Ok(outcome) if !peer.is_gone() => break outcome,
            Err(TryRecvError::Empty) if !peer.is_gone() => {
                std::thread::sleep(Duration::from_millis(20))
            }
            _ => break Err(Refusal::Withdrawn),
        }
    };
    outcome
        .map(|approval| approval.rule)
        .map_err(|refusal| match refusal {
            Refusal::Nobody => {
                format!("{refusal} (the user can run `cordon approve` in another terminal)")
            }
            _ => refusal.to_string(),
        })
}

impl Respondent for Peer {
    fn tell(&self, update: &QuestionUpdate) {
        let encoded = json!(update);
        let method = encoded["method"].as_str().unwrap_or_default();
        self.notify(method, &encoded["params"]);
    }

    fn is_gone(&self) -> bool {
        Peer::is_gone(self)
    }
}

pub(super) fn who(call: &Call) -> String {
    format!("{} (protocol client, pid {})", user_name(), call.peer.pid)
}

pub fn listen(mut call: Call) -> RpcResult {
    call.params::<Nothing>()?;
    Ok(json!({"questions": call.live.approvals.listen(call.peer.clone())}))
}

pub fn answer(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: u64,
        answer: Answer,
    }
    let Params { id, answer } = call.params()?;
    match call.live.approvals.answer(id, answer, &who(&call)) {
        Ok(taken) => Ok(json!({"answer": taken})),
        Err(error @ BadAnswer::Settled) => Err(Fault::new(Fault::NOT_FOUND, error)),
        Err(error) => Err(Fault::params(error)),
    }
}

pub fn list(mut call: Call) -> RpcResult {
    call.params::<Nothing>()?;
    Ok(json!({"approvals": call.live.approvals.list()}))
}

pub fn revoke(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: String,
    }
    let Params { id } = call.params()?;
    let revoked = call.live.approvals.revoke(&id, &who(&call));
    revoked.map_err(|error| Fault::new(Fault::NOT_FOUND, format_args!("{error:#}")))?;
    Ok(json!({}))
}
