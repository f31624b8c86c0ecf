//! A scripted Messages API on loopback. It rejects any request that breaks the API's rules.
//!
//! ```ignore
//! let model = Model::start([Reply::tool("Bash", json!({"command": "ls"})), Reply::text("Done.")]);
//! model.point(world.cordon(["agent", "-p", "go"])).run().ok();
//! model.finished();
//! assert!(model.results()[0].text.contains("README.md"));
//! ```

mod reply;
mod rules;

use std::collections::HashSet;
use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub use reply::Reply;

use super::Cmd;
use super::web::{Request, Server, respond};

/// The only key that the server accepts.
pub const KEY: &str = "sk-ant-scripted-0123456789abcdef";

pub struct Model {
    server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    script: Vec<Reply>,
    /// Those that took a reply from the script.
    requests: Vec<Request>,
    faults: Vec<String>,
    /// The content of each reply so far.
    issued: Vec<Vec<Value>>,
}

/// What a client said that a tool gave.
#[derive(Debug, Clone)]
pub struct ToolResult {
    /// The text blocks, joined.
    pub text: String,
    pub is_error: bool,
    pub content: Value,
}

impl Model {
    /// Each request takes the first reply that fits it: see [`Reply::when`].
    pub fn start(script: impl IntoIterator<Item = Reply>) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), script)
    }

    /// As [`Self::start`], on a socket that may be in a world's private network.
    pub fn on(listener: TcpListener, script: impl IntoIterator<Item = Reply>) -> Self {
        let state = Arc::new(Mutex::new(State {
            script: script.into_iter().collect(),
            ..State::default()
        }));
        let shared = Arc::clone(&state);
        let server = Server::on(listener, move |request, out| answer(&shared, request, out));
        Self { server, state }
    }

    /// Adds to the script.
    pub fn then(&self, script: impl IntoIterator<Item = Reply>) {
        self.state.lock().unwrap().script.extend(script);
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    /// Gives a command this server's address and key.
    pub fn point(&self, command: Cmd) -> Cmd {
        let command = command.env("ANTHROPIC_BASE_URL", self.url());
        command.env("ANTHROPIC_API_KEY", KEY)
    }

    /// The requests that the script answered.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Why each rejected request was rejected.
    pub fn faults(&self) -> Vec<String> {
        self.state.lock().unwrap().faults.clone()
    }

    /// Each tool result once, in the order of its first arrival.
    pub fn results(&self) -> Vec<ToolResult> {
        let mut seen = HashSet::new();
        let requests = self.requests();
        let messages = requests.iter().flat_map(|r| items(&r.body["messages"]));
        let blocks = messages.flat_map(|message| items(&message["content"]));
        let results = blocks.filter(|block| block["type"] == "tool_result");
        let results = results.filter(|block| seen.insert(block["tool_use_id"].to_string()));
        let parse = |block: &Value| ToolResult {
            text: text_of(&block["content"]),
            is_error: block["is_error"] == true,
            content: block["content"].clone(),
        };
        results.map(parse).collect()
    }

    /// No request broke a rule, and the whole script was used.
    #[track_caller]
    pub fn finished(&self) {
        assert_eq!(self.faults(), [""; 0], "the model rejected a request");
        let left = self.state.lock().unwrap().script.len();
        assert!(left == 0, "{left} replies unused: {:#?}", self.results());
    }
}

fn answer(state: &Mutex<State>, request: Request, out: &mut dyn Write) {
    if request.method != "POST" || request.path.split('?').next() != Some("/v1/messages") {
        return refuse(out, 404, "not_found_error", "no such endpoint");
    }
    let mut state = state.lock().unwrap();
    let bearer = format!("Bearer {KEY}");
    if request.header("x-api-key") != KEY && request.header("authorization") != bearer {
        state.faults.push("a wrong key".into());
        return refuse(out, 401, "authentication_error", "invalid x-api-key");
    }
    let fitting = state.script.iter().position(|reply| reply.fits(&request));
    let has_tools = !items(&request.body["tools"]).is_empty();
    let reply = match (rules::check(&request, &state.issued), fitting) {
        (Ok(()), Some(index)) => {
            state.requests.push(request.clone());
            state.script.remove(index)
        }
        // Clients make side requests, as for a title.
        (Ok(()), None) if !has_tools => Reply::text("ok"),
        (checked, _) => {
            let fault = checked.err().unwrap_or("the script has ended".into());
            refuse(out, 400, "invalid_request_error", &fault);
            return state.faults.push(fault);
        }
    };
    let number = state.issued.len();
    let reply = reply.numbered(number, &request);
    state.issued.push(reply.content.clone());
    drop(state);
    let _ = reply.send(number, &request, out);
}

fn refuse(out: &mut dyn Write, status: u16, kind: &str, message: &str) {
    let body = json!({"type": "error", "error": {"type": kind, "message": message}});
    respond(out, status, &[JSON], body.to_string());
}

const JSON: (&str, &str) = ("content-type", "application/json");

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string, or of a list of blocks.
pub fn text_of(content: &Value) -> String {
    let texts = items(content).iter().map(|block| &block["text"]);
    let texts = texts.chain([content]).filter_map(Value::as_str);
    texts.collect::<Vec<_>>().join("\n")
}
