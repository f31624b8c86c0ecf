//! `EnterPlanMode`, `ExitPlanMode` and the plan file. The supervisor changes the mode, and writes the file.

use anyhow::{bail, ensure};
use cordon_policy::tools::Mode;
use cordon_protocol::agent::Objection;
use serde_json::json;

use super::{Call, Output};
use crate::agent::Agent;
use crate::files::digest;
use crate::halt::Refused;
use crate::message::Block;
use crate::team::LEAD;
use crate::{items, lock, text};

/// How often the user may edit a plan while it waits for their yes.
const MOST_EDITS: usize = 10;

impl Agent<'_> {
    /// Tells the lead of plan mode, and of its end, whoever has switched it.
    pub fn changed_mode(&self) -> Option<Block> {
        let is_planning =
            self.role.is_main() && lock(&self.session.current).mode == Mode::Plan.name();
        let was_planning =
            std::mem::replace(&mut lock(&self.state).knows_of_plan_mode, is_planning);
        match (was_planning, is_planning) {
            (false, true) => Some(Block::note(self.planning())),
            (true, false) => Some(Block::note("Plan mode has ended.")),
            _ => None,
        }
    }

    fn planning(&self) -> String {
        format!(
            "You are in plan mode. Read and search, but change nothing, except for your plan in {}. When you have a plan, \
            present it: with ExitPlanMode if you have that tool, and otherwise as your answer.",
            self.session.setup.plan_file.display()
        )
    }

    pub(super) fn enter_plan(&self) -> anyhow::Result<Output> {
        self.tighten_mode(Mode::Plan.name())?;
        lock(&self.state).knows_of_plan_mode = true;
        let message = self.planning();
        Ok(Output::text(&message).with(json!({"message": message})))
    }

    pub(super) fn tighten_mode(&self, mode: &str) -> anyhow::Result<()> {
        self.session.supervisor.call_with(
            "agent.tightenMode",
            json!({"mode": mode}),
            &[],
            &self.cancel,
        )?;
        self.session.refresh_mode().map(drop)
    }

    pub(super) fn save_plan(&self, plan: &[u8]) -> anyhow::Result<()> {
        ensure!(self.role.is_main(), "this is the lead's plan");
        let params = json!({"text": String::from_utf8_lossy(plan)});
        self.session
            .supervisor
            .call_with("agent.plan", params, &[], &self.cancel)?;
        lock(&self.state)
            .seen
            .insert(self.session.setup.plan_file.clone(), digest(plan));
        Ok(())
    }

    pub(super) fn leave_plan(&self, call: &Call) -> anyhow::Result<Output> {
        if !self.role.is_main() {
            return self.submit_plan(call);
        }
        let (supervisor, file) = (&self.session.supervisor, &self.session.setup.plan_file);
        let first = match call.text("plan") {
            "" => supervisor
                .call::<Option<String>>("agent.plan", json!({}), &self.cancel)?
                .unwrap_or_default(),
            given => given.to_owned(),
        };
        ensure!(
            !first.trim().is_empty(),
            "there is no plan: give it as `plan`, or write it to {}",
            file.display()
        );
        let mut input = json!({"plan": first});
        for _ in 0..=MOST_EDITS {
            let plan = text(&input["plan"]).to_owned();
            self.save_plan(plan.as_bytes())?;
            let params = json!({"toolUseId": call.id, "input": input});
            let Err(error) = supervisor.call_with("agent.leavePlan", params, &[], &self.cancel)
            else {
                return self.begin_work(call, &plan, plan != first);
            };
            match self.objection(call)? {
                Some(Objection::Input(edited)) if edited["plan"].is_string() => input = edited,
                Some(Objection::Message(message)) => {
                    bail!(Refused(format!("{error}\nThe user says: {message}")))
                }
                _ => bail!(error),
            }
        }
        bail!("the plan was edited more than {MOST_EDITS} times, and not accepted")
    }

    fn begin_work(&self, call: &Call, plan: &str, was_edited: bool) -> anyhow::Result<Output> {
        self.session.refresh_mode()?;
        lock(&self.state).knows_of_plan_mode = false;
        let mut said =
            "The user accepts the plan. Plan mode has ended: carry the plan out.".to_owned();
        if was_edited {
            said += &format!("\nThey have edited it, and it now reads:\n{plan}");
        }
        if !items(&call.input["allowedPrompts"]).is_empty() {
            said += "\nallowedPrompts grants nothing here: each call is judged as usual.";
        }
        let file = &self.session.setup.plan_file;
        Ok(Output::text(said).with(
            json!({"plan": plan, "isAgent": false, "filePath": file, "planWasEdited": was_edited}),
        ))
    }

    fn submit_plan(&self, call: &Call) -> anyhow::Result<Output> {
        let plan = call.text("plan");
        let words = format!(
            "[This is my plan. To let me carry it out, use SendMessage with approve_plan.]\n{plan}"
        );
        self.deliver(LEAD, &words, false)?;
        let response = json!({"plan": plan, "isAgent": true, "awaitingLeaderApproval": true, "requestId": call.id});
        Ok(
            Output::text("The lead has your plan. Stop now: its answer comes as a message.")
                .with(response),
        )
    }
}
