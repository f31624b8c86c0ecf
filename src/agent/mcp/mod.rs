//! A client of the Model Context Protocol, for tools and resources.
//!
//! rmcp speaks the protocol, over a `transport` of ours. The supervisor knows each server's command
//! or address. It starts the one in a sandbox (`stdio`) and posts to the other from its gateway
//! (`http`). Results are read member by member, so one odd tool or block costs only itself.

mod http;
mod incoming;
mod stdio;
mod transport;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use cordon_protocol::agent::Setup;
use cordon_protocol::mcp::{self, Transport};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientCapabilities, ClientConfig, ClientRequest,
    Implementation, ListResourcesRequest, ListToolsRequest, PaginatedRequestParams,
    ProtocolVersion, ReadResourceRequest, ReadResourceRequestParams, ServerResult,
};
use rmcp::service::{ClientInitializeError, PeerRequestOptions, RunningService};
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::{Value, json};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use crate::cancel::Cancel;
use crate::frontend::Frontend;
use crate::supervisor::Supervisor;
use crate::{in_parallel, items, lock};
use transport::Relayed;

/// How long a server may take to hear that a call is withdrawn.
const CANCEL_TIME: Duration = Duration::from_secs(1);
const TOO_LATE: &str = "it has not answered in time";
const CALL_TIME: Duration = Duration::from_secs(600);
const MOST_PAGES: usize = 100;

/// Each server's name, and the server or its status.
pub struct Servers(Vec<(String, Result<Server, &'static str>)>);

pub struct Server {
    pub name: String,
    pub tools: Vec<Value>,
    has_resources: bool,
    supervisor: Supervisor,
    client: Mutex<Arc<Client>>,
    driver: Driver,
}

type Client = RunningService<RoleClient, ClientConfig>;

/// Runs rmcp's tasks on a thread of its own, until it is dropped.
struct Driver {
    runtime: Handle,
    _alive: oneshot::Sender<()>,
}

/// The request was not run, and may be sent again after a new greeting.
#[derive(Debug, thiserror::Error)]
#[error("the server has forgotten this session")]
struct Forgotten;

impl Servers {
    /// A server that fails is reported, and the session goes on without it.
    pub fn connect(
        setup: &Setup,
        supervisor: &Supervisor,
        frontend: &Frontend,
        cancel: &Cancel,
    ) -> Self {
        let connect = |mcp::Server { name, access, .. }: &mcp::Server| {
            let mcp::Access {
                transport,
                start_time,
                ..
            } = *access.as_ref().or(Err("disabled"))?;
            let server = cancel.within(start_time, |cancel| {
                Server::connect(name, transport, supervisor, cancel)
            });
            server
                .inspect_err(|error| {
                    frontend.notice(format!("the MCP server {name} has not started: {error:#}"))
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
        let transport = match transport {
            Transport::Stdio => {
                Relayed::over(|inbox| stdio::Pipes::start(name, supervisor, inbox, cancel))?
            }
            Transport::Http | Transport::HttpOrSse => http::transport(name, supervisor)?,
            _ => bail!("its transport is not supported"),
        };
        let driver = Driver::start()?;
        let client = driver.greet(transport, cancel)?;
        let greeting = client
            .peer_info()
            .context("it has not said what it offers")?;
        let mut server = Self {
            name: name.to_owned(),
            tools: Vec::new(),
            has_resources: greeting.capabilities.resources.is_some(),
            supervisor: supervisor.clone(),
            client: Mutex::new(Arc::new(client)),
            driver,
        };
        if greeting.capabilities.tools.is_some() {
            server.tools = server.list(
                "tools",
                |page| ListToolsRequest::with_param(page).into(),
                cancel,
            )?;
        }
        Ok(server)
    }

    pub fn resources(&self, cancel: &Cancel) -> anyhow::Result<Vec<Value>> {
        self.list(
            "resources",
            |page| ListResourcesRequest::with_param(page).into(),
            cancel,
        )
    }

    pub fn read_resource(&self, uri: &str, cancel: &Cancel) -> anyhow::Result<Value> {
        self.request(
            ReadResourceRequest::new(ReadResourceRequestParams::new(uri)).into(),
            cancel,
        )
    }

    pub fn call_tool(&self, name: &str, input: &Value, cancel: &Cancel) -> anyhow::Result<Value> {
        let arguments = input.as_object().cloned().unwrap_or_default();
        let params = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
        self.request(CallToolRequest::new(params).into(), cancel)
    }

    /// The member `what` of every page.
    fn list(
        &self,
        what: &str,
        request: fn(PaginatedRequestParams) -> ClientRequest,
        cancel: &Cancel,
    ) -> anyhow::Result<Vec<Value>> {
        let (mut all, mut cursor) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let page = self.request(
                request(PaginatedRequestParams::default().with_cursor(cursor)),
                cancel,
            )?;
            all.extend_from_slice(items(&page[what]));
            cursor = page["nextCursor"].as_str().map(str::to_owned);
            if cursor.is_none() {
                return Ok(all);
            }
        }
        bail!("it lists more than {MOST_PAGES} pages of {what}")
    }

    fn request(&self, request: ClientRequest, cancel: &Cancel) -> anyhow::Result<Value> {
        cancel.within(CALL_TIME, |cancel| {
            match self.ask(request.clone(), cancel) {
                Err(error) if error.is::<Forgotten>() => {
                    let transport = http::transport(&self.name, &self.supervisor)?;
                    let client = self.driver.greet(transport, cancel)?;
                    *lock(&self.client) = Arc::new(client);
                    self.ask(request, cancel)
                }
                reply => reply,
            }
        })
    }

    fn ask(&self, request: ClientRequest, cancel: &Cancel) -> anyhow::Result<Value> {
        let client = Arc::clone(&lock(&self.client));
        let sending = client.send_cancellable_request(request, PeerRequestOptions::no_options());
        let mut pending = self.driver.wait(sending, cancel).context(TOO_LATE)??;
        let Some(reply) = self.driver.wait(&mut pending.rx, cancel) else {
            Cancel::default().within(CANCEL_TIME, |soon| {
                drop(self.driver.wait(pending.cancel(None), soon))
            });
            bail!(TOO_LATE);
        };
        match reply.context("the connection has ended")? {
            Ok(ServerResult::CustomResult(result)) => Ok(result.0),
            Ok(result) => Ok(json!(result)),
            Err(ServiceError::McpError(error)) if error.code == incoming::FORGOTTEN => {
                bail!(Forgotten)
            }
            Err(ServiceError::McpError(error)) => bail!(error.message),
            Err(error) => bail!(error),
        }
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

    fn greet(&self, transport: Relayed, cancel: &Cancel) -> anyhow::Result<Client> {
        let cordon = Implementation::new("cordon", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), cordon)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let greeted = self.wait(async { config.serve(transport).await }, cancel);
        let client = greeted.context(TOO_LATE)?.map_err(|error| match error {
            ClientInitializeError::JsonRpcError(error) => anyhow!(error.message),
            error => anyhow!("{:.2000}", error.to_string()),
        })?;
        ensure!(
            client
                .peer_info()
                .is_some_and(|server| server.protocol_version.has_initialize()),
            "it speaks only a newer version of the protocol"
        );
        Ok(client)
    }
}
