//! A question that waits for the user, and the responses that answer it.

use cordon_protocol::approval::{self, Answer};
use serde_json::{Map, Value, json};

use crate::terminal::json::text;

const VIA: &str = "cordon agent";

#[derive(Clone)]
pub struct Question {
    pub id: String,
    pub input: Value,
    /// What the supervisor asks. Without it, these are the model's own questions.
    pub approval: Option<Box<approval::Question>>,
}

impl Question {
    /// `None` if the request is not one that the terminal can show truly.
    pub fn read(line: &Value) -> Option<Self> {
        let request = &line["request"];
        let approval = match request["cordon"].get("question") {
            Some(question) => Some(serde_json::from_value(question.clone()).ok()?),
            None if request["tool_name"] == "AskUserQuestion" => None,
            None => return None,
        };
        Some(Self {
            id: text(&line["request_id"]).to_owned(),
            input: request["input"].clone(),
            approval,
        })
    }

    pub fn call(&self) -> Option<&approval::ToolCall> {
        self.approval.as_ref()?.call.as_ref()
    }

    pub fn plan(&self) -> Option<&str> {
        let call = self.call().filter(|call| call.tool == "ExitPlanMode");
        call.and(self.input["plan"].as_str())
    }

    pub fn allow(&self, answer: Answer) -> Value {
        json!({"behavior": "allow", "updatedInput": self.input, "cordon": {"lasts": answer.word(), "via": VIA}})
    }

    pub fn answered(&self, answers: Map<String, Value>) -> Value {
        let mut input = self.input.as_object().cloned().unwrap_or_default();
        input.insert("answers".to_owned(), answers.into());
        json!({"behavior": "allow", "updatedInput": input})
    }

    /// With what the model is told, and whether its turn ends.
    pub fn deny(&self, words: Option<&str>, interrupts: bool) -> Value {
        let left_open = self
            .approval
            .is_none()
            .then_some("they have left the question open");
        let message = words
            .map(str::trim)
            .filter(|words| !words.is_empty())
            .or(left_open);
        json!({"behavior": "deny", "message": message, "interrupt": interrupts, "cordon": {"via": VIA}})
    }
}
