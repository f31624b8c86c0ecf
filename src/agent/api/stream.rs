//! Puts a reply together from its stream of events.

use std::collections::HashMap;
use std::io::BufRead;

use serde_json::{Value, json};

use super::Failure;
use crate::http::next_event;
use crate::{items, text};

#[derive(Default)]
pub struct Reply {
    /// As the API would have sent it whole, less the blocks that it would not take back.
    pub message: Value,
    /// Why a call's input cannot be used, by the call's id.
    pub broken: HashMap<String, String>,
}

impl Reply {
    pub fn content(&self) -> &[Value] {
        items(&self.message["content"])
    }

    pub fn stop_reason(&self) -> &str {
        text(&self.message["stop_reason"])
    }

    /// Reads to the end of the reply. After a failure, `self` has the usage so far.
    pub fn read(
        &mut self,
        stream: &mut impl BufRead,
        on_text: &dyn Fn(&str),
    ) -> Result<(), Failure> {
        // Each block, with the JSON of its input so far.
        let mut blocks: Vec<(Value, String)> = Vec::new();
        let malformed = |what: &str| Failure::passing(format!("the stream has {what}"));
        while let Some(data) = next_event(stream)? {
            let event: Value =
                serde_json::from_str(&data).map_err(|_| malformed("an event that is not JSON"))?;
            match text(&event["type"]) {
                "error" => return Err(Failure::in_stream(&event)),
                "message_start" if event["message"].is_object() => {
                    self.message = event["message"].clone()
                }
                "ping" => {}
                _ if !self.message.is_object() => return Err(malformed("no start")),
                "content_block_start" if event["content_block"].is_object() => {
                    blocks.push((event["content_block"].clone(), String::new()));
                }
                "content_block_delta" => {
                    let block = event["index"]
                        .as_u64()
                        .and_then(|index| blocks.get_mut(index as usize));
                    let (block, input) = block.ok_or_else(|| malformed("a delta for no block"))?;
                    apply(&event["delta"], block, input, on_text);
                }
                "message_delta" => self.update(&event),
                "message_stop" => {
                    self.finish(blocks);
                    return Ok(());
                }
                _ => {}
            }
        }
        Err(Failure::passing("the reply was cut off"))
    }

    fn update(&mut self, event: &Value) {
        let members = |value: &Value| value.as_object().cloned().unwrap_or_default().into_iter();
        let usage = members(&self.message["usage"]).chain(members(&event["usage"]));
        self.message["usage"] = usage.filter(|(_, count)| !count.is_null()).collect();
        for (name, value) in members(&event["delta"]) {
            self.message[name] = value;
        }
    }

    fn finish(&mut self, blocks: Vec<(Value, String)>) {
        let is_cut = matches!(
            self.stop_reason(),
            "max_tokens" | "model_context_window_exceeded"
        );
        let (count, mut content) = (blocks.len(), Vec::new());
        for (index, (mut block, input)) in blocks.into_iter().enumerate() {
            if block.get("input").is_some() {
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
                    self.broken.insert(text(&block["id"]).to_owned(), why);
                    json!({})
                });
            }
            let is_void = match text(&block["type"]) {
                "text" => text(&block["text"]).trim().is_empty(),
                "thinking" => text(&block["signature"]).is_empty(),
                "tool_use" => self.stop_reason() == "refusal",
                _ => false,
            };
            if !is_void {
                content.push(block);
            }
        }
        self.message["content"] = content.into();
    }
}

fn apply(delta: &Value, block: &mut Value, input: &mut String, on_text: &dyn Fn(&str)) {
    let member = match text(&delta["type"]) {
        "input_json_delta" => return input.push_str(text(&delta["partial_json"])),
        "citations_delta" => {
            let earlier = items(&block["citations"]).iter();
            block["citations"] = earlier.chain([&delta["citation"]]).cloned().collect();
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
    if member == "text" {
        on_text(more);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn citations_are_gathered_on_their_text() {
        let mut block = json!({"type": "text", "text": ""});
        for url in ["a", "b"] {
            let delta = json!({"type": "citations_delta", "citation": {"url": url}});
            apply(&delta, &mut block, &mut String::new(), &|_| {});
        }
        assert_eq!(block["citations"], json!([{"url": "a"}, {"url": "b"}]));
    }
}
