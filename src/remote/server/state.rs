//! What a session's lines add up to. It is built in one way, whether they are new or stored.

use std::collections::{HashSet, VecDeque};

use bytes::Bytes;
use serde_json::{Value, json};

use crate::lines::{begins_turn, items, kind, text, text_of};

/// The type of the server's own lines. A session's lines of this type are dropped.
pub const OWN: &str = "cordon_server";
const TITLE_LENGTH: usize = 100;

#[derive(Default)]
pub struct State {
    /// The id of the transcript, once it is not the session's own.
    pub conversation: Option<String>,
    pub title: String,
    pub open: Vec<Question>,
    /// The prompts whose turn has not begun.
    pub queued: VecDeque<Prompt>,
    /// The uuid of every prompt that was taken.
    pub taken: HashSet<String>,
    pub is_in_turn: bool,
    /// Its draft was applied or dropped, and no process has begun a new one.
    pub is_draft_gone: bool,
    /// The latest response to `initialize`.
    pub facts: Value,
    /// The latest `cordon_state` line.
    pub latest: Value,
}

pub struct Question {
    pub id: String,
    pub seq: u64,
    /// The line as a client gets it that has seen it before.
    pub again: Bytes,
}

pub struct Prompt {
    pub uuid: String,
    content: Value,
    /// No person typed it, so `/name` and `@path` are plain text.
    is_composed: bool,
    pub size: usize,
}

impl Prompt {
    /// As the session's process gets it.
    pub fn line(&self) -> Value {
        let mut line = crate::lines::prompt(&self.uuid, &self.content);
        line["client_composed"] = self.is_composed.into();
        line
    }
}

pub fn own_line(subtype: &str, members: Value) -> Value {
    let mut line = json!({"type": OWN, "subtype": subtype});
    if let (Some(line), Value::Object(members)) = (line.as_object_mut(), members) {
        line.extend(members);
    }
    line
}

impl State {
    /// `size` is the length of the stored line.
    pub fn add(&mut self, seq: u64, line: &Value, size: usize) {
        let uuid = text(&line["uuid"]);
        match kind(line) {
            (OWN, "queued") => {
                if self.taken.is_empty() {
                    self.title = text_of(&line["content"])
                        .chars()
                        .take(TITLE_LENGTH)
                        .collect();
                }
                self.taken.insert(uuid.to_owned());
                let (uuid, content) = (uuid.to_owned(), line["content"].clone());
                self.queued.push_back(Prompt {
                    uuid,
                    content,
                    is_composed: line["client_composed"] == true,
                    size,
                });
            }
            (OWN, "started") => {
                (self.facts, self.is_draft_gone) = (line["initialize"].clone(), false)
            }
            (OWN, "draft") => self.is_draft_gone = true,
            (OWN, "conversation") => self.conversation = Some(text(&line["id"]).to_owned()),
            (OWN, "failed" | "cancelled") => {
                let dropped = items(&line["dropped"]);
                self.queued
                    .retain(|prompt| !dropped.iter().any(|uuid| *uuid == prompt.uuid));
            }
            ("user", _) if begins_turn(line) => {
                self.queued.retain(|prompt| prompt.uuid != uuid);
                self.is_in_turn = true;
            }
            ("result", _) => self.is_in_turn = false,
            ("system", "cordon_state") => {
                self.is_in_turn &= line["busy"] == true;
                self.latest = line.clone();
            }
            ("control_request", _) => {
                let id = text(&line["request_id"]).to_owned();
                let mut again = crate::lines::request(&id, line["request"].clone());
                again["cordon_again"] = true.into();
                let again = format!("{again}\n").into();
                self.open.push(Question { id, seq, again });
            }
            ("control_cancel_request", _) => self.open.retain(|it| line["request_id"] != it.id),
            _ => {}
        }
    }

    pub fn is_open(&self, id: &Value) -> bool {
        self.open.iter().any(|question| *id == question.id)
    }

    pub fn is_busy(&self) -> bool {
        self.is_in_turn || self.latest["busy"] == true || !self.queued.is_empty()
    }

    /// The response to a client's `initialize`.
    pub fn current_facts(&self) -> Value {
        let mut facts = self.facts.clone();
        if let Some(own) = facts.get_mut("cordon").and_then(Value::as_object_mut) {
            for (name, value) in own.iter_mut() {
                *value = self.latest.get(name).unwrap_or(value).clone();
            }
            own.extend(
                self.conversation
                    .as_deref()
                    .map(|id| ("session_id".into(), id.into())),
            );
        }
        facts
    }
}
