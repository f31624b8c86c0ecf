//! The built-in agent's providers, logins and models, against servers of the tests' own.

#[path = "../support/mod.rs"]
mod support;

mod chat;
mod clouds;
mod failures;
mod identity;
mod keys;
mod logins;
mod models;
mod outside;
mod restrictions;
mod tuning;

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use support::web::{Request, Server, respond};
use support::{Cmd, Model, Reply, World};

const JSON: &[&str] = &["--output-format", "json"];
const STREAM: &[&str] = &["--output-format", "stream-json"];
const MANAGED: &str = "/etc/claude-code/managed-settings.json";

/// `cordon agent -p go FLAGS…`
fn agent(world: &World, flags: &[&str]) -> Cmd {
    world.cordon(["agent", "-p", "go"]).args(flags)
}

/// A Messages API that gives these replies and then says "Done."
fn script(replies: impl IntoIterator<Item = Reply>) -> Model {
    Model::start(replies.into_iter().chain([Reply::text("Done.")]))
}

/// The one request that a run makes, once `adjust` has changed its command.
#[track_caller]
fn request_of(world: &World, flags: &[&str], adjust: impl FnOnce(Cmd) -> Cmd) -> Request {
    let model = script([]);
    adjust(model.point(agent(world, flags))).run().ok();
    model.finished();
    model.requests().remove(0)
}

/// A server that gives its answers in turn, and keeps the requests.
struct Canned {
    server: Server,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Canned {
    fn start(answers: impl IntoIterator<Item = (u16, Vec<u8>)>) -> Self {
        let answers = Vec::from_iter(answers);
        Self::answering(move |number, _, out| match answers.get(number) {
            Some((status, body)) => respond(out, *status, &[], body),
            None => respond(out, 400, &[], "the script has ended"),
        })
    }

    /// `answer` is told how many requests came before.
    fn answering(answer: impl Fn(usize, &Request, &mut dyn Write) + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        let server = Server::start(move |request, out| {
            let mut seen = seen.lock().unwrap();
            seen.push(request.clone());
            answer(seen.len() - 1, &request, out);
        });
        Self { server, requests }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn server_sent(events: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let event = |event: Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    String::from_iter(events.into_iter().map(event)).into()
}

/// The Messages API's events for a reply of one block.
fn events(block: Value) -> Vec<Value> {
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    let message =
        json!({"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage});
    let reason = match block["type"] == "tool_use" {
        true => "tool_use",
        false => "end_turn",
    };
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn done() -> Vec<Value> {
    events(json!({"type": "text", "text": "Done."}))
}

fn runs(command: &str) -> Vec<Value> {
    events(json!({"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": command}}))
}

fn form(bytes: &[u8]) -> HashMap<String, String> {
    url::form_urlencoded::parse(bytes).into_owned().collect()
}

/// The lines of `stream-json` with this type or subtype.
fn lines_of<'a>(lines: &'a [Value], kind: &str) -> Vec<&'a Value> {
    let is_wanted = |line: &&Value| line["type"] == kind || line["subtype"] == kind;
    lines.iter().filter(is_wanted).collect()
}
