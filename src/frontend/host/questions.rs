//! The requests that the session puts to its client, and what becomes of the answers.

use std::collections::BTreeMap;

use cordon_protocol::agent::{Objection, Order, new_id};
use cordon_protocol::approval::{Answer, Question, Subject};
use cordon_protocol::frontend::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Host, restrictions};

#[derive(Default)]
pub struct Questions {
    /// By request id.
    open: BTreeMap<String, Asker>,
    /// The call whose input the client has just replaced, that input, and who did it.
    rewritten: Option<(String, Value, String)>,
}

enum Asker {
    /// With the input that the client was shown.
    Approval(Box<Question>, Value),
    /// The model, by `AskUserQuestion`.
    Model,
    /// These two with their own ids.
    Loop(u64),
    Hook(u64),
}

impl Host<'_> {
    pub(super) fn ask_approval(&mut self, question: Box<Question>) {
        let (tool, input, call) = match (&question.call, &question.subject) {
            (Some(call), _) => (
                call.tool.as_str(),
                call.input.clone(),
                call.tool_use_id.clone(),
            ),
            (
                None,
                Subject::Command {
                    command, confined, ..
                },
            ) => (
                "Bash",
                json!({"command": command, "dangerouslyDisableSandbox": !confined}),
                None,
            ),
            (None, subject) => ("SandboxNetworkAccess", json!(subject), None),
        };
        let is_the_rewrite = |(id, given, _): &mut (String, Value, String)| {
            call.as_ref() == Some(id) && *given == input
        };
        if let Some((.., via)) = self.questions.rewritten.take_if(is_the_rewrite) {
            return self.session.answer(&question, Answer::Once, None, &via);
        }
        let answers = [Answer::Once, Answer::Session, Answer::Always].into_iter();
        let answers: Vec<_> = answers
            .filter(|answer| *answer <= question.longest)
            .collect();
        let mut told = json!({
            "tool_name": tool, "input": input, "tool_use_id": call.unwrap_or_else(new_id),
            "decision_reason": format!("{} ({})", question.rule, question.source),
            "cordon": {
                "rule": question.rule, "source": question.source, "answers": answers,
                "action": question.subject.to_string(), "question": question,
            },
        });
        let call = question.call.as_ref();
        for (name, value) in [
            ("diff", call.and_then(|call| call.diff.as_ref())),
            ("reason", call.and_then(|call| call.reason.as_ref())),
            ("program", question.process.as_ref()),
        ] {
            if let Some(value) = value {
                told["cordon"][name] = json!(value);
            }
        }
        self.ask_permission(Asker::Approval(question, input), told);
    }

    pub(super) fn ask_user(&mut self, call: &str, input: &Value) {
        let told = json!({"tool_name": "AskUserQuestion", "input": input, "tool_use_id": call});
        self.ask_permission(Asker::Model, told);
    }

    /// The loop is not believed, so it cannot ask what would pass for a question of Cordon's.
    pub(super) fn ask_for_the_loop(&mut self, id: u64, request: Value) {
        match request["subtype"].as_str() {
            Some("mcp_message" | "elicitation") => self.put(Asker::Loop(id), request),
            _ => self.settle(
                Asker::Loop(id),
                Err("the loop may not ask for that".to_owned()),
            ),
        }
    }

    pub(super) fn ask_for_a_hook(&mut self, id: u64, request: Value) {
        self.put(Asker::Hook(id), request);
    }

    fn ask_permission(&mut self, asker: Asker, mut told: Value) {
        (told["subtype"], told["permission_suggestions"]) = (json!("can_use_tool"), json!([]));
        match self.description.asks {
            true => self.put(asker, told),
            false => self.settle(asker, Err("nobody is there to answer".to_owned())),
        }
    }

    fn put(&mut self, asker: Asker, told: Value) {
        let id = new_id();
        self.outbox
            .push(json!({"type": "control_request", "request_id": id, "request": told}));
        self.questions.open.insert(id, asker);
    }

    pub(super) fn withdraw_approval(&mut self, id: u64) {
        self.withdraw(|asker| matches!(asker, Asker::Approval(question, _) if question.id == id));
    }

    pub(super) fn withdraw_user_questions(&mut self) {
        self.withdraw(|asker| matches!(asker, Asker::Model));
    }

    pub(super) fn withdraw_for_the_loop(&mut self, id: u64) {
        self.withdraw(|asker| matches!(asker, Asker::Loop(open) if *open == id));
    }

    pub(super) fn withdraw_for_a_hook(&mut self, id: u64) {
        self.withdraw(|asker| matches!(asker, Asker::Hook(open) if *open == id));
    }

    fn withdraw(&mut self, is_over: impl Fn(&Asker) -> bool) {
        let over = self
            .questions
            .open
            .extract_if(.., |_, asker| is_over(asker));
        let lines = over.map(|(id, _)| json!({"type": "control_cancel_request", "request_id": id}));
        self.outbox.extend(lines);
    }

    pub(super) fn answer_with_no(&mut self, id: &str, why: &str) {
        if let Some(asker) = self.questions.open.remove(id) {
            self.settle(asker, Err(why.to_owned()));
        }
    }

    pub(super) fn answer_all_with_no(&mut self) {
        for asker in std::mem::take(&mut self.questions.open).into_values() {
            match asker {
                // A hook with no answer at all counts as one that may have refused.
                Asker::Hook(id) => {
                    drop(self.session.request(&Request::Called { id, answer: None }))
                }
                asker => self.settle(asker, Err("nobody is there to answer".to_owned())),
            }
        }
    }

    pub(super) fn take_response(&mut self, response: &Value) -> anyhow::Result<()> {
        // An answer may cross the withdrawal of its question.
        let id = response["request_id"].as_str();
        let Some(asker) = id.and_then(|id| self.questions.open.remove(id)) else {
            return Ok(());
        };
        let body = &response["response"];
        if response["subtype"] != "success" {
            let why = response["error"]
                .as_str()
                .unwrap_or("the client has failed");
            self.settle(asker, Err(why.to_owned()));
            return Ok(());
        }
        let is_permission = matches!(asker, Asker::Approval(..) | Asker::Model);
        let updates = if is_permission {
            &body["updatedPermissions"]
        } else {
            &Value::Null
        };
        // Before the answer lets the turn go on.
        if let Some(mode) = restrictions::mode_in(updates)?
            && let Err(why) = self.change_mode(mode, &self.via(body))?
        {
            self.notice(&why);
        }
        self.settle(asker, Ok(body.clone()));
        Ok(())
    }

    fn settle(&mut self, asker: Asker, result: super::Answer) {
        let permission =
            |result: super::Answer| result.unwrap_or_else(|why| json!({"message": why}));
        match asker {
            Asker::Loop(id) => self.session.order(&Order::Response { id, result }),
            // If the supervisor has gone, an event says so.
            Asker::Hook(id) => drop(self.session.request(&Request::Called {
                id,
                answer: Some(result),
            })),
            Asker::Model => {
                let response = permission(result);
                let answers = self.verdict(&response);
                let answers = answers.map(|()| response["updatedInput"]["answers"].clone());
                self.session
                    .order(&Order::Answers(answers.map_err(Option::unwrap_or_default)));
            }
            Asker::Approval(question, shown) => {
                self.approve(&question, &shown, &permission(result))
            }
        }
    }

    /// Anything but an allow is a no, which may come with a message and may end the turn.
    fn verdict(&mut self, response: &Value) -> Result<(), Option<String>> {
        if response["behavior"] == "allow" {
            return Ok(());
        } else if response["interrupt"] == true {
            self.session.order(&Order::Interrupt);
        }
        let message = response["message"].as_str();
        Err(message.filter(|text| !text.is_empty()).map(str::to_owned))
    }

    fn approve(&mut self, question: &Question, shown: &Value, response: &Value) {
        let (via, updated) = (self.via(response), &response["updatedInput"]);
        let (answer, objection) = match self.verdict(response) {
            Err(message) => (Answer::No, message.map(Objection::Message)),
            Ok(()) if updated.is_null() || updated == shown => {
                let lasts =
                    Answer::deserialize(&response["cordon"]["lasts"]).unwrap_or(Answer::Once);
                (lasts.min(question.longest), None)
            }
            // What was shown must not run. The other input goes through the rules from the start.
            Ok(()) => {
                let call = question
                    .call
                    .as_ref()
                    .and_then(|call| call.tool_use_id.clone());
                self.questions.rewritten = call.map(|call| (call, updated.clone(), via.clone()));
                (Answer::No, Some(Objection::Input(updated.clone())))
            }
        };
        self.session.answer(question, answer, objection, &via);
    }
}
