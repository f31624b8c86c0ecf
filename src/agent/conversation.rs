//! The messages so far. Whatever is added, and wherever it stops, the API will take them.

use serde_json::{Value, json};

use super::api::models::Usage;
use super::transcript::{Entry, Transcript};
use super::turn::Halt;
use super::{items, text};

pub const UNFINISHED: &str =
    "The session stopped before this call had a result. It may or may not have run.";
/// A little low, so that estimates are a little high.
pub const BYTES_PER_TOKEN: u64 = 3;
const TOKENS_PER_ATTACHMENT: u64 = 2000;

#[derive(Default)]
pub struct Conversation {
    messages: Vec<Value>,
    /// The ids of the calls that have no result yet.
    open_calls: Vec<String>,
    /// What the API last counted, and an estimate for what came since.
    tokens: u64,
    transcript: Option<Transcript>,
}

impl Conversation {
    pub fn resume(transcript: Transcript, entries: Vec<Entry>) -> Self {
        let mut conversation = Self::default();
        entries
            .into_iter()
            .for_each(|entry| conversation.apply(entry));
        conversation.transcript = Some(transcript);
        conversation
    }

    pub fn messages(&self) -> &[Value] {
        &self.messages
    }

    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Adds the user's blocks, or tools' results.
    pub fn say(&mut self, blocks: Vec<Value>) -> Result<(), Halt> {
        match blocks.is_empty() {
            true => Ok(()),
            false => self.add(Entry::User {
                message: blocks.into(),
            }),
        }
    }

    /// Nothing happens that the transcript lacks.
    pub fn add(&mut self, entry: Entry) -> Result<(), Halt> {
        if let Some(transcript) = &mut self.transcript {
            let written = transcript.add(&entry);
            written
                .map_err(|error| Halt::Failed(format!("cannot write the transcript: {error}")))?;
        }
        self.apply(entry);
        Ok(())
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::User { message } => message
                .content
                .into_iter()
                .for_each(|block| self.add_users(block)),
            Entry::Assistant { message } => {
                self.close_calls();
                let counted = message
                    .rest
                    .get("usage")
                    .map_or(0, |usage| Usage::read(usage).tokens());
                for block in message.content {
                    if block["type"] == "tool_use" {
                        self.open_calls.push(text(&block["id"]).to_owned());
                    }
                    self.push("assistant", block);
                }
                if counted > 0 {
                    self.tokens = counted;
                }
            }
            Entry::Compaction { message } => {
                *self = Self {
                    transcript: self.transcript.take(),
                    ..Self::default()
                };
                self.apply(Entry::User { message });
            }
        }
    }

    fn add_users(&mut self, block: Value) {
        if block["type"] != "tool_result" {
            self.close_calls();
        } else if let Some(index) = self
            .open_calls
            .iter()
            .position(|id| block["tool_use_id"] == *id)
        {
            self.open_calls.remove(index);
        } else {
            return;
        }
        self.push("user", block);
    }

    fn close_calls(&mut self) {
        for id in std::mem::take(&mut self.open_calls) {
            self.push("user", json!({"type": "tool_result", "tool_use_id": id, "content": UNFINISHED, "is_error": true}));
        }
    }

    fn push(&mut self, role: &str, block: Value) {
        self.tokens += estimate(&block);
        let last = self.messages.last_mut().filter(|last| last["role"] == role);
        match last.and_then(|last| last["content"].as_array_mut()) {
            Some(blocks) => blocks.push(block),
            None => self
                .messages
                .push(json!({"role": role, "content": [block]})),
        }
    }
}

fn estimate(block: &Value) -> u64 {
    match text(&block["type"]) {
        "image" | "document" => TOKENS_PER_ATTACHMENT,
        "tool_result" if block["content"].is_array() => {
            items(&block["content"]).iter().map(estimate).sum()
        }
        _ => block.to_string().len() as u64 / BYTES_PER_TOKEN,
    }
}
