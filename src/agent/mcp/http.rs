//! Streamable HTTP: a server that takes each message as a POST, and answers with JSON or events.
//!
//! Up to the revision 2025-11-25 there is a session, a stream can be resumed, and a GET hears of
//! changes. From 2026-07-28 each request stands alone, and says in its headers what it is.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cordon_protocol::mcp::Action;
use rmcp::model::{ErrorData, RequestId};
use serde_json::Value;

use super::events::{Events, Position};
use super::failure::{Failure, Kind};
use super::headers::{self, Mirror};
use super::incoming::Incoming;
use super::remote::{Headers, Remote, refusal};
use super::transport::{Inbox, LONGEST_MESSAGE, Wire, pauses};
use crate::cancel::Cancel;
use crate::http::Response;
use crate::{lock, text};

const SESSION: &str = "mcp-session-id";
/// Before a stream is resumed, unless the server has said how long.
const PAUSE: Duration = Duration::from_millis(250);
/// How often in a row a stream is resumed that brings nothing.
const MOST_RESUMPTIONS: usize = 5;
const FAREWELL_TIME: Duration = Duration::from_secs(1);
/// The most that is read of an error's body, in bytes.
const LONGEST_ERROR: u64 = 64 << 10;

type Outcome = Result<Value, ErrorData>;

/// Each of these is a new session with the server.
pub struct Posts {
    remote: Remote,
    inbox: Inbox,
    /// What the greeting has settled.
    session: Mutex<Headers>,
    /// By tool.
    mirrors: Mutex<HashMap<String, Vec<Mirror>>>,
}

impl Wire for Posts {
    fn send(
        &self,
        message: &Value,
        id: Option<&RequestId>,
        cancel: &Cancel,
    ) -> Result<(), Failure> {
        let session = lock(&self.session).clone();
        let mirrors = lock(&self.mirrors)
            .get(text(&message["params"]["name"]))
            .cloned();
        let headers = match headers::of(message, &mirrors.unwrap_or_default()) {
            Some(headers) => headers,
            // With no session, to hang up is how a request is withdrawn.
            None if session.is_empty() && id.is_none() && message.get("method").is_some() => {
                return Ok(());
            }
            None => session,
        };
        let has_session = headers.contains_key(SESSION);
        let post = Action::Post(message.to_string());
        let mut response = self.remote.send(post, headers, &[], cancel)?;
        let is_greeting = message["method"] == "initialize";
        let outcome = match (response.status, id) {
            (..300, None) => return Ok(()),
            (..300, Some(id)) => {
                let session = response.header(SESSION);
                if is_greeting && !session.is_empty() {
                    lock(&self.session).insert(SESSION.to_owned(), session.to_owned());
                }
                self.await_reply(response, id, cancel)?
            }
            (400 | 404 | 405, _) if is_greeting => {
                return Err(refusal(Kind::NotFound, &mut response));
            }
            _ => Err(self.read_error(&mut response, has_session)),
        };
        if let (Ok(result), true) = (&outcome, is_greeting) {
            let version = text(&result["protocolVersion"]).to_owned();
            lock(&self.session).insert(headers::VERSION.to_owned(), version);
        }
        match (id.cloned(), outcome) {
            (None, outcome) => outcome.map(drop)?,
            (id, outcome) => drop(self.inbox.blocking_send(Incoming::Reply { id, outcome })),
        }
        Ok(())
    }

    fn check_tool(&self, tool: &Value) -> Result<(), String> {
        if lock(&self.session).is_empty() {
            let mirrors = headers::mirrors(&tool["inputSchema"])?;
            lock(&self.mirrors).insert(text(&tool["name"]).to_owned(), mirrors);
        }
        Ok(())
    }

    fn listen(self: Arc<Self>, closing: Cancel) {
        std::thread::spawn(move || {
            let mut position = Position::default();
            for pause in pauses() {
                match self.resume(&position, &closing) {
                    Ok(response) if is_stream(&response) => {
                        // Whatever changed before now was not heard of.
                        let _ = self.inbox.blocking_send(Incoming::Changed);
                        let _ = self.read_stream(response, None, &mut position);
                    }
                    // It offers no such stream, or has forgotten the session.
                    Ok(response) if response.status < 500 => break,
                    _ => {}
                }
                closing.sleep(pause.max(position.pause.unwrap_or_default()));
                if closing.is_set() {
                    break;
                }
            }
        });
    }

