//! One client's WebSocket: the journal going out, and the client's lines coming in.

use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{self, CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::Server;
use super::access::{Client, ONLY_WATCHES, Role};
use super::journal::Cursor;
use super::limits::{self, CHUNK_BYTES, Rate};
use super::session::Session;
use super::state::own_line;
use crate::lines::{self, text};

type Stream = WebSocketStream<TokioIo<Upgraded>>;
/// Why the server hangs up.
type Fault = (CloseCode, &'static str);

const TOO_FAST: Fault = (CloseCode::Policy, "too many messages");
const CLOSE_TIME: Duration = Duration::from_secs(2);
/// The requests that grant or do something with no question, and are logged with their sender.
const DEEDS: [&str; 6] = [
    "cordon_grant",
    "cordon_rewind",
    "cordon_shell",
    "mcp_set_servers",
    "rewind_files",
    "set_permission_mode",
];

pub struct Socket {
    pub server: Rc<Server>,
    pub session: Rc<Session>,
    pub client: Client,
}

/// Sends each line as one message, and a long one in fragments.
struct Writer {
    sink: SplitSink<Stream, Message>,
    is_in_line: bool,
}

impl Writer {
    async fn put(&mut self, mut bytes: Bytes) -> anyhow::Result<()> {
        while !bytes.is_empty() {
            let window = &bytes[..bytes.len().min(CHUNK_BYTES)];
            let end = window.iter().position(|byte| *byte == b'\n');
            let part = bytes.split_to(end.map_or(window.len(), |end| end + 1));
            let data = if self.is_in_line {
                Data::Continue
            } else {
                Data::Text
            };
            self.is_in_line = end.is_none();
            let frame = Frame::message(part, OpCode::Data(data), end.is_some());
            timeout(limits::WRITE_TIME, self.sink.feed(Message::Frame(frame))).await??;
        }
        Ok(timeout(limits::WRITE_TIME, self.sink.flush()).await??)
    }
}

impl Socket {
    /// The client has the lines up to number `after`, and `cursor` is the place after that one.
    pub async fn serve(self, stream: Upgraded, after: u64, cursor: Cursor) {
        let longest = match self.client.role {
            Role::Driver => limits::MESSAGE_BYTES,
            Role::Viewer => limits::VIEWER_MESSAGE_BYTES,
        };
        let config = WebSocketConfig::default()
            .read_buffer_size(4096)
            .write_buffer_size(CHUNK_BYTES)
            .max_write_buffer_size(4 * CHUNK_BYTES)
            .max_message_size(Some(longest))
            .max_frame_size(Some(longest));
        let stream =
            Stream::from_raw_socket(TokioIo::new(stream), protocol::Role::Server, Some(config));
        let (sink, source) = stream.await.split();
        let mut writer = Writer {
            sink,
            is_in_line: false,
        };
        let (replies, unsent) = mpsc::channel(limits::OPEN_REQUESTS);
        let fault = tokio::select! {
            _ = self.write(&mut writer, after, cursor, unsent) => None,
            read = self.read(source, replies) => read.err(),
        };
        let frame = fault.map(|(code, reason)| {
            self.server.log_refusal(self.client, reason);
            let reason = reason.into();
            CloseFrame { code, reason }
        });
        let _ = timeout(CLOSE_TIME, writer.sink.send(Message::Close(frame))).await;
    }

    async fn write(
        &self,
        writer: &mut Writer,
        after: u64,
        mut cursor: Cursor,
        mut unsent: Receiver<Bytes>,
    ) -> anyhow::Result<()> {
        let session = &self.session;
        let mut changes = session.changes.subscribe();
        for line in self.greeting(after) {
            writer.put(line).await?;
        }
        let mut reply = None;
        loop {
            // What happened before a response comes before it.
            let end = session.journal.borrow().end;
            while cursor.offset < end {
                let chunk = session.journal.borrow().read(&mut cursor, end)?;
                writer.put(chunk).await?;
                yield_now().await;
            }
            if let Some(reply) = reply.take() {
                writer.put(reply).await?;
            }
            ensure!(!session.is_removed.get(), "the session has ended");
            tokio::select! {
                _ = changes.changed() => {}
                next = unsent.recv() => reply = next,
                () = sleep(limits::KEEP_ALIVE_TIME) => {
                    reply = Some(Bytes::from_static(b"{\"type\":\"keep_alive\"}\n"));
                }
            }
        }
    }

    /// Where the session stands, and the open questions that the journal will not bring.
    fn greeting(&self, after: u64) -> Vec<Bytes> {
        let (described, state) = (self.session.describe(), self.session.state.borrow());
        let open: Vec<_> = state.open.iter().map(|question| &question.id).collect();
        let hello =
            json!({"v": 1, "role": self.client.role.name(), "session": described, "open": open});
        let earlier = state.open.iter().filter(|question| question.seq <= after);
        let earlier = earlier.map(|question| question.again.clone());
        [framed(&own_line("hello", hello))]
            .into_iter()
            .chain(earlier)
            .collect()
    }

    async fn read(
        &self,
        mut source: SplitStream<Stream>,
        replies: Sender<Bytes>,
    ) -> Result<(), Fault> {
        let mut rate = Rate::of_messages();
        loop {
            let message = match source.next().await {
                Some(Ok(message)) => message,
                Some(Err(Error::Capacity(_))) => {
                    return Err((CloseCode::Size, "the message is too long"));
                }
                Some(Err(_)) | None => return Ok(()),
            };
            let data = match message {
                Message::Text(_) | Message::Binary(_) => message.into_data(),
                _ => Bytes::new(),
            };
            for line in data.trim_ascii().split(|byte| *byte == b'\n') {
                rate.admits().then_some(()).ok_or(TOO_FAST)?;
                if !line.trim_ascii().is_empty() {
                    self.take(line, &replies)?;
                }
                yield_now().await;
            }
        }
    }

    fn take(&self, line: &[u8], replies: &Sender<Bytes>) -> Result<(), Fault> {
        let reserve = || {
            let place = replies.clone().try_reserve_owned();
            place.or(Err((CloseCode::Policy, "too many responses are unread")))
        };
        let parsed = serde_json::from_slice::<Value>(line);
        let line = parsed.as_ref().unwrap_or(&Value::Null);
        let (session, who) = (&self.session, self.client.to_string());
        let subtype = text(&line["request"]["subtype"]);
        let outcome = match text(&line["type"]) {
            "keep_alive" => Ok(None),
            "control_request" if subtype == "initialize" => {
                self.initialize(&line["request"]).map(Some)
            }
            _ if self.client.role == Role::Viewer => {
                self.server.log_refusal(self.client, ONLY_WATCHES);
                Err(ONLY_WATCHES.to_owned())
            }
            "user" => session.queue(line, &who).map(|()| None),
            "control_response" => {
                if let Some(behavior) = session.answer(line, &who) {
                    self.server
                        .log(&who, &format!("answer a question: {behavior}"), session);
                }
                Ok(None)
            }
            "control_request" => {
                if DEEDS.contains(&subtype) {
                    self.server
                        .log(&who, &format!("request {subtype}"), session);
                }
                session.request(line, &who, reserve()?);
                Ok(None)
            }
            _ => Err(match &parsed {
                Ok(_) => "a line's type must be user, control_response or control_request".into(),
                Err(error) => format!("the line is not JSON: {error}"),
            }),
        };
        let reply = match outcome.transpose() {
            None if line["cordon_receipt"] != true => return Ok(()),
            None => {
                let ids =
                    json!({"uuid": line["uuid"], "request_id": line["response"]["request_id"]});
                own_line("receipt", ids)
            }
            Some(result) if line["type"] == "control_request" => {
                lines::response(&line["request_id"], result)
            }
            Some(result) => own_line(
                "refused",
                json!({"uuid": line["uuid"], "error": result.err()}),
            ),
        };
        reserve()?.send(framed(&reply));
        Ok(())
    }

    /// The session was initialised once for all clients. So that no restriction is lost in silence,
    /// a request that would change anything is refused.
    fn initialize(&self, request: &Value) -> Result<Value, String> {
        let mut members = request.as_object().into_iter().flatten();
        match members.find(|(name, value)| {
            !["subtype", "cordon"].contains(&name.as_str()) && !value.is_null()
        }) {
            Some((name, _)) => Err(format!(
                "a server's session is shared, and takes no {name} from a client"
            )),
            None => Ok(self.session.state.borrow().current_facts()),
        }
    }
}

fn framed(line: &Value) -> Bytes {
    format!("{line}\n").into()
}
