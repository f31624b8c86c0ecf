//! What the built-in agent's loop knows of an MCP server, and what it may ask to have sent to one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The argument that makes `cordon-agent` an MCP server on its standard input and output.
pub const SERVE_ARGUMENT: &str = "--agent-mcp-serve";
/// The argument that makes `cordon-agent` try each server, and end.
pub const CHECK_ARGUMENT: &str = "--agent-mcp-check";

/// Its command, address and secrets stay with the supervisor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    /// Another declaration of the same name has another.
    pub id: u64,
    pub scope: Scope,
    /// Or why it may not be used.
    pub access: Result<Access, String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Access {
    pub transport: Transport,
    pub start_time: Duration,
    pub call_time: Duration,
}

/// Whose server it is. A later one takes the place of an earlier one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Plugin,
    User,
    Project,
    Local,
    Flag,
    Client,
    Managed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    Stdio,
    /// Streamable HTTP.
    Http,
    /// The older HTTP with server-sent events.
    Sse,
    /// Its entry does not say which.
    HttpOrSse,
    WebSocket,
    /// The client's `mcp_message` requests.
    Sdk,
}

/// One HTTP request to a server. The supervisor adds the address and the credentials.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub server: String,
    pub action: Action,
    /// Only the protocol's own are sent.
    pub headers: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Post(String),
    /// To the address that the server has named at the start of its stream of events.
    PostTo {
        endpoint: String,
        body: String,
    },
    /// Opens a stream of events.
    Get,
    /// Ends the session.
    Delete,
    /// Opens a WebSocket, whose bytes go to the socket that comes with the request.
    Upgrade,
}

impl Scope {
    /// As the Agent SDK has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plugin => "plugin",
            Self::User => "user",
            Self::Project => "project",
            Self::Local => "local",
            Self::Flag | Self::Client => "dynamic",
            Self::Managed => "managed",
        }
    }
}

/// A server's name as it stands in its tools' names.
pub fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// What the model and the user call a server's tool or prompt.
pub fn full_name(server: &str, own: &str) -> String {
    format!("mcp__{}__{}", plain_name(server), plain_name(own))
}
