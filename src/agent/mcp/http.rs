//! A server that takes each message as a POST, and answers with JSON or a stream of events.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context as _, bail};
use cordon_protocol::agent::Request;
use cordon_protocol::mcp::{Action, Exchange};
use rmcp::model::{ErrorData, RequestId};
use serde_json::Value;

use super::incoming::{FORGOTTEN, Incoming};
use super::transport::{Inbox, Relayed, Wire};
use crate::cancel::Cancel;
use crate::http::{self, Response, next_event};
use crate::supervisor::Supervisor;
use crate::{lock, text};

const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";

struct Posts {
    server: String,
    supervisor: Supervisor,
    inbox: Inbox,
    /// What the greeting has settled.
    headers: Mutex<BTreeMap<String, String>>,
}

/// Each of these is a new session with the server.
pub fn transport(server: &str, supervisor: &Supervisor) -> anyhow::Result<Relayed> {
    let (server, supervisor) = (server.to_owned(), supervisor.clone());
    Relayed::over(|inbox| {
        Ok(Posts {
            server,
            supervisor,
            inbox,
            headers: Mutex::default(),
        })
    })
}

impl Wire for Posts {
    fn send(&self, message: &Value, id: Option<&RequestId>, cancel: &Cancel) -> anyhow::Result<()> {
        let headers = lock(&self.headers).clone();
        let has_session = headers.contains_key(SESSION);
        let request = Request::Mcp(Exchange {
            server: self.server.clone(),
            headers,
            action: Action::Post(message.to_string()),
        });
        let mut response = http::send(&self.supervisor, &request, cancel)?;
        let outcome = match (response.status, id) {
            (..300, None) => return Ok(()),
            (..300, Some(id)) => self.read_reply(&mut response, id)?,
            (404, Some(_)) if has_session => Err(ErrorData::new(FORGOTTEN, "", None)),
            (status, _) => bail!(
                "the server answered {status}: {}",
                String::from_utf8_lossy(&response.bytes(400)?)
            ),
        };
        if let (Ok(result), "initialize") = (&outcome, text(&message["method"])) {
            let settled = [
                (SESSION, response.header(SESSION)),
                (VERSION, text(&result["protocolVersion"])),
            ];
            let settled = settled.into_iter().filter(|(_, value)| !value.is_empty());
            lock(&self.headers).extend(settled.map(|(name, value)| (name.into(), value.into())));
        }
        let _ = self.inbox.blocking_send(Incoming::Reply {
            id: id.cloned(),
            outcome,
        });
        Ok(())
    }
}

impl Posts {
    /// Passes on what comes before the reply to the request `wanted`.
    fn read_reply(
        &self,
        response: &mut Response,
        wanted: &RequestId,
    ) -> anyhow::Result<Result<Value, ErrorData>> {
        let is_stream = response
            .header("content-type")
            .starts_with("text/event-stream");
        loop {
            let bytes = match is_stream {
                true => next_event(response)?
                    .context("the server has hung up without an answer")?
                    .into_bytes(),
                false => response.bytes(u64::MAX)?,
            };
            for incoming in Incoming::read(&bytes) {
                match incoming {
                    Incoming::Reply { id, outcome }
                        if id.as_ref().is_none_or(|id| id == wanted) =>
                    {
                        return Ok(outcome);
                    }
                    other => drop(self.inbox.blocking_send(other)),
                }
            }
            anyhow::ensure!(is_stream, "the server's answer is not JSON, or is no reply");
        }
    }
}
