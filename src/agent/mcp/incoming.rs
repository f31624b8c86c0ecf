//! Reads what a server sends, so that a reply ends its call even if it cannot be used.

use cordon_text::without_lone_surrogates;
use rmcp::model::{ErrorCode, ErrorData, RequestId, ServerJsonRpcMessage};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{clip, text};

/// The code of the error that stands for an HTTP server's 404.
pub const FORGOTTEN: ErrorCode = ErrorCode(-31_404);

pub enum Incoming {
    /// With no `id`, it ends every call that waits.
    Reply {
        id: Option<RequestId>,
        outcome: Result<Value, ErrorData>,
    },
    /// A request or a notification of the server's.
    Other(Box<ServerJsonRpcMessage>),
}

/// The outside of a message. The other members are skipped, whatever their depth.
#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    id: Value,
    method: Option<IgnoredAny>,
}

impl Incoming {
    pub fn failure(id: Option<RequestId>, why: impl ToString) -> Self {
        Self::Reply {
            id,
            outcome: Err(ErrorData::internal_error(why.to_string(), None)),
        }
    }

    /// The messages in one line, event or body. Servers print other things too, which give none.
    pub fn read(bytes: &[u8]) -> Vec<Self> {
        let json = without_lone_surrogates(&encoding_rs::UTF_8.decode_with_bom_removal(bytes).0);
        let error = match serde_json::from_str(&json) {
            Ok(Value::Array(batch)) => return batch.into_iter().filter_map(Self::of).collect(),
            Ok(message) => return Self::of(message).into_iter().collect(),
            Err(error) => error,
        };
        let id = match serde_json::from_str(&json) {
            Ok(Envelope {
                id: Value::Null,
                method: Some(_),
            }) => return Vec::new(),
            Ok(Envelope { id, method: None }) if !id.is_null() => request_id(&id),
            // It was meant as a message, and may be the reply to any call, or hold one up.
            _ if json.contains("\"jsonrpc\"")
                || json.starts_with('{') && json.contains("\"id\"") =>
            {
                None
            }
            _ => return Vec::new(),
        };
        vec![Self::failure(
            id,
            format!("the server's reply cannot be read: {error}"),
        )]
    }

    fn of(mut message: Value) -> Option<Self> {
        if message.get("method").is_some() {
            return serde_json::from_value(message).ok().map(Self::Other);
        }
        let id = request_id(&message["id"]);
        // A line of a server's log may have an `error` or an `id` of its own.
        if id.is_none() && message.get("jsonrpc").is_none() {
            return None;
        }
        if !message["error"].is_null() {
            let said = clip(text(&message["error"]["message"]), 2000);
            return Some(Self::failure(id, format!("the server answered: {said}")));
        }
        match (id, message.get_mut("result").map(Value::take)) {
            (id @ Some(_), Some(result)) => Some(Self::Reply {
                id,
                outcome: Ok(result),
            }),
            _ if message.get("jsonrpc").is_none() => None,
            (id, _) => Some(Self::failure(
                id,
                "the server's reply has no result or no id",
            )),
        }
    }
}

/// Every id of ours is a number, which some servers give back as a string.
fn request_id(id: &Value) -> Option<RequestId> {
    let number = id.as_i64().or_else(|| id.as_str()?.parse().ok());
    number.map(RequestId::Number)
}
