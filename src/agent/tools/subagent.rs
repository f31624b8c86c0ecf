//! `Agent`. A sub-agent's calls go to the same supervisor under the same policy, and its tools are
//! some of its parent's, so it can never do more.

use anyhow::{Context as _, ensure};
use cordon_protocol::agent::new_id;
use serde_json::{Value, json};

use super::{Call, Output, contained};
use crate::agent::{Agent, Role};
use crate::context::subagents::Kind;
use crate::conversation::Conversation;
use crate::message::Block;
use crate::tool::Tool;

pub const USUAL: &str = "general-purpose";
/// The most of a report that the parent is shown, in bytes.
const LONGEST: usize = 50_000;

fn has(kind: &Kind, tool: &Tool) -> bool {
    !tool.is_for_main && kind.may_use(&tool.name) && (tool.is_harmless() || !kind.only_reads)
}

impl Agent<'_> {
    pub(super) fn subagent_only_reads(&self, input: &Value) -> bool {
        let kind = self
            .session
            .subagents
            .get(input["subagent_type"].as_str().unwrap_or(USUAL));
        kind.is_some_and(|kind| {
            self.tools()
                .iter()
                .all(|tool| tool.only_reads || !has(kind, tool))
        })
    }

    pub(super) fn delegate(&self, call: &Call) -> anyhow::Result<Output> {
        let (name, kinds) = (call.text("subagent_type"), &self.session.subagents);
        let known = || {
            format!(
                "there is no sub-agent \"{name}\": choose from {}",
                json!(kinds.keys().collect::<Vec<_>>())
            )
        };
        let kind = kinds.get(name).with_context(known)?;
        ensure!(
            !call.text("prompt").trim().is_empty(),
            "the prompt is empty"
        );
        let role = Role::Sub {
            call: call.id.to_owned(),
            kind: name.to_owned(),
            id: new_id(),
        };
        let model = call.input["model"].as_str().or(kind.model.as_deref());
        let kept = kind.clone();
        let mut child = self.child(role, &kind.prompt, model, move |tool| has(&kept, tool));
        child.max_turns = child.max_turns.into_iter().chain(kind.max_turns).min();

        let mut conversation = Conversation::default();
        let mut first = child.hooks("SubagentStart", json!({}))?.notes();
        first.push(Block::text(call.text("prompt")));
        conversation.say(first)?;
        let report = (child.run)(&child, &mut conversation).map_err(contained)?;
        Ok(Output::text(self.fit(&report, LONGEST)))
    }
}
