//! One conversation with a server, from the greeting until either side ends it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, CustomRequest, Implementation,
    ProtocolVersion, ServerResult,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, PeerRequestOptions,
    RunningService,
};
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::failure::{Failure, Kind};
use super::transport::{Line, Relayed, pauses};
use crate::cancel::Cancel;
use crate::{items, text};

/// How long a server may take to hear that a call is withdrawn.
const CANCEL_TIME: Duration = Duration::from_secs(1);
const TOO_LATE: &str = "it has not answered in time";
const MOST_PAGES: usize = 100;
/// How often a server may send one request back to be made again.
const MOST_ROUNDS: usize = 20;

/// How a conversation opens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// Up to the revision 2025-11-25.
    Initialize,
    /// From the revision 2026-07-28.
    Discover,
}

pub struct Connection {
    pub line: Arc<Line>,
    opening: Opening,
    client: RunningService<RoleClient, ClientConfig>,
    driver: Driver,
}

/// Runs rmcp's tasks on a thread of its own, until it is dropped.
struct Driver {
    runtime: Handle,
    _alive: oneshot::Sender<()>,
}

impl Connection {
    pub fn open(transport: Relayed, opening: Opening, cancel: &Cancel) -> anyhow::Result<Self> {
        let (driver, line) = (Driver::start()?, Arc::clone(&transport.line));
        let cordon = Implementation::new("cordon", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), cordon)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let lifecycle = match opening {
            Opening::Initialize => ClientLifecycleMode::Initialize,
            Opening::Discover => ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            },
        };
        let greeting = async { config.serve_with_lifecycle(transport, lifecycle).await };
        let client = driver.wait(greeting, cancel).context(TOO_LATE)?;
        let client = client.map_err(|error| match error {
            ClientInitializeError::JsonRpcError(error) => Failure::from(error).into(),
            error => anyhow!("{:.2000}", error.to_string()),
        })?;
        let connection = Self {
            line,
            opening,
            client,
            driver,
        };
        connection.listen();
        Ok(connection)
    }

    /// What the server has said of itself.
    pub fn greeting(&self) -> &Value {
        self.line.greeting.get().unwrap_or(&Value::Null)
    }

    /// Whether the server has `tools`, `prompts` or `resources`.
    pub fn offers(&self, what: &str) -> bool {
        !self.greeting()["capabilities"][what].is_null()
    }

    pub fn revision(&self) -> Option<String> {
        Some(self.client.peer_info()?.protocol_version.to_string())
    }

    /// Asks to be told of changes, if the server has any.
    fn listen(&self) {
        let changes = |what| self.greeting()["capabilities"][what]["listChanged"] == true;
        let (tools, prompts) = (changes("tools"), changes("prompts"));
        if !tools && !prompts {
            return;
        }
        if self.opening == Opening::Initialize {
            return Arc::clone(&self.line.wire).listen(self.line.closing.clone());
        }
        let wanted =
            json!({"notifications": {"toolsListChanged": tools, "promptsListChanged": prompts}});
        let peer = self.client.peer().clone();
        self.driver.runtime.spawn(async move {
            for pause in pauses() {
                let ended = peer
                    .send_request(custom("subscriptions/listen", &wanted))
                    .await;
                let kind = ended.err().map(|error| Kind::of(&failure(error)));
                if matches!(kind, Some(Kind::Refused | Kind::Gone)) {
                    break;
                }
                tokio::time::sleep(pause).await;
            }
        });
    }

    pub fn request(&self, method: &str, params: &Value, cancel: &Cancel) -> anyhow::Result<Value> {
        let mut result = self.ask(custom(method, params), cancel)?;
        for _ in 0..MOST_ROUNDS {
            if result["resultType"] != "input_required" {
                return Ok(result);
            }
            let mut asked = result["inputRequests"].as_object().into_iter().flatten();
            if let Some((_, request)) = asked.next() {
                let method = text(&request["method"]);
                bail!("the server asks for {method:.100}, which Cordon does not offer");
            }
            let mut params = params.clone();
            ensure!(
                result["requestState"].is_string(),
                "the server wants input, and does not say what"
            );
            params["requestState"] = result["requestState"].take();
            result = self.ask(custom(method, &params), cancel)?;
        }
        bail!("the server has sent the request back {MOST_ROUNDS} times")
    }

    /// All its `tools`, `prompts` or `resources`.
    pub fn list(&self, what: &str, cancel: &Cancel) -> anyhow::Result<Vec<Value>> {
        let (mut all, mut params) = (Vec::new(), json!({}));
        for _ in 0..MOST_PAGES {
            let page = self.request(&format!("{what}/list"), &params, cancel)?;
            all.extend_from_slice(items(&page[what]));
            match page["nextCursor"].as_str() {
                Some(cursor) if params["cursor"] != cursor => params["cursor"] = cursor.into(),
                _ => return Ok(all),
            }
        }
        bail!("it lists more than {MOST_PAGES} pages of {what}")
    }

    fn ask(&self, request: ClientRequest, cancel: &Cancel) -> anyhow::Result<Value> {
        let options = PeerRequestOptions::no_options();
        let sending = self.client.send_cancellable_request(request, options);
        let mut pending = self.driver.wait(sending, cancel).context(TOO_LATE)??;
        let Some(reply) = self.driver.wait(&mut pending.rx, cancel) else {
            Cancel::default().within(CANCEL_TIME, |soon| {
                drop(self.driver.wait(pending.cancel(None), soon))
            });
            bail!(TOO_LATE);
        };
        match reply
            .context("the connection has ended")?
            .map_err(failure)?
        {
            ServerResult::CustomResult(result) => Ok(result.0),
            result => Ok(json!(result)),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.line.closing.set();
        self.line.wire.close();
    }
}

fn custom(method: &str, params: &Value) -> ClientRequest {
    ClientRequest::CustomRequest(CustomRequest::new(method, Some(params.clone())))
}

fn failure(error: ServiceError) -> anyhow::Error {
    match error {
        ServiceError::McpError(error) => Failure::from(error).into(),
        error => error.into(),
    }
}

impl Driver {
    fn start() -> std::io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_time()
            .build()?;
        let ((alive, dropped), handle) = (oneshot::channel(), runtime.handle().clone());
        std::thread::Builder::new().spawn(move || runtime.block_on(dropped))?;
        Ok(Self {
            runtime: handle,
            _alive: alive,
        })
    }

    /// `None` if `cancel` is set first.
    fn wait<T>(&self, work: impl Future<Output = T>, cancel: &Cancel) -> Option<T> {
        let (alive, cancelled) = oneshot::channel::<()>();
        let _guard = cancel.on(move || drop(alive));
        self.runtime.block_on(async {
            tokio::select! {
                done = work => Some(done),
                _ = cancelled => None,
            }
        })
    }
}
