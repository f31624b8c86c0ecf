//! `AskUserQuestion` and `ExitPlanMode`.

use anyhow::bail;
use cordon_protocol::agent::Objection;
use serde_json::json;

use super::{Call, Output};
use crate::agent::Agent;
use crate::halt::Refused;
use crate::text;

impl Agent<'_> {
    pub(super) fn ask_user(&self, call: &Call) -> anyhow::Result<Output> {
        let answers = self
            .session
            .frontend
            .ask(call.id, &call.input, &self.cancel);
        let answers = answers.map_err(|why| anyhow::anyhow!("the user has not answered: {why}"))?;
        let pairs = answers.as_object().into_iter().flatten();
        let said: String = pairs
            .map(|(question, answer)| format!("{question}\nThe user answers: {}\n", text(answer)))
            .collect();
        Ok(Output {
            response: json!({"answers": answers}),
            ..Output::text(said)
        })
    }

    /// The supervisor asks, and changes the mode itself.
    pub(super) fn leave_plan(&self, call: &Call) -> anyhow::Result<Output> {
        let params = json!({"toolUseId": call.id, "plan": call.text("plan")});
        if let Err(error) =
            self.session
                .supervisor
                .call_with("agent.leavePlan", params, &[], &self.cancel)
        {
            match self.objection(call)? {
                Some(Objection::Message(message)) => {
                    bail!(Refused(format!("{error}\nThe user says: {message}")))
                }
                _ => bail!(error),
            }
        }
        self.session.refresh_mode()?;
        Ok(Output::text(
            "The user accepts the plan. Plan mode has ended: carry the plan out.",
        ))
    }
}
