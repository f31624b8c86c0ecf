//! The loop's sandbox with no model in it: `cordon mcp serve`, and the check of `cordon mcp list`.
//!
//! A client's call takes the same steps as the model's: hooks, rules, and a sandbox of its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use cordon_protocol::agent::{News, new_id};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

use crate::agent::{Agent, State};
use crate::cancel::Cancel;
use crate::frontend::{Frontend, Inbox};
use crate::mcp::Servers;
use crate::message::{Block, Rest, ToolUse};
use crate::session::Session;
use crate::supervisor::Supervisor;
use crate::{lock, orders, tools};

/// The tools that need no model, no person and no conversation.
const OFFERED: [&str; 10] = [
    "Bash",
    "Edit",
    "Glob",
    "Grep",
    "NotebookEdit",
    "Read",
    "TaskOutput",
    "TaskStop",
    "WebFetch",
    "Write",
];

#[derive(Clone)]
struct Toolbox {
    session: Arc<Session>,
    /// What one call leaves for the next: the directory, and the files that have been read.
    state: Arc<Mutex<State>>,
}

/// Connects each server, and tells the supervisor how that went.
pub fn check(supervisor: Supervisor) -> anyhow::Result<()> {
    let (frontend, setup, _inbox) = Frontend::open(&supervisor, crate::control::waits_for_idle)?;
    let servers = Servers::connect(&setup, &supervisor, &frontend, &Cancel::default());
    let result = servers.answer(&json!({"subtype": "mcp_status"}));
    let result = result.map_err(|error| format!("{error:#}"));
    frontend.tell(News::Controlled { id: 0, result });
    Ok(())
}

/// Serves the client at `input` and `output`, until it leaves.
pub fn run(supervisor: Supervisor, input: File, output: File) -> anyhow::Result<()> {
    let (frontend, setup, inbox) = Frontend::open(&supervisor, crate::control::waits_for_idle)?;
    let session = Session::start(Arc::clone(&frontend), supervisor, setup, &Cancel::default());
    let served = serve(Arc::new(session), inbox, input, output);
    served.inspect_err(|error| frontend.tell(News::Fatal(format!("{error:#}"))))
}

fn serve(
    session: Arc<Session>,
    inbox: Inbox,
    mut input: File,
    mut output: File,
) -> anyhow::Result<()> {
    lock(&session.current).opening.session_id = new_id();
    session.refresh_mode()?;
    tools::refresh(&session)?;
    let state = State {
        cwd: session.setup.cwd.clone(),
        ..State::default()
    };
    let toolbox = Toolbox {
        session,
        state: Arc::new(Mutex::new(state)),
    };
    // The client's descriptors may be of any kind, and are not ours to make non-blocking.
    let (ours, theirs) = UnixStream::pair()?;
    let (mut feed, mut drain, plug) = (theirs.try_clone()?, theirs.try_clone()?, theirs);
    // The supervisor sends no orders, and closes its line to end the session.
    std::thread::spawn(move || {
        let _ = inbox.orders.recv();
        plug.shutdown(Shutdown::Both)
    });
    std::thread::spawn(move || {
        let _ = copy(&mut input, &mut feed);
        feed.shutdown(Shutdown::Write)
    });
    let writing = std::thread::spawn(move || copy(&mut drain, &mut output));
    ours.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let served = runtime.block_on(async {
        match toolbox.serve(tokio::net::UnixStream::from_std(ours)?).await {
            Ok(service) => drop(service.waiting().await?),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => anyhow::bail!("{:.500}", error.to_string()),
        }
        Ok(())
    });
    runtime.shutdown_background();
    let _ = writing.join();
    served
}

/// Given the real types, `io::copy` would splice, which keeps a pipe's reader out while it waits.
fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<u64> {
    io::copy(from, to)
}

