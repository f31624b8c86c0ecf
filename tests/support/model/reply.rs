//! One step of a script, and its form on the wire.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::{Value, json};

use super::super::wait_until;
use super::super::web::{Request, respond};
use super::{JSON, items};

type Make = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Clone, Default)]
pub struct Reply {
    pub(super) content: Vec<Value>,
    stop_reason: Option<&'static str>,
    usage: Option<Value>,
    when: Option<String>,
    make: Option<Make>,
    failure: Option<(u16, String)>,
    headers: Vec<(&'static str, &'static str)>,
    ending: Ending,
}

#[derive(Clone, Default)]
enum Ending {
    #[default]
    Whole,
    Cut,
    Error,
    Held(Arc<dyn Fn() -> bool + Send + Sync>),
}

impl Reply {
    pub fn text(text: &str) -> Self {
        Self::default().and_text(text)
    }

    pub fn tool(name: &str, input: Value) -> Self {
        Self::default().and_tool(name, input)
    }

    pub fn thinking(text: &str) -> Self {
        Self::default().and_block(json!({"type": "thinking", "thinking": text}))
    }

    /// An HTTP error in the API's form.
    pub fn status(status: u16, message: &str) -> Self {
        Self {
            failure: Some((status, message.to_owned())),
            ..Self::default()
        }
    }

    /// A reply that depends on the request.
    pub fn made(make: impl Fn(&Request) -> Self + Send + Sync + 'static) -> Self {
        Self {
            make: Some(Arc::new(make)),
            ..Self::default()
        }
    }

    pub fn and_text(self, text: &str) -> Self {
        self.and_block(json!({"type": "text", "text": text}))
    }

    pub fn and_tool(self, name: &str, input: Value) -> Self {
        self.and_block(json!({"type": "tool_use", "name": name, "input": input}))
    }

    pub fn and_block(mut self, block: Value) -> Self {
        self.content.push(block);
        self
    }

    pub fn stop(mut self, reason: &'static str) -> Self {
        self.stop_reason = Some(reason);
        self
    }

    /// By default, 100 tokens in and 10 out.
    pub fn usage(mut self, usage: Value) -> Self {
        self.usage = Some(usage);
        self
    }

    /// For an HTTP error.
    pub fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Fits only a request whose body holds this text. Other replies fit any request with tools.
    pub fn when(mut self, text: &str) -> Self {
        self.when = Some(text.to_owned());
        self
    }

    /// The connection closes in the middle of the last block.
    pub fn cut(mut self) -> Self {
        self.ending = Ending::Cut;
        self
    }

    /// An `error` event comes in the middle of the last block.
    pub fn overloaded_midway(mut self) -> Self {
        self.ending = Ending::Error;
        self
    }

    /// The stream rests in the middle of the last block until the condition holds.
    pub fn held_until(mut self, condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.ending = Ending::Held(Arc::new(condition));
        self
    }

    pub(super) fn fits(&self, request: &Request) -> bool {
        match &self.when {
            Some(text) => request.body.to_string().contains(text),
            None => !items(&request.body["tools"]).is_empty(),
        }
    }

    /// Gives calls their ids, and thoughts their signatures.
    pub(super) fn numbered(self, number: usize, request: &Request) -> Self {
        let mut reply = self.make.clone().map_or(self, |make| make(request));
        for (index, block) in reply.content.iter_mut().enumerate() {
            if block["type"] == "tool_use" {
                block["id"] = format!("toolu_{number}_{index}").into();
            } else if block["type"] == "thinking" {
                block["signature"] = format!("signed-{number}-{index}").into();
            }
        }
        reply
    }

    pub(super) fn send(&self, n: usize, request: &Request, out: &mut dyn Write) -> io::Result<()> {
        if let Some((status, message)) = &self.failure {
            let kind = match status {
                400 => "invalid_request_error",
                401 => "authentication_error",
                404 => "not_found_error",
                429 => "rate_limit_error",
                529 => "overloaded_error",
                _ => "api_error",
            };
            let body = json!({"type": "error", "error": {"type": kind, "message": message}});
            let headers = [&[JSON], &self.headers[..]].concat();
            respond(out, *status, &headers, body.to_string());
            return Ok(());
        }
        let has_call = self.content.iter().any(|block| block["type"] == "tool_use");
        let usual = if has_call { "tool_use" } else { "end_turn" };
        let stop_reason = self.stop_reason.unwrap_or(usual);
        let usage = self.usage.clone();
        let usage = usage.unwrap_or(json!({"input_tokens": 100, "output_tokens": 10}));
        let mut message = json!({
            "id": format!("msg_{n}"), "type": "message", "role": "assistant",
            "model": request.body["model"], "content": [],
            "stop_reason": null, "stop_sequence": null, "usage": usage,
        });
        if request.body["stream"] != true {
            message["content"] = self.content.clone().into();
            message["stop_reason"] = stop_reason.into();
            respond(out, 200, &[JSON], message.to_string());
            return Ok(());
        }

        let head = "content-type: text/event-stream\r\nconnection: close";
        write!(out, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n")?;
        let mut event = |kind: &str, mut data: Value| {
            data["type"] = kind.into();
            out.write_all(format!("event: {kind}\ndata: {data}\n\n").as_bytes())
        };
        message["usage"]["output_tokens"] = 1.into();
        event("message_start", json!({"message": message}))?;
        event("ping", json!({}))?;
        event("an_event_of_the_future", json!({}))?;
        for (index, block) in self.content.iter().enumerate() {
            let (start, deltas) = take_apart(block);
            let start = json!({"index": index, "content_block": start});
            event("content_block_start", start)?;
            for (count, delta) in deltas.into_iter().enumerate() {
                if count == 1 && index + 1 == self.content.len() {
                    let error = json!({"type": "overloaded_error", "message": "Overloaded"});
                    match &self.ending {
                        Ending::Whole => {}
                        Ending::Cut => return Ok(()),
                        Ending::Error => return event("error", json!({"error": error})),
                        Ending::Held(until) => wait_until("the reply may go on", || until()),
                    }
                }
                let delta = json!({"index": index, "delta": delta});
                event("content_block_delta", delta)?;
            }
            event("content_block_stop", json!({"index": index}))?;
        }
        let delta = json!({"stop_reason": stop_reason, "stop_sequence": null});
        let usage = json!({"output_tokens": usage["output_tokens"]});
        event("message_delta", json!({"delta": delta, "usage": usage}))?;
        event("message_stop", json!({}))
    }
}

/// A block's empty form, and the deltas that fill it in two halves. A call's input that is a
/// string goes out as it is, so that it can be broken JSON.
fn take_apart(block: &Value) -> (Value, Vec<Value>) {
    let (member, empty, kind, field) = match block["type"].as_str().unwrap() {
        "text" => ("text", json!(""), "text_delta", "text"),
        "thinking" => ("thinking", json!(""), "thinking_delta", "thinking"),
        "tool_use" | "server_tool_use" => ("input", json!({}), "input_json_delta", "partial_json"),
        _ => return (block.clone(), Vec::new()),
    };
    let whole = block[member].as_str();
    let whole = whole.map_or_else(|| block[member].to_string(), str::to_owned);
    let halves = <[&str; 2]>::from(whole.split_at(whole.floor_char_boundary(whole.len() / 2)));
    let mut deltas = Vec::from(halves.map(|half| json!({"type": kind, field: half})));
    let mut start = block.clone();
    start[member] = empty;
    if let Some(signature) = block.get("signature") {
        start["signature"] = "".into();
        deltas.push(json!({"type": "signature_delta", "signature": signature}));
    }
    (start, deltas)
}
