//! Puts a reply together from its stream of events.

use std::collections::HashMap;
use std::io::BufRead;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::failure::Failure;
use crate::api::provider::{Query, Reply, StopReason};
use crate::api::usage::Usage;
use crate::message::{Block, Rest};
use crate::text;

/// What has come so far.
#[derive(Default)]
struct Partial {
    message: Option<Rest>,
    /// Each block, with the JSON of its input.
    blocks: Vec<(Value, String)>,
}

/// The next of the server-sent events.
pub fn next_event(stream: &mut impl BufRead) -> Result<Option<Value>, Failure> {
    let event = crate::http::next_event(stream)?.map(|data| serde_json::from_str(&data));
    let malformed = |_| Failure::passing("the stream has an event that is not JSON");
    event.transpose().map_err(malformed)
}

/// `next` gives each event, which those who listen to `query` then hear.
pub fn assemble(
    next: impl FnMut() -> Result<Option<Value>, Failure>,
    query: &Query,
) -> Result<Reply, Failure> {
    let mut partial = Partial::default();
    let read = partial.read(next, query);
    let usage = partial
        .message
        .as_ref()
        .and_then(|message| message.get("usage"));
    let usage = usage.map(Usage::read).unwrap_or_default();
    match read {
        Ok(()) => Ok(partial.finish(usage)),
        Err(failure) => Err(Failure {
            usage: Some(Box::new(usage)),
            ..failure
        }),
    }
}

impl Partial {
    fn read(
        &mut self,
        mut next: impl FnMut() -> Result<Option<Value>, Failure>,
        query: &Query,
    ) -> Result<(), Failure> {
        let malformed = |what: &str| Failure::passing(format!("the stream has {what}"));
        while let Some(event) = next()? {
            match (text(&event["type"]), &mut self.message) {
                ("error", _) => return Err(Failure::in_stream(&event["error"])),
                ("message_start", message) if event["message"].is_object() => {
                    *message = event["message"].as_object().cloned()
                }
                ("ping", _) => continue,
                (_, None) => return Err(malformed("no start")),
                ("content_block_start", _) if event["content_block"].is_object() => {
                    self.blocks
                        .push((event["content_block"].clone(), String::new()));
                }
                ("content_block_delta", _) => {
                    let block = event["index"]
                        .as_u64()
                        .and_then(|index| self.blocks.get_mut(index as usize));
                    let (block, input) = block.ok_or_else(|| malformed("a delta for no block"))?;
                    apply(&event["delta"], block, input);
                }
                ("message_delta", Some(message)) => update(message, &event),
                _ => {}
            }
            query.tell(&event);
            if event["type"] == "message_stop" {
                return Ok(());
            }
        }
        Err(Failure::passing("the reply was cut off"))
    }

    fn finish(self, usage: Usage) -> Reply {
        let mut details = self.message.unwrap_or_default();
        details.remove("content");
        let stop_reason = details
            .get("stop_reason")
            .and_then(|reason| StopReason::deserialize(reason).ok());
        let stop_reason = stop_reason.unwrap_or(StopReason::Other(String::new()));
        let is_cut = matches!(
            stop_reason,
            StopReason::MaxTokens | StopReason::ModelContextWindowExceeded
        );
        let (count, mut content, mut broken) = (self.blocks.len(), Vec::new(), HashMap::new());
        for (index, (mut block, input)) in self.blocks.into_iter().enumerate() {
            // A call must get its result even if it came with no input.
            if block.get("input").is_some() || block["type"] == "tool_use" {
                let parsed = match input.trim() {
                    "" if is_cut && index + 1 == count => Err(String::new()),
                    "" => serde_json::from_value(block["input"].take())
                        .map_err(|error| error.to_string()),
                    input => serde_json::from_str(input).map_err(|error| error.to_string()),
                };
                block["input"] = parsed.map(Value::Object).unwrap_or_else(|error| {
                    let why = match is_cut {
                        true => "the reply reached its length limit inside this call: do it in smaller steps".to_owned(),
                        false => format!("the input is not a JSON object: {error}"),
                    };
                    broken.insert(text(&block["id"]).to_owned(), why);
                    json!({})
                });
            }
            content.extend(serde_json::from_value(block).ok().filter(|block| {
                match block {
                    Block::Thinking(thought) => thought
                        .get("signature")
                        .is_some_and(|signature| !text(signature).is_empty()),
                    Block::ToolUse(_) => stop_reason != StopReason::Refusal,
                    block => !block.is_blank(),
                }
            }));
        }
        Reply {
            content,
            stop_reason,
            usage,
            broken,
            details,
        }
    }
}

fn update(message: &mut Rest, event: &Value) {
    let members = |value: &Value| value.as_object().cloned().unwrap_or_default().into_iter();
    if let Value::Object(usage) = message.entry("usage").or_insert(json!({})) {
        usage.extend(members(&event["usage"]).filter(|(_, count)| !count.is_null()));
    }
    message.extend(members(&event["delta"]));
}

fn apply(delta: &Value, block: &mut Value, input: &mut String) {
    let member = match text(&delta["type"]) {
        "input_json_delta" => return input.push_str(text(&delta["partial_json"])),
        "citations_delta" => {
            match &mut block["citations"] {
                Value::Array(citations) => citations.push(delta["citation"].clone()),
                absent => *absent = json!([delta["citation"]]),
            }
            return;
        }
        "text_delta" => "text",
        "thinking_delta" => "thinking",
        "signature_delta" => "signature",
        _ => return,
    };
    let more = text(&delta[member]);
    match &mut block[member] {
        Value::String(whole) => whole.push_str(more),
        absent => *absent = more.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_citation_is_added_to_its_text_without_copying_the_earlier_ones() {
        let mut block = json!({"type": "text", "text": "", "citations": null});
        let mut cite = |url: &str| {
            let delta = json!({"type": "citations_delta", "citation": {"url": url}});
            apply(&delta, &mut block, &mut String::new());
            text(&block["citations"][0]["url"]).as_ptr()
        };
        assert_eq!(cite("a"), cite("b"));
        assert_eq!(block["citations"], json!([{"url": "a"}, {"url": "b"}]));
    }
}
