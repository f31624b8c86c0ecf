//! `TodoWrite` and `AskUserQuestion`.

use serde_json::json;

use super::{Call, Output};
use crate::agent::Agent;
use crate::{items, lock, text};

impl Agent<'_> {
    pub(super) fn write_todos(&self, call: &Call) -> Output {
        let new = items(&call.input["todos"]);
        let old = std::mem::replace(&mut lock(&self.state).todos, new.to_vec());
        if self.role.is_main() {
            let task = |(todo, id): (&serde_json::Value, u32)| json!({"id": id.to_string(), "subject": todo["content"], "status": todo["status"], "activeForm": todo["activeForm"]});
            let tasks: Vec<_> = new.iter().zip(1..).map(task).collect();
            self.session
                .emit(json!({"type": "system", "subtype": "cordon_tasks", "tasks": tasks}));
        }
        Output::text("The user has the list.").with(json!({"oldTodos": old, "newTodos": new}))
    }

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
            response: json!({"questions": call.input["questions"], "answers": answers}),
            ..Output::text(said)
        })
    }
}
