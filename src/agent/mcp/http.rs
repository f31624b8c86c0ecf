//! A server that takes each message as a POST, and answers with JSON or a stream of events.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::agent::Request;
use serde_json::Value;

use crate::cancel::Cancel;
use crate::http::{self, next_event};
use crate::lock;
use crate::supervisor::Supervisor;

const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";

/// The request was not run, and may be sent again after a new greeting.
#[derive(Debug, thiserror::Error)]
#[error("the server has forgotten this session")]
pub struct Forgotten;

pub struct Wire {
    server: String,
    supervisor: Supervisor,
    /// What the greeting has settled.
    headers: Mutex<BTreeMap<String, String>>,
}

impl Wire {
    pub fn new(server: &str, supervisor: &Supervisor) -> Self {
        Self {
            server: server.to_owned(),
            supervisor: supervisor.clone(),
            headers: Mutex::default(),
        }
    }

    pub fn exchange(&self, message: &Value, cancel: &Cancel) -> anyhow::Result<Value> {
        let is_greeting = message["method"] == "initialize";
        let headers = if is_greeting {
            BTreeMap::new()
        } else {
            lock(&self.headers).clone()
        };
        let has_session = headers.contains_key(SESSION);
        let request = Request::Mcp {
            server: self.server.clone(),
            headers,
            body: message.to_string(),
        };
        let mut response = http::send(&self.supervisor, &request, cancel)?;
        ensure!(response.status != 404 || !has_session, Forgotten);
        if response.status >= 300 {
            let said = response.bytes(400)?;
            bail!(
                "the server answered {}: {}",
                response.status,
                String::from_utf8_lossy(&said)
            );
        }
        if message.get("id").is_none() || message.get("method").is_none() {
            return Ok(Value::Null);
        }
        let is_stream = response
            .header("content-type")
            .starts_with("text/event-stream");
        let answer: Value = match is_stream {
            false => {
                serde_json::from_reader(&mut response).context("the server's answer is not JSON")?
            }
            true => loop {
                let event = next_event(&mut response)?
                    .context("the server has hung up without an answer")?;
                let event: Value = serde_json::from_str(&event).unwrap_or_default();
                match super::answer_to(&event) {
                    Some(answer) => drop(self.exchange(&answer, cancel)),
                    None if event["id"] == message["id"] => break event,
                    None => {}
                }
            },
        };
        if is_greeting {
            let settled = [
                (SESSION, response.header(SESSION)),
                (VERSION, crate::text(&answer["result"]["protocolVersion"])),
            ];
            let settled = settled.into_iter().filter(|(_, value)| !value.is_empty());
            *lock(&self.headers) = settled
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect();
        }
        Ok(answer)
    }
}
