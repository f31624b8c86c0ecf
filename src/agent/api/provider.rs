//! What the loop needs of a model's API. Retries, fallback and the budget are the same for all, and
//! are no part of this.

use std::collections::HashMap;

use cordon_protocol::agent::Request;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::failure::Failure;
use super::tuning::Tuning;
use super::usage::Usage;
use crate::cancel::Cancel;
use crate::http::{self, Response};
use crate::message::{Block, Message, Rest};
use crate::supervisor::Supervisor;

/// Puts a query into an API's own form, and reads the reply. It holds no address and no credential:
/// the supervisor adds those.
pub trait Provider: Send + Sync {
    /// Makes one attempt. The same query must give the same bytes, or the prompt cache is lost.
    fn complete(&self, tuning: &Tuning, query: &Query, cancel: &Cancel) -> Result<Reply, Failure>;
}

#[derive(Clone, Default)]
pub struct Query<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: Vec<ToolDefinition<'a>>,
    /// It is one of a series, so it is worth thinking and caching.
    pub is_conversation: bool,
    /// Earlier thoughts are left out, and no new ones are asked for.
    pub omits_thinking: bool,
    /// Hears the reply as the Messages API's stream events, whatever the provider. Each attempt
    /// begins with a `message_start`.
    pub on_event: Option<&'a dyn Fn(&Value)>,
}

impl Query<'_> {
    /// Passes a stream event on to those who listen.
    pub fn tell(&self, event: &Value) {
        if let Some(on_event) = self.on_event {
            on_event(event);
        }
    }
}

#[derive(Clone)]
pub enum ToolDefinition<'a> {
    /// The loop runs it. `schema` is the JSON Schema of its input.
    Function {
        name: &'a str,
        description: &'a str,
        schema: &'a Value,
    },
    /// The provider runs it. The lists are of domains.
    WebSearch {
        most_uses: usize,
        allowed: Vec<&'a str>,
        blocked: Vec<&'a str>,
    },
}

pub struct Reply {
    /// Without the blocks that the API would not take back.
    pub content: Vec<Block>,
    pub stop_reason: StopReason,
    pub usage: Usage,
    /// Why a call's input cannot be used, by the call's id.
    pub broken: HashMap<String, String>,
    /// What the transcript and `stream-json` have beside the content, such as `id` and `usage`.
    pub details: Rest,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    EndTurn,
    StopSequence,
    ToolUse,
    MaxTokens,
    ModelContextWindowExceeded,
    PauseTurn,
    Refusal,
    #[serde(untagged)]
    Other(String),
}

/// Has the supervisor send `body`, to which it adds the model's name.
pub fn send(
    supervisor: &Supervisor,
    tuning: &Tuning,
    body: &Value,
    cancel: &Cancel,
) -> Result<Response, Failure> {
    let request = Request::Model {
        model: tuning.model.clone(),
        betas: tuning.betas.clone(),
        body: body.to_string(),
    };
    let mut response = http::send(supervisor, &request, cancel)?;
    match response.status {
        200 => Ok(response),
        _ => Err(Failure::of(&mut response)),
    }
}