impl Toolbox {
    fn agent(&self, cancel: Cancel) -> anyhow::Result<Agent<'_>> {
        let mut agent = orders::main_agent(&self.session)?;
        agent.keeps = Arc::new(|tool| OFFERED.contains(&tool.name.as_str()));
        agent.cancel = cancel;
        Ok(agent)
    }

    /// Calls run side by side, so each has an agent of its own, and hands back what it has changed.
    fn call(&self, mut call: ToolUse, cancel: Cancel) -> anyhow::Result<CallToolResult> {
        let agent = self.agent(cancel)?;
        let (shared, mut own) = (lock(&self.state), lock(&agent.state));
        let (cwd, seen) = (shared.cwd.clone(), shared.seen.clone());
        (own.cwd, own.seen, own.instructed) =
            (cwd.clone(), seen.clone(), shared.instructed.clone());
        drop((shared, own));
        if let Some(input) = call
            .input
            .as_object_mut()
            .filter(|_| call.name == "WebFetch")
        {
            input.remove("prompt");
        }
        let (blocks, is_error) = match agent.run_alone(&call) {
            Ok((result, notes)) => {
                let is_error = result.is_error == Some(true);
                ([result.content.into_blocks(), notes].concat(), is_error)
            }
            Err(halt) => (vec![Block::text(halt.to_string())], true),
        };
        let (mut shared, mut own) = (lock(&self.state), lock(&agent.state));
        shared.seen.extend(
            own.seen
                .drain()
                .filter(|(path, now)| seen.get(path) != Some(now)),
        );
        shared.instructed.extend(own.instructed.drain());
        if own.cwd != cwd {
            shared.cwd.clone_from(&own.cwd);
        }
        let content: Value = blocks.iter().filter_map(content).collect();
        Ok(serde_json::from_value(
            json!({"content": content, "isError": is_error}),
        )?)
    }
}

fn content(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text { text, .. } => json!({"type": "text", "text": text}),
        Block::Image(image) => {
            json!({"type": "image", "data": image.source["data"], "mimeType": image.source["media_type"]})
        }
        Block::Document(file) => {
            let (blob, kind) = (&file.source["data"], &file.source["media_type"]);
            json!({"type": "resource", "resource": {"uri": "cordon:document", "blob": blob, "mimeType": kind}})
        }
        _ => return None,
    })
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

impl ServerHandler for Toolbox {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("cordon", env!("CARGO_PKG_VERSION")))
            .with_instructions(format!(
                "These tools work in {}, confined by Cordon's policy. A refusal names its rule.",
                self.session.setup.cwd.display()
            ))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut listed = Vec::new();
        for tool in self
            .agent(Cancel::default())
            .map_err(internal)?
            .tools()
            .iter()
            .filter(|it| !it.is_hidden)
        {
            let mut described = json!({
                "name": tool.name, "description": tool.description, "inputSchema": tool.schema,
                "annotations": {"readOnlyHint": tool.only_reads},
            });
            // There is no model to put a prompt to.
            if tool.name == "WebFetch" {
                described["description"] = "Gets a web page, as Markdown.".into();
                described["inputSchema"]["properties"] = json!({"url": {"type": "string"}});
            }
            listed.push(serde_json::from_value(described).map_err(internal)?);
        }
        Ok(ListToolsResult::with_all_items(listed))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !OFFERED.contains(&&*request.name) {
            let why = format!("there is no tool named {:.200}", request.name);
            return Err(ErrorData::invalid_params(why, None));
        }
        let call = ToolUse {
            id: new_id(),
            name: request.name.into_owned(),
            input: request.arguments.unwrap_or_default().into(),
            rest: Rest::new(),
        };
        let (toolbox, cancel) = (self.clone(), Cancel::default());
        let linked = cancel.clone();
        let watch = tokio::spawn(async move {
            context.ct.cancelled().await;
            linked.set();
        });
        let result = tokio::task::spawn_blocking(move || toolbox.call(call, cancel)).await;
        watch.abort();
        Ok(result.map_err(internal)?.map_err(internal)?.into())
    }
}
