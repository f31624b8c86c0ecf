//! What is known of a member: how it was started, and how far it has come.

use std::time::Instant;

use serde_json::{Value, json};

/// What a sub-agent was started with.
#[derive(Clone)]
pub struct Member {
    pub id: String,
    pub name: Option<String>,
    pub team_name: String,
    pub kind: String,
    pub description: String,
    /// The call that started it.
    pub call: String,
    pub isolation: Option<Isolation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Worktree,
    Draft,
}

/// What an agent has done in this stint.
#[derive(Default)]
pub struct Progress {
    pub(super) start: Option<Instant>,
    pub(super) tool_uses: usize,
    /// The size of its conversation, and the API's `usage`, at the last reply.
    pub(super) tokens: u64,
    pub(super) usage: Value,
    pub(super) text: String,
    /// Where `text` can be read, for a member in the background.
    pub file: Option<String>,
}

impl Isolation {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "worktree" => Some(Self::Worktree),
            "draft" => Some(Self::Draft),
            _ => None,
        }
    }
}

impl Member {
    pub fn address(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.id)
    }
}

impl Progress {
    pub(super) fn totals(&self) -> Value {
        let time = self.start.map_or(0, |start| start.elapsed().as_millis());
        json!({"total_tokens": self.tokens, "tool_uses": self.tool_uses, "duration_ms": time})
    }
}
