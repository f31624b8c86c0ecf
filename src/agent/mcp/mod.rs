//! A client of the Model Context Protocol, for tools and resources.
//!
//! The supervisor knows each server's command or address. It starts the one in a sandbox (`stdio`)
//! and posts to the other from its gateway (`http`).

mod http;
mod stdio;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::agent::{self, Setup, Transport};
use serde_json::{Value, json};

use super::cancel::Cancel;
use super::desk::Desk;
use super::supervisor::Supervisor;
use super::{clip, in_parallel, items, text};

/// Newest first.
const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const START_TIME: Duration = Duration::from_secs(30);
const CALL_TIME: Duration = Duration::from_secs(600);
const MOST_PAGES: usize = 100;

/// Each server's name, and the server or its status.
pub struct Servers(Vec<(String, Result<Server, &'static str>)>);

pub struct Server {
    pub name: String,
    pub tools: Vec<Value>,
    has_resources: bool,
    wire: Wire,
    last_id: AtomicU64,
}

enum Wire {
    Stdio(stdio::Wire),
    Http(http::Wire),
}

impl Servers {
    /// A server that fails is reported, and the session goes on without it.
    pub fn connect(setup: &Setup, supervisor: &Supervisor, desk: &Desk, cancel: &Cancel) -> Self {
        let connect = |agent::Server { name, transport }: &agent::Server| {
            let transport = transport.ok_or("disabled")?;
            let server = cancel.within(START_TIME, |cancel| {
                Server::connect(name, transport, supervisor, cancel)
            });
            server
                .inspect_err(|error| {
                    desk.notice(format!("the MCP server {name} has not started: {error:#}"))
                })
                .or(Err("failed"))
        };
        Self(in_parallel(&setup.servers, |server| {
            (server.name.clone(), connect(server))
        }))
    }

    pub fn connected(&self) -> impl Iterator<Item = &Server> {
        self.0.iter().filter_map(|(_, server)| server.as_ref().ok())
    }

    pub fn with_resources(&self) -> impl Iterator<Item = &Server> {
        self.connected().filter(|server| server.has_resources)
    }

    /// The `init` line's `mcp_servers`.
    pub fn statuses(&self) -> Value {
        let status = |server: &Result<_, &'static str>| {
            server.as_ref().err().copied().unwrap_or("connected")
        };
        self.0
            .iter()
            .map(|(name, server)| json!({"name": name, "status": status(server)}))
            .collect()
    }
}

impl Server {
    fn connect(
        name: &str,
        transport: Transport,
        supervisor: &Supervisor,
        cancel: &Cancel,
    ) -> anyhow::Result<Self> {
        let wire = match transport {
            Transport::Stdio => Wire::Stdio(stdio::Wire::start(name, supervisor, cancel)?),
            Transport::Http => Wire::Http(http::Wire::new(name, supervisor)),
        };
        let mut server = Self {
            name: name.to_owned(),
            tools: Vec::new(),
            has_resources: false,
            wire,
            last_id: AtomicU64::new(0),
        };
        let offers = server.greet(cancel)?;
        server.has_resources = offers["resources"].is_object();
        if offers["tools"].is_object() {
            server.tools = server.list("tools", cancel)?;
        }
        Ok(server)
    }

    /// Gives the server's capabilities.
    fn greet(&self, cancel: &Cancel) -> anyhow::Result<Value> {
        let client = json!({"name": "cordon", "version": env!("CARGO_PKG_VERSION")});
        let params =
            json!({"protocolVersion": VERSIONS[0], "capabilities": {}, "clientInfo": client});
        let greeting = self.ask("initialize", &params, cancel)?;
        let version = text(&greeting["protocolVersion"]);
        ensure!(
            VERSIONS.contains(&version),
            "it speaks version \"{version:.20}\" of the protocol"
        );
        self.exchange(
            &json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
            cancel,
        )?;
        Ok(greeting["capabilities"].clone())
    }

    /// All of its `tools` or `resources`.
    pub fn list(&self, what: &str, cancel: &Cancel) -> anyhow::Result<Vec<Value>> {
        let (mut all, mut params) = (Vec::new(), json!({}));
        for _ in 0..MOST_PAGES {
            let page = self.request(&format!("{what}/list"), params, cancel)?;
            all.extend_from_slice(items(&page[what]));
            match page["nextCursor"].as_str() {
                Some(cursor) => params = json!({"cursor": cursor}),
                None => return Ok(all),
            }
        }
        bail!("it lists more than {MOST_PAGES} pages of {what}")
    }

    pub fn request(&self, method: &str, params: Value, cancel: &Cancel) -> anyhow::Result<Value> {
        cancel.within(CALL_TIME, |cancel| {
            match self.ask(method, &params, cancel) {
                Err(error) if error.is::<http::Forgotten>() => self
                    .greet(cancel)
                    .and_then(|_| self.ask(method, &params, cancel)),
                answer => answer,
            }
        })
    }

    fn ask(&self, method: &str, params: &Value, cancel: &Cancel) -> anyhow::Result<Value> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let answer = self.exchange(
            &json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}),
            cancel,
        );
        if answer.is_err() && cancel.is_set() {
            let notice = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
            let _ = Cancel::default()
                .within(Duration::from_secs(1), |soon| self.exchange(&notice, soon));
            bail!("it has not answered in time");
        }
        let answer = answer?;
        if let Some(error) = answer.get("error") {
            bail!(
                "the server answered: {}",
                clip(text(&error["message"]), 2000)
            );
        }
        answer
            .get("result")
            .cloned()
            .context("the server's answer has no result")
    }

    /// Gives the answer to a request, and null for a notification.
    fn exchange(&self, message: &Value, cancel: &Cancel) -> anyhow::Result<Value> {
        match &self.wire {
            Wire::Stdio(wire) => wire.exchange(message, cancel),
            Wire::Http(wire) => wire.exchange(message, cancel),
        }
    }
}

/// The answer that is due if `message` is a request of the server's. This client offers nothing.
fn answer_to(message: &Value) -> Option<Value> {
    let (id, method) = (message.get("id")?, message.get("method")?);
    Some(match text(method) {
        "ping" => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
        _ => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "not offered"}})
        }
    })
}
