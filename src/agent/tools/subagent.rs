//! `Agent`. A sub-agent's calls go to the same supervisor under the same policy, its tools are some
//! of its parent's, and its mode counts only where it is the stricter. So it can never do more.

use anyhow::{Context as _, ensure};
use cordon_policy::tools::Mode;
use cordon_protocol::agent::new_id;
use serde_json::{Value, json};

use super::{Call, Output, contained};
use crate::agent::{Agent, Role};
use crate::context::subagents::Kind;
use crate::conversation::Conversation;
use crate::team::Resting;
use crate::team::record::{Isolation, Member};
use crate::{clip, lock};

pub const USUAL: &str = "general-purpose";
const PLANNING: &str = "\n\nYou are in plan mode, and have only tools that read. Give the lead your \
    plan with ExitPlanMode. You get your other tools if the lead approves it.";

impl Agent<'_> {
    pub(super) fn subagent_only_reads(&self, input: &Value) -> bool {
        let kind = self
            .session
            .subagents
            .get(input["subagent_type"].as_str().unwrap_or(USUAL));
        // One that works apart gets in no other's way.
        let is_apart = input["isolation"].is_string();
        kind.is_some_and(|kind| {
            let tools = self.tools();
            let mut its = tools
                .iter()
                .filter(|tool| !tool.is_for_main && kind.has(tool));
            is_apart
                || kind.isolation.is_some()
                || its.all(|tool| tool.only_reads || tool.coordinates)
        })
    }

    pub(super) fn delegate(&self, call: &Call) -> anyhow::Result<Output> {
        let (kind_name, kinds) = (call.text("subagent_type"), &self.session.subagents);
        let known = || {
            format!(
                "there is no sub-agent \"{kind_name}\": choose from {}",
                json!(kinds.keys().collect::<Vec<_>>())
            )
        };
        let (kind, prompt) = (
            kinds.get(kind_name).with_context(known)?,
            call.text("prompt"),
        );
        ensure!(!prompt.trim().is_empty(), "the prompt is empty");
        kind.name_unfollowed(kind_name, &self.session.frontend);
        let given = |field| Some(call.text(field).trim()).filter(|text| !text.is_empty());
        let member = Member {
            id: format!("a{:.16}", new_id().replace('-', "")),
            name: given("name").map(str::to_owned),
            team_name: given("team_name").unwrap_or("default").to_owned(),
            kind: kind_name.to_owned(),
            description: clip(given("description").unwrap_or(kind_name), 200),
            call: call.id.to_owned(),
            isolation: kind.isolation.or(Isolation::named(call.text("isolation"))),
        };
        let resting = self.recruit(call, kind, member.clone())?;
        let mut response = json!({"agentId": member.id, "agentType": kind_name, "prompt": prompt});
        if kind.is_background || call.input["run_in_background"] == true {
            let file = resting.start(self.session, self.run, prompt)?;
            let said = format!(
                "It is running in the background as {}. Its report will come as a message, so do not wait for it. Its progress is in {file}",
                member.address()
            );
            (response["status"], response["isAsync"]) = (json!("async_launched"), json!(true));
            (response["outputFile"], response["canReadOutputFile"]) = (json!(file), json!(true));
            response["description"] = member.description.into();
            return Ok(Output::text(said).with(response));
        }
        let theirs = resting.agent.cancel.clone();
        let _together = self.cancel.on(move || theirs.set());
        let stint = resting.work(self.session, self.run, prompt);
        let report = stint.outcome.map_err(contained)?;
        (response["status"], response["content"]) = (
            json!("completed"),
            json!([{"type": "text", "text": report}]),
        );
        for (name, value) in stint.totals.as_object().into_iter().flatten() {
            response[name] = value.clone();
        }
        Ok(Output::text(report).with(response))
    }

    fn recruit(&self, call: &Call, kind: &Kind, member: Member) -> anyhow::Result<Resting> {
        let role = Role::Sub {
            call: member.call.clone(),
            kind: member.kind.clone(),
            id: member.id.clone(),
        };
        let model = call.input["model"]
            .as_str()
            .filter(|name| *name != "inherit")
            .or(kind.model.as_deref());
        let asked = Mode::named(call.text("mode"));
        let is_planning = asked == Some(Mode::Plan);
        let mut prompt = kind.prompt.clone();
        prompt.extend(
            member
                .name
                .as_ref()
                .map(|name| format!("\n\nYou are {name}, in a team whose lead is called lead.")),
        );
        prompt.extend(is_planning.then_some(PLANNING));
        // A server runs in the lead's sandbox, so what it changes would miss the draft.
        let (kept, is_in_draft) = (kind.clone(), member.isolation == Some(Isolation::Draft));
        let mut child = self.child(role, &prompt, model, move |tool| {
            kept.has(tool) && (!is_in_draft || tool.origin.is_none() || tool.only_reads)
        });
        child.max_turns = child.max_turns.into_iter().chain(kind.max_turns).min();
        child.cancel = self
            .session
            .team
            .enrol(&member.id, member.address(), is_planning)?;
        let mut state = lock(&child.state);
        let modes = [state.mode, kind.mode, asked.filter(|_| !is_planning)]
            .into_iter()
            .flatten();
        state.mode = modes.reduce(|first, then| {
            if then.is_as_strict_as(first) {
                then
            } else {
                first
            }
        });
        state.member = Some(member.clone());
        drop(state);
        Ok(Resting {
            member,
            agent: child.detach(),
            conversation: Conversation::default(),
        })
    }
}
