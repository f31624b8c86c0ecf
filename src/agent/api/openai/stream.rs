//! Turns a stream of Chat Completions chunks into the Messages API's events.

use std::collections::VecDeque;
use std::io::BufRead;

use cordon_protocol::agent::new_id;
use serde_json::{Value, json};

use super::{SIGNED, THOUGHTS};
use crate::api::failure::Failure;
use crate::http::next_event;
use crate::{items, text};

/// The most calls in one reply.
const MOST_CALLS: usize = 1000;

#[derive(Default)]
pub struct Events {
    model: String,
    ready: VecDeque<Value>,
    has_started: bool,
    /// How many blocks have begun. Only the last can be open.
    blocks: usize,
    open: Option<Open>,
    calls: Vec<Call>,
    finish_reason: Option<String>,
    usage: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Open {
    Text,
    /// With the member that it comes in.
    Thought(&'static str),
}

/// Calls may come mixed, a piece of each in turn, so they are passed on only when all are whole.
#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

impl Events {
    pub fn new(model: &str) -> Self {
        Self {
            model: model.to_owned(),
            ..Self::default()
        }
    }

    pub fn next(&mut self, stream: &mut impl BufRead) -> Result<Option<Value>, Failure> {
        while self.ready.is_empty() {
            match next_event(stream)?.as_deref().map(str::trim) {
                None if self.finish_reason.is_none() => return Ok(None),
                None | Some("[DONE]") => self.end(),
                Some(data) => {
                    let malformed =
                        |_| Failure::passing("the stream has an event that is not JSON");
                    self.take(&serde_json::from_str(data).map_err(malformed)?)?;
                }
            }
        }
        Ok(self.ready.pop_front())
    }

    fn take(&mut self, chunk: &Value) -> Result<(), Failure> {
        if !chunk["error"].is_null() {
            return Err(Failure::in_stream(&chunk["error"]));
        }
        if !std::mem::replace(&mut self.has_started, true) {
            let message = json!({
                "id": chunk["id"].as_str().map_or_else(new_id, Into::into), "type": "message",
                "role": "assistant", "model": self.model, "content": [], "stop_reason": null,
                "stop_sequence": null, "usage": {"input_tokens": 0, "output_tokens": 0},
            });
            self.push(json!({"type": "message_start", "message": message}));
        }
        if chunk["usage"].is_object() {
            self.usage = chunk["usage"].clone();
        }
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        // Some servers send the same thought in both members.
        if let Some(member) = THOUGHTS.into_iter().find(|it| !text(&delta[it]).is_empty()) {
            self.write(Open::Thought(member), text(&delta[member]));
        }
        self.write(Open::Text, text(&delta["content"]));
        self.write(Open::Text, text(&delta["refusal"]));
        for piece in items(&delta["tool_calls"]) {
            self.add_to_call(piece)?;
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|it| !it.is_empty()) {
            self.finish_reason = Some(reason.to_owned());
        }
        Ok(())
    }

    fn write(&mut self, kind: Open, more: &str) {
        if more.is_empty() {
            return;
        }
        if self.open != Some(kind) {
            self.close();
            self.begin(match kind {
                Open::Text => json!({"type": "text", "text": ""}),
                Open::Thought(_) => json!({"type": "thinking", "thinking": "", "signature": ""}),
            });
            self.open = Some(kind);
        }
        self.delta(match kind {
            Open::Text => json!({"type": "text_delta", "text": more}),
            Open::Thought(_) => json!({"type": "thinking_delta", "thinking": more}),
        });
    }

    /// Not every server numbers its calls, and not every one gives them ids.
    fn add_to_call(&mut self, piece: &Value) -> Result<(), Failure> {
        let (index, id) = (piece["index"].as_u64(), text(&piece["id"]));
        let is_it = |call: &Call| call.index == index && (id.is_empty() || call.id == id);
        let position = self.calls.iter().rposition(is_it).unwrap_or_else(|| {
            self.calls.push(Call {
                index,
                id: id.to_owned(),
                ..Call::default()
            });
            self.calls.len() - 1
        });
        if self.calls.len() > MOST_CALLS {
            let why = format!("the reply has over {MOST_CALLS} calls");
            return Err(Failure::passing(why));
        }
        let (call, function) = (&mut self.calls[position], &piece["function"]);
        if call.name != text(&function["name"]) {
            call.name += text(&function["name"]);
        }
        match &function["arguments"] {
            Value::Null => {}
            Value::String(more) => call.arguments += more,
            whole => call.arguments = whole.to_string(),
        }
        Ok(())
    }

    fn end(&mut self) {
        self.close();
        let stop_reason = match self.finish_reason.as_deref() {
            Some("length") => "max_tokens",
            Some("content_filter") => "refusal",
            Some(other @ ("error" | "abort")) => other,
            _ if self.calls.is_empty() => "end_turn",
            _ => "tool_use",
        };
        let ending = json!({"stop_reason": stop_reason, "stop_sequence": null});
        let mut ids = Vec::new();
        for mut call in std::mem::take(&mut self.calls) {
            if call.id.is_empty() || ids.contains(&call.id) {
                call.id = format!("call_{}", new_id().replace('-', ""));
            }
            self.begin(json!({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}));
            self.delta(json!({"type": "input_json_delta", "partial_json": call.arguments}));
            self.stop();
            ids.push(call.id);
        }
        let count = |value: &Value| value.as_u64().unwrap_or(0);
        let cached = count(&self.usage["prompt_tokens_details"]["cached_tokens"]);
        let usage = json!({
            "input_tokens": count(&self.usage["prompt_tokens"]).saturating_sub(cached),
            "cache_read_input_tokens": cached,
            "output_tokens": count(&self.usage["completion_tokens"]),
        });
        self.push(json!({"type": "message_delta", "delta": ending, "usage": usage}));
        self.push(json!({"type": "message_stop"}));
    }

    fn close(&mut self) {
        if let Some(Open::Thought(member)) = self.open {
            self.delta(
                json!({"type": "signature_delta", "signature": format!("{SIGNED}{member}")}),
            );
        }
        if self.open.take().is_some() {
            self.stop();
        }
    }

    fn begin(&mut self, block: Value) {
        self.push(
            json!({"type": "content_block_start", "index": self.blocks, "content_block": block}),
        );
        self.blocks += 1;
    }

    fn delta(&mut self, delta: Value) {
        self.push(json!({"type": "content_block_delta", "index": self.blocks - 1, "delta": delta}));
    }

    fn stop(&mut self) {
        self.push(json!({"type": "content_block_stop", "index": self.blocks - 1}));
    }

    fn push(&mut self, event: Value) {
        self.ready.push_back(event);
    }
}
