//! Takes the session's lines.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Chat, Effect, Question, Refusal};
use crate::terminal::json::{items, text, text_of};

/// How many refusals stay on offer.
const MOST_GRANTABLE: usize = 50;

impl Chat<'_> {
    pub fn receive(&mut self, mut line: Value) {
        let kind = text(&line["type"]).to_owned();
        match kind.as_str() {
            "control_response" => self.take_response(&mut line["response"]),
            "control_request" => match Question::read(&line) {
                Some(new) if self.questions.iter().any(|old| old.id == new.id) => {}
                Some(question) => self.questions.push_back(question),
                None => {
                    self.notice("the session has asked something that this terminal cannot show");
                    let id = &line["request_id"];
                    let response = json!({"subtype": "error", "request_id": id, "error": "the terminal cannot show this"});
                    self.write(&json!({"type": "control_response", "response": response}));
                }
            },
            "control_cancel_request" => self
                .questions
                .retain(|question| line["request_id"] != question.id),
            "system" => self.take_system(line),
            "result" => {
                self.status.update(&line["cordon"]);
                self.show(Effect::TurnEnded(line));
            }
            "user" if line["isReplay"] == true => {
                let is_ours = self.unechoed.remove(text(&line["uuid"]));
                let prompt = (!is_ours).then(|| text_of(&line["message"]["content"]));
                self.effects
                    .extend(prompt.map(|prompt| Effect::Prompt(prompt, false)));
            }
            "user" | "assistant" | "stream_event" => {
                let result = &line["message"]["content"][0];
                let due = self
                    .mode_after
                    .take_if(|(id, _)| result["tool_use_id"] == **id);
                if let Some((_, mode)) = due.filter(|_| result["is_error"] != true) {
                    self.set_mode(mode);
                }
                self.show(Effect::Line(line));
            }
            _ => {}
        }
        self.advance();
    }

    fn take_response(&mut self, response: &mut Value) {
        let Some((request, then)) = self.awaited.remove(text(&response["request_id"])) else {
            return;
        };
        match (response["error"].as_str(), text(&request["subtype"])) {
            (None, _) => self.take_answer(&request, &then, response["response"].take()),
            (Some(_), "cordon_files") => self.take_answer(&request, &then, Value::Null),
            (Some(error), subtype) => {
                self.show(Effect::Failure(error.to_owned()));
                if subtype == "set_permission_mode" && !then.is_empty() {
                    self.show(Effect::Draft(then));
                }
            }
        }
    }

    pub(super) fn note_state(&mut self) {
        let is_busy = self.status.is_busy || !self.unechoed.is_empty();
        if std::mem::replace(&mut self.is_busy, is_busy) && !is_busy {
            self.show(Effect::TurnEnded(Value::Null));
        }
    }

    fn take_system(&mut self, line: Value) {
        match text(&line["subtype"]) {
            "cordon_state" => {
                self.status.update(&line);
                self.note_state();
            }
            "cordon_tasks" => self.status.update(&line),
            "cordon_activity" => {
                let known: HashSet<_> = self.status.held.iter().map(String::as_str).collect();
                let new = items(&line["held"])
                    .iter()
                    .map(text)
                    .filter(|path| !known.contains(path));
                let new: Vec<_> = new.take(5).map(cordon_text::printable).collect();
                if !new.is_empty() {
                    self.notice(&format!(
                        "held for your review: {}. /activity says more",
                        new.join(", ")
                    ));
                }
                self.status.update(&line);
            }
            "cordon_refusal" => {
                let refusal: Refusal = serde_json::from_value(line).unwrap_or_default();
                if refusal.grantable {
                    self.grantable.retain(|old| old.grant != refusal.grant);
                    self.grantable.push(refusal.clone());
                    self.grantable
                        .drain(..self.grantable.len().saturating_sub(MOST_GRANTABLE));
                }
                self.show(Effect::Refusal(refusal));
            }
            "status" => {
                self.status.is_compacting = line["status"] == "compacting";
                if let Some(mode) = line["permissionMode"].as_str() {
                    self.status.mode = mode.to_owned();
                }
            }
            "cordon_output" => self.show(Effect::Line(line)),
            "cordon_notice" => self.notice(text(&line["text"])),
            "api_retry" => self.notice(&format!(
                "{}: trying again",
                text(&line["cordon"]["message"])
            )),
            "compact_boundary" => self.show(Effect::Divider(
                "the conversation is now a summary".to_owned(),
            )),
            "task_notification" => {
                let summary = text(&line["summary"]).lines().next().unwrap_or_default();
                self.notice(&format!(
                    "a background task has {}: {summary}",
                    text(&line["status"])
                ));
            }
            _ => {}
        }
    }
}
