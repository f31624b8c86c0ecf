//! `agent.note`: what an agent does where the supervisor does not see it. It decides nothing.

use std::path::PathBuf;

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_protocol::control::Fault;
use serde::Deserialize;
use serde_json::json;

use super::{Call, RpcResult};
use crate::Live;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params {
    prompt: Option<String>,
    tool: Option<String>,
    path: Option<PathBuf>,
    conversation: Option<String>,
}

pub fn note(mut call: Call) -> RpcResult {
    let Params {
        prompt,
        tool,
        path,
        conversation,
    } = call.params()?;
    let conversation = conversation.and_then(|id| uuid::Uuid::try_parse(&id).ok());
    if let Some((choices, id)) = call.live.choices().zip(conversation) {
        *super::lock(&choices.conversation) = Some(id);
    }
    match (prompt, tool) {
        (Some(prompt), None) => log_prompt(&call.live, &prompt),
        (None, Some(tool)) if path.as_ref().is_none_or(|it| it.as_os_str().len() <= 4096) => {
            let rule = Rule::built_in("audit", "the agent's own word");
            call.live.log.record(Event {
                operation: Some(format!("{tool:.100}")),
                path: path.map(|path| call.directory(Some(&path))),
                ..Event::new(Kind::Tool, Decision::Allow, rule)
            });
        }
        _ => return Err(Fault::params("give `prompt`, or `tool` and a `path`")),
    }
    Ok(json!({}))
}

pub(super) fn log_prompt(live: &Live, text: &str) {
    let logs_text = live.context().policy.audit.logs_prompts;
    let rule = Rule::built_in("cordon.audit.prompts", &logs_text.to_string());
    live.log.record(Event {
        detail: logs_text.then(|| text.to_owned()),
        ..Event::new(Kind::Prompt, Decision::Allow, rule)
    });
}