    fn close(&self) {
        let session = std::mem::take(&mut *lock(&self.session));
        if session.contains_key(SESSION) {
            let end = |soon: &Cancel| self.remote.send(Action::Delete, session, &[], soon);
            drop(Cancel::default().within(FAREWELL_TIME, end));
        }
    }
}

impl Posts {
    pub fn new(remote: Remote, inbox: Inbox) -> Self {
        Self {
            remote,
            inbox,
            session: Mutex::default(),
            mirrors: Mutex::default(),
        }
    }

    fn read_error(&self, response: &mut Response, has_session: bool) -> ErrorData {
        let (status, body) = (response.status, response.bytes(LONGEST_ERROR));
        let body = body.unwrap_or_default();
        let said = format!("{:.600}", String::from_utf8_lossy(&body).trim());
        // The standard says 404. Servers made from the SDK's examples say 400.
        let is_gone = status == 404 || status == 400 && said.to_lowercase().contains("session");
        let failure = |kind: Kind| kind.because(format!("the server answered {status}: {said}"));
        match Incoming::read(&body).pop() {
            _ if has_session && is_gone => failure(Kind::Gone).into(),
            Some(Incoming::Reply {
                outcome: Err(error),
                ..
            }) => error,
            _ => failure(Kind::Other).into(),
        }
    }

    /// Passes on what comes before the reply to the request `wanted`.
    fn await_reply(
        &self,
        mut response: Response,
        wanted: &RequestId,
        cancel: &Cancel,
    ) -> Result<Outcome, Failure> {
        if !is_stream(&response) {
            let body = response.bytes(LONGEST_MESSAGE as u64 + 1);
            let body = body.map_err(|error| Kind::Broken.because(error))?;
            let why = match body.len() > LONGEST_MESSAGE {
                true => format!("a message is over {} MiB", LONGEST_MESSAGE >> 20),
                false => "the server's answer is not JSON, or is no reply".to_owned(),
            };
            return self
                .sift(&body, Some(wanted))
                .ok_or(Kind::Other.because(why));
        }
        let (mut stream, mut position, mut tries) = (Some(response), Position::default(), 0);
        loop {
            let before = position.last_id.clone();
            if let Some(response) = stream.filter(is_stream)
                && let Some(outcome) = self.read_stream(response, Some(wanted), &mut position)
            {
                return Ok(outcome);
            }
            tries = if position.last_id == before {
                tries + 1
            } else {
                0
            };
            let can_resume = position.last_id.is_some() && !lock(&self.session).is_empty();
            if !can_resume || tries >= MOST_RESUMPTIONS || cancel.is_set() {
                let why = "the server has hung up without an answer, and may have done the work";
                return Err(Kind::Broken.because(why));
            }
            cancel.sleep(position.pause.unwrap_or(PAUSE));
            stream = self.resume(&position, cancel).ok();
        }
    }

    fn resume(&self, position: &Position, cancel: &Cancel) -> Result<Response, Failure> {
        let mut headers = lock(&self.session).clone();
        headers.extend(
            position
                .last_id
                .clone()
                .map(|id| ("last-event-id".to_owned(), id)),
        );
        self.remote.send(Action::Get, headers, &[], cancel)
    }

    /// Until the reply to `wanted`, or the stream's end.
    fn read_stream(
        &self,
        response: Response,
        wanted: Option<&RequestId>,
        position: &mut Position,
    ) -> Option<Outcome> {
        let mut events = Events::new(response);
        loop {
            let event = match events.next(position) {
                Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                    return Some(Err(Kind::Other.because(error).into()));
                }
                event => event.ok()??,
            };
            if let Some(outcome) = self.sift(&event.data, wanted) {
                return Some(outcome);
            }
        }
    }

    fn sift(&self, bytes: &[u8], wanted: Option<&RequestId>) -> Option<Outcome> {
        let mut found = None;
        for incoming in Incoming::read(bytes) {
            match incoming {
                Incoming::Reply { id, outcome } if id.is_none() || id.as_ref() == wanted => {
                    found = found.or(wanted.map(|_| outcome));
                }
                other => drop(self.inbox.blocking_send(other)),
            }
        }
        found
    }
}

fn is_stream(response: &Response) -> bool {
    let kind = response.header("content-type").to_ascii_lowercase();
    response.status < 300 && kind.starts_with("text/event-stream")
}
