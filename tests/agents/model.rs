//! One scripted server for four APIs: Anthropic's, Gemini's, and OpenAI's two.

use std::collections::VecDeque;
use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::support::model::KEY;
use crate::support::web::{Request, respond};

pub enum Step {
    /// A tool's name and input. An input that is text is for a free-form tool.
    Call(&'static str, Value),
    Say(String),
}

#[derive(Clone, Default)]
pub struct Model(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    script: VecDeque<Step>,
    /// The bodies of the requests that the script answered.
    bodies: Vec<String>,
    count: usize,
    /// The id of the call whose result comes next.
    awaited: String,
}

impl Model {
    pub fn serve(&self, listener: TcpListener, tls: Option<Arc<ServerConfig>>) {
        let model = self.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (model, tls) = (model.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(config) => {
                        let mut tls =
                            StreamOwned::new(ServerConnection::new(config).unwrap(), client);
                        Request::read(&mut tls).map(|request| model.answer(&request, &mut tls))
                    }
                    None => {
                        Request::read(&client).map(|request| model.answer(&request, &mut client))
                    }
                });
            }
        });
    }

    pub fn then(&self, steps: impl IntoIterator<Item = Step>) {
        self.0.lock().unwrap().script.extend(steps);
    }

    pub fn is_finished(&self) -> bool {
        self.0.lock().unwrap().script.is_empty()
    }

    /// The conversation, as the last scripted request had it.
    pub fn heard(&self) -> String {
        self.0
            .lock()
            .unwrap()
            .bodies
            .last()
            .cloned()
            .unwrap_or_default()
    }

    fn answer(&self, request: &Request, out: &mut dyn Write) {
        const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
        let (path, body) = (&request.path, request.body.to_string());
        if !request.header("upgrade").is_empty() {
            return respond(out, 426, &[], "");
        } else if request.method != "POST" || path.contains("ount") {
            return respond(out, 200, &JSON, "{}");
        } else if !request.headers.values().any(|value| value.ends_with(KEY)) {
            return respond(out, 401, &JSON, r#"{"error": {"message": "a wrong key"}}"#);
        }
        let mut state = self.0.lock().unwrap();
        state.count += 1;
        // Agents make side requests, as for a title or a commit message. Aider has no tools.
        let is_main =
            request.body["tools"].get(0).is_some() || body.contains("SEARCH/REPLACE block");
        // Codex's come with tools, and ask for a format.
        let is_main =
            is_main && request.body["text"]["format"].is_null() && body.contains(&state.awaited);
        let scripted = is_main.then(|| state.script.pop_front()).flatten();
        state.bodies.extend(scripted.is_some().then_some(body));
        let step = scripted.unwrap_or(Step::Say("Aside".into()));
        let id = format!("call_{}", state.count);
        if is_main {
            let has_id = matches!(step, Step::Call(..)) && !path.contains("Content");
            state.awaited = if has_id { id.clone() } else { String::new() };
        }
        let is_streamed = request.body["stream"] == true || path.contains("stream");
        let events = match path {
            _ if path.contains("/messages") => messages(&step, &id),
            _ if path.contains("/responses") => responses(&step, &id),
            _ if path.contains("/chat/") => chat(&step, &id),
            _ => gemini(&step),
        };
        if !is_streamed {
            return respond(out, 200, &JSON, events[0].to_string());
        }
        let line = |event: &Value| match event["type"].as_str() {
            Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        };
        let stream: String = events.iter().map(line).collect();
        respond(out, 200, &[("content-type", "text/event-stream")], stream);
    }
}

#[rustfmt::skip]
fn messages(step: &Step, id: &str) -> Vec<Value> {
    let (block, delta, stop) = match step {
        Step::Say(text) => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn"),
        Step::Call(name, input) => (
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({"id": format!("msg_{id}"), "role": "assistant", "model": "claude-sonnet-4-6", "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

#[rustfmt::skip]
fn responses(step: &Step, id: &str) -> Vec<Value> {
    let item = match step {
        Step::Say(text) => json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
        Step::Call(name, Value::String(input)) => json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input}),
        Step::Call(name, input) => json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()}),
    };
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id}}),
    ]
}

#[rustfmt::skip]
fn chat(step: &Step, id: &str) -> Vec<Value> {
    let (message, stop) = match step {
        Step::Say(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Step::Call(name, input) => {
            let call = json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": input.to_string()}});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
    };
    vec![
        json!({"id": id, "choices": [{"index": 0, "delta": message, "message": message}]}),
        json!({"id": id, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}]}),
    ]
}

fn gemini(step: &Step) -> Vec<Value> {
    let part = match step {
        Step::Say(text) => json!({"text": text}),
        Step::Call(name, input) => json!({"functionCall": {"name": name, "args": input}}),
    };
    let content = json!({"role": "model", "parts": [part]});
    vec![json!({"candidates": [{"content": content, "finishReason": "STOP"}]})]
}
