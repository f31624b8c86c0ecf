//! Joins rmcp to a line that the supervisor has made, and whose calls block.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, CustomResult, ErrorData,
    JsonRpcMessage, RequestId, ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::failure::{Failure, Kind};
use super::incoming::Incoming;
use crate::cancel::Cancel;

/// In bytes.
pub const LONGEST_MESSAGE: usize = 64 << 20;
/// How many messages may wait to be read before the server has to.
const MOST_WAITING: usize = 64;

pub type Inbox = Sender<Incoming>;

/// A line to a server. It puts what the server says into its [`Inbox`].
pub trait Wire: Send + Sync + 'static {
    /// `id` is that of a request. If this fails, the request gets no other reply.
    fn send(&self, message: &Value, id: Option<&RequestId>, cancel: &Cancel)
    -> Result<(), Failure>;

    /// Is shown each tool that the server lists, and says why it cannot be called this way.
    fn check_tool(&self, _tool: &Value) -> Result<(), String> {
        Ok(())
    }

    /// Hears what the server says unasked, until `closing` is set, if that needs a line of its own.
    fn listen(self: Arc<Self>, _closing: Cancel) {}

    fn close(&self) {}
}

/// What the transport shares with its connection.
pub struct Line {
    pub wire: Arc<dyn Wire>,
    pub inbox: Inbox,
    /// The result of `initialize` or `server/discover`, as it came.
    pub greeting: OnceLock<Value>,
    pub has_changed: AtomicBool,
    /// Why nothing more will come.
    pub ending: OnceLock<String>,
    /// Ends the exchanges that are no request's.
    pub closing: Cancel,
}

pub struct Relayed {
    pub line: Arc<Line>,
    incoming: Receiver<Incoming>,
    /// The requests that have had no reply, each with what ends its exchange.
    pending: HashMap<RequestId, Cancel>,
    /// The request that opens the conversation, and whether it is `server/discover`.
    opener: Option<(RequestId, bool)>,
    ready: VecDeque<ServerJsonRpcMessage>,
}

/// The waits between one try to listen to a server and the next.
pub fn pauses() -> impl Iterator<Item = Duration> {
    [1, 2, 4, 8, 15]
        .into_iter()
        .chain(std::iter::repeat(30))
        .map(Duration::from_secs)
}

impl Relayed {
    pub fn over<W: Wire>(connect: impl FnOnce(Inbox) -> anyhow::Result<W>) -> anyhow::Result<Self> {
        let (inbox, incoming) = mpsc::channel(MOST_WAITING);
        let line = Line {
            wire: Arc::new(connect(inbox.clone())?),
            inbox,
            greeting: OnceLock::new(),
            has_changed: AtomicBool::new(false),
            ending: OnceLock::new(),
            closing: Cancel::default(),
        };
        Ok(Self {
            line: Arc::new(line),
            incoming,
            pending: HashMap::new(),
            opener: None,
            ready: VecDeque::new(),
        })
    }

    fn settle(&mut self, id: RequestId, outcome: Result<Value, ErrorData>) {
        if self.pending.remove(&id).is_none() {
            return;
        }
        let result = outcome.and_then(|result| match &self.opener {
            Some((opener, is_discovery)) if *opener == id => {
                greeting(self.line.greeting.get_or_init(|| result), *is_discovery)
            }
            _ => Ok(ServerResult::CustomResult(CustomResult(result))),
        });
        self.ready.push_back(match result {
            Ok(result) => JsonRpcMessage::response(result, id),
            Err(error) => JsonRpcMessage::error(error, Some(id)),
        });
    }

    fn settle_all(&mut self, outcome: &Result<Value, ErrorData>) {
        for id in self.pending.keys().cloned().collect::<Vec<_>>() {
            self.settle(id, outcome.clone());
        }
    }
}

/// rmcp needs only the revision, so a server that leaves out the rest works too.
fn greeting(result: &Value, is_discovery: bool) -> Result<ServerResult, ErrorData> {
    let used = json!({
        "protocolVersion": result["protocolVersion"], "supportedVersions": result["supportedVersions"],
        "capabilities": {}, "serverInfo": {"name": "", "version": ""},
        "resultType": "complete", "ttlMs": 0, "cacheScope": "private",
    });
    let read = match is_discovery {
        true => serde_json::from_value(used).map(ServerResult::DiscoverResult),
        false => serde_json::from_value(used).map(ServerResult::InitializeResult),
    };
    read.map_err(|error| {
        Kind::Other
            .because(format!("its greeting cannot be read: {error}"))
            .into()
    })
}

impl Transport<RoleClient> for Relayed {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (mut id, mut cancel) = (None, self.line.closing.clone());
        match &message {
            JsonRpcMessage::Request(request) => {
                (id, cancel) = (Some(request.id.clone()), Cancel::default());
                self.pending.insert(request.id.clone(), cancel.clone());
                match request.request {
                    ClientRequest::InitializeRequest(_) => {
                        self.opener = id.clone().zip(Some(false))
                    }
                    ClientRequest::DiscoverRequest(_) => self.opener = id.clone().zip(Some(true)),
                    _ => {}
                }
            }
            JsonRpcMessage::Notification(notice) => {
                if let ClientNotification::CancelledNotification(withdrawal) = &notice.notification
                    && let Some(id) = &withdrawal.params.request_id
                    && let Some(exchange) = self.pending.remove(id)
                {
                    exchange.set();
                }
            }
            _ => {}
        }
        let (line, is_request) = (Arc::clone(&self.line), id.is_some());
        let sending = tokio::task::spawn_blocking(move || {
            let sent = match line.ending.get() {
                Some(why) => Err(Kind::Gone.because(why)),
                None => line.wire.send(&json!(message), id.as_ref(), &cancel),
            };
            match (sent, id) {
                (Err(failure), id @ Some(_)) => {
                    let told = line.inbox.blocking_send(Incoming::failure(id, failure));
                    told.map_err(|_| io::ErrorKind::BrokenPipe.into())
                }
                (sent, _) => sent.map_err(io::Error::other),
            }
        });
        // An HTTP request lasts until its reply, and what comes before that must be read meanwhile.
        async move { if is_request { Ok(()) } else { sending.await? } }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while self.ready.is_empty() {
            match self.incoming.recv().await? {
                Incoming::Request(message) => return Some(*message),
                Incoming::Changed => self.line.has_changed.store(true, Ordering::SeqCst),
                Incoming::Reply {
                    id: Some(id),
                    outcome,
                } => self.settle(id, outcome),
                Incoming::Reply { id: None, outcome } => self.settle_all(&outcome),
                Incoming::Ended(why) => {
                    let failure = Kind::Other.because(self.line.ending.get_or_init(|| why));
                    self.settle_all(&Err(failure.into()));
                }
            }
        }
        self.ready.pop_front()
    }

    async fn close(&mut self) -> io::Result<()> {
        self.incoming.close();
        Ok(())
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        let exchanges = self.pending.values().chain([&self.line.closing]);
        exchanges.for_each(Cancel::set);
    }
}
