//! The control protocol: JSON-RPC 2.0 over a Unix socket, one message a line.
//! `docs/protocol.md` is its reference.

mod client;
mod command;
mod wire;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use client::{Client, ClientError};
pub use command::{Ran, Refusal, Run, Size};
pub use wire::{Incoming, LineReader, connect, listen, send_line};

/// Goes up only when a message changes its meaning. New methods and members leave it alone.
pub const VERSION: u32 = 1;

/// Tells a confined agent where its socket is.
pub const SOCKET_VARIABLE: &str = "CORDON_SOCKET";

/// The longest line, in bytes. The kernel takes about 2 MiB of arguments and environment.
pub const LONGEST_LINE: usize = 8 << 20;
/// The most descriptors that come with one line.
pub const MOST_DESCRIPTORS: usize = 3;

/// What a client may do. The socket that it came through decides, and nothing that it says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// A confined agent: it asks, and the policy answers.
    Agent,
    /// The user, or a program of theirs outside every sandbox.
    Operator,
}

/// A JSON-RPC error object.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: i32,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

impl Fault {
    pub const NOT_JSON: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const NO_SUCH_METHOD: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    /// Cordon could not do it.
    pub const FAILED: i32 = -32603;
    /// `initialize` has not succeeded.
    pub const WRONG_VERSION: i32 = 1;
    /// Not for this peer or role.
    pub const FORBIDDEN: i32 = 2;
    pub const OVER_LIMIT: i32 = 3;
    /// The policy, or a person, said no.
    pub const REFUSED: i32 = 4;
    pub const NOT_FOUND: i32 = 5;

    pub fn new(code: i32, message: impl ToString) -> Self {
        Self {
            code,
            message: message.to_string(),
            data: None,
        }
    }

    pub fn params(message: impl ToString) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub fn with_data(self, data: Value) -> Self {
        Self {
            data: Some(data),
            ..self
        }
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Self::FAILED, format_args!("{error:#}"))
    }
}

/// A well-formed request.
#[derive(Debug, PartialEq)]
pub struct Request {
    /// `None` for a notification, which gets no answer.
    pub id: Option<Value>,
    pub method: String,
    /// An empty object where none were given.
    pub params: Value,
}

impl Request {
    /// On failure, the id to answer with, as far as one can be read.
    pub fn parse(line: &[u8]) -> Result<Self, (Value, Fault)> {
        let invalid = |id, text| (id, Fault::new(Fault::INVALID_REQUEST, text));
        let mut members = match serde_json::from_slice(line) {
            Ok(Value::Object(members)) => members,
            Ok(_) => return Err(invalid(Value::Null, "send one object a line, no batch")),
            Err(error) => return Err((Value::Null, Fault::new(Fault::NOT_JSON, error))),
        };
        let id = members.remove("id");
        if !matches!(
            id,
            None | Some(Value::Null | Value::Number(_) | Value::String(_))
        ) {
            return Err(invalid(Value::Null, "`id` must be a number or a string"));
        }
        let invalid = |text| Err(invalid(id.clone().unwrap_or_default(), text));
        if members
            .get("jsonrpc")
            .is_none_or(|version| version != "2.0")
        {
            return invalid("`jsonrpc` must be \"2.0\"");
        }
        let Some(Value::String(method)) = members.remove("method") else {
            return invalid("`method` must be a string");
        };
        let params = match members.remove("params") {
            None | Some(Value::Null) => json!({}),
            Some(params @ Value::Object(_)) => params,
            Some(_) => return invalid("`params` must be an object"),
        };
        Ok(Self { id, method, params })
    }
}

pub fn response(id: &Value, outcome: Result<Value, Fault>) -> Vec<u8> {
    line(match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    })
}

pub fn notification(method: &str, params: &impl Serialize) -> Vec<u8> {
    line(json!({"jsonrpc": "2.0", "method": method, "params": params}))
}

fn line(message: Value) -> Vec<u8> {
    let mut line = message.to_string().into_bytes();
    line.push(b'\n');
    line
}
