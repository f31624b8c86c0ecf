//! Joins rmcp to a line that the supervisor has made, and whose calls block.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, CustomResult, ErrorData,
    JsonRpcMessage, RequestId, ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::incoming::Incoming;
use crate::cancel::Cancel;

/// How many messages may wait to be read before the server has to.
const MOST_WAITING: usize = 64;

pub type Inbox = Sender<Incoming>;

/// A line to a server. It puts what the server says into its [`Inbox`].
pub trait Wire: Send + Sync + 'static {
    /// `id` is that of a request. If this fails, the request gets no other reply.
    fn send(&self, message: &Value, id: Option<&RequestId>, cancel: &Cancel) -> anyhow::Result<()>;
}

pub struct Relayed {
    wire: Arc<dyn Wire>,
    inbox: Inbox,
    incoming: Receiver<Incoming>,
    /// The requests that have had no reply, each with what ends its exchange.
    pending: HashMap<RequestId, Cancel>,
    /// Ends the exchanges of all other messages.
    closing: Cancel,
    greeting: Option<RequestId>,
    ready: VecDeque<ServerJsonRpcMessage>,
}

impl Relayed {
    pub fn over<W: Wire>(connect: impl FnOnce(Inbox) -> anyhow::Result<W>) -> anyhow::Result<Self> {
        let (inbox, incoming) = mpsc::channel(MOST_WAITING);
        Ok(Self {
            wire: Arc::new(connect(inbox.clone())?),
            inbox,
            incoming,
            pending: HashMap::new(),
            closing: Cancel::default(),
            greeting: None,
            ready: VecDeque::new(),
        })
    }

    fn settle(&mut self, id: RequestId, outcome: Result<Value, ErrorData>) {
        if self.pending.remove(&id).is_none() {
            return;
        }
        let result = outcome.and_then(|result| match self.greeting.as_ref() == Some(&id) {
            true => greeting(&result),
            false => Ok(ServerResult::CustomResult(CustomResult(result))),
        });
        self.ready.push_back(match result {
            Ok(result) => JsonRpcMessage::response(result, id),
            Err(error) => JsonRpcMessage::error(error, Some(id)),
        });
    }
}

/// Nothing depends on what a server calls itself, so one that leaves that out works too.
fn greeting(result: &Value) -> Result<ServerResult, ErrorData> {
    let used = json!({
        "protocolVersion": result["protocolVersion"],
        "capabilities": result.get("capabilities").unwrap_or(&json!({})),
        "serverInfo": {"name": "", "version": ""},
    });
    let read = serde_json::from_value(used).map(ServerResult::InitializeResult);
    read.map_err(|error| {
        ErrorData::internal_error(format!("its greeting cannot be read: {error}"), None)
    })
}

impl Transport<RoleClient> for Relayed {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (mut id, mut cancel) = (None, self.closing.clone());
        match &message {
            JsonRpcMessage::Request(request) => {
                (id, cancel) = (Some(request.id.clone()), Cancel::default());
                self.pending.insert(request.id.clone(), cancel.clone());
                if let ClientRequest::InitializeRequest(_) = request.request {
                    self.greeting.clone_from(&id);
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
        let (wire, inbox, is_request) = (Arc::clone(&self.wire), self.inbox.clone(), id.is_some());
        let sending = tokio::task::spawn_blocking(move || {
            let sent = wire
                .send(&json!(message), id.as_ref(), &cancel)
                .map_err(|error| format!("{error:#}"));
            if let (Err(why), Some(id)) = (&sent, id) {
                let _ = inbox.blocking_send(Incoming::failure(Some(id), why));
            }
            sent.map_err(io::Error::other)
        });
        // An HTTP request lasts until its reply, and what comes before that must be read meanwhile.
        async move { if is_request { Ok(()) } else { sending.await? } }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while self.ready.is_empty() {
            match self.incoming.recv().await? {
                Incoming::Other(message) => return Some(*message),
                Incoming::Reply {
                    id: Some(id),
                    outcome,
                } => self.settle(id, outcome),
                Incoming::Reply { id: None, outcome } => {
                    for id in self.pending.keys().cloned().collect::<Vec<_>>() {
                        self.settle(id, outcome.clone());
                    }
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
        self.pending
            .values()
            .chain([&self.closing])
            .for_each(Cancel::set);
    }
}
