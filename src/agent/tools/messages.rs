//! `SendMessage` and `ListAgents`, and what `TaskOutput` and `TaskStop` do with a sub-agent.

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;

use super::{Call, Output};
use crate::agent::Agent;
use crate::team::{LEAD, Status, is_lead, message};
use crate::text;

/// Of one message, in bytes.
const LONGEST: usize = 100_000;
const EVERYBODY: &str = "*";

impl Agent<'_> {
    /// What other agents call it.
    pub(super) fn address(&self) -> String {
        self.member()
            .map_or(LEAD.to_owned(), |member| member.address().to_owned())
    }

    pub(super) fn send_message(&self, call: &Call) -> anyhow::Result<Output> {
        let (to, words) = (
            call.text("to").trim().trim_start_matches('@'),
            call.text("message"),
        );
        let approves = call.input["approve_plan"] == true;
        ensure!(!words.trim().is_empty(), "the message is empty");
        ensure!(
            words.len() <= LONGEST,
            "a message has {LONGEST} bytes at most: name a file instead"
        );
        ensure!(
            !approves || self.role.is_main() && to != EVERYBODY,
            "only the lead approves a plan, and one at a time"
        );
        let mut receivers = match to {
            EVERYBODY => [vec![LEAD.to_owned()], self.session.team.names_of_running()].concat(),
            _ if is_lead(to) => vec![LEAD.to_owned()],
            _ => vec![self.session.team.name_of(to)?],
        };
        receivers.retain(|name| *name != self.address());
        ensure!(!receivers.is_empty(), "nobody else is there by that name");
        let words = match approves {
            true => format!("[Your plan is approved, and you have your other tools now.]\n{words}"),
            false => words.to_owned(),
        };
        let mut said = Vec::new();
        for name in &receivers {
            said.push(match self.deliver(name, &words, approves) {
                Ok(outcome) => outcome,
                Err(error) if to == EVERYBODY => format!("{error}."),
                Err(error) => return Err(error),
            });
        }
        let said = said.join("\n");
        Ok(Output::text(&said).with(json!({"success": true, "message": said})))
    }

    pub(super) fn deliver(
        &self,
        to: &str,
        words: &str,
        approves_plan: bool,
    ) -> anyhow::Result<String> {
        let (team, message) = (&self.session.team, message(&self.address(), words));
        if to == LEAD {
            team.post_to_lead(message)?;
            self.session.tell_of_mail();
        } else if let Some(resting) = team.post(to, message, approves_plan)? {
            resting.start(self.session, self.run, "")?;
            return Ok(format!(
                "{to} had finished, and goes on in the background with this message."
            ));
        }
        Ok(format!("{to} gets it before its next step."))
    }

    pub(super) fn list_agents(&self) -> Output {
        let agents = self.session.team.list();
        let lines = agents
            .iter()
            .map(|agent| format!("\n{}: {}", text(&agent["name"]), text(&agent["status"])));
        Output::text(format!(
            "You are {}.{}",
            self.address(),
            lines.collect::<String>()
        ))
        .with(json!({"agents": agents}))
    }

    /// A command's task id is a number, and no member's name is.
    pub(super) fn is_about_a_member(&self, call: &Call) -> bool {
        self.session.team.name_of(call.text("task_id")).is_ok()
    }

    pub(super) fn member_output(&self, call: &Call, wait: Duration) -> anyhow::Result<Output> {
        let (team, id) = (&self.session.team, call.text("task_id"));
        let (status, output) = self
            .cancel
            .within(wait, |cancel| team.wait_for(id, cancel))?;
        let found = if status == Status::Running {
            "not_ready"
        } else {
            "success"
        };
        let task =
            json!({"task_id": id, "task_type": "local_agent", "status": status, "output": output});
        let said = format!("[Its status is: {}]\n{output}", text(&task["status"]));
        Ok(Output::text(said).with(json!({"retrieval_status": found, "task": task})))
    }

    pub(super) fn stop_member(&self, call: &Call) -> anyhow::Result<Output> {
        let (team, id) = (&self.session.team, call.text("task_id"));
        ensure!(self.role.is_main(), "only the lead can stop an agent");
        team.stop(id)?;
        team.wait_for(id, &self.cancel)?;
        let message = "The agent is stopped.";
        Ok(Output::text(message)
            .with(json!({"message": message, "task_id": id, "task_type": "local_agent"})))
    }
}
