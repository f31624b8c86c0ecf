//! Reads what a server sends, so that a reply ends its call even if it cannot be used.

use cordon_text::without_lone_surrogates;
use rmcp::model::{ErrorCode, ErrorData, RequestId, ServerJsonRpcMessage};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::failure::{Failure, Kind};
use crate::{clip, text};

pub enum Incoming {
    /// With no `id`, it ends every call that waits.
    Reply {
        id: Option<RequestId>,
        outcome: Result<Value, ErrorData>,
    },
    /// A request of the server's.
    Request(Box<ServerJsonRpcMessage>),
    /// Its tools or prompts may be others now.
    Changed,
    /// Nothing more will come, for this reason.
    Ended(String),
}

/// The outside of a message. The other members are skipped, whatever their depth.
#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    id: Value,
    method: Option<IgnoredAny>,
}

impl Incoming {
    pub fn failure(id: Option<RequestId>, failure: Failure) -> Self {
        Self::Reply {
            id,
            outcome: Err(failure.into()),
        }
    }

    pub fn pass_on(bytes: &[u8], inbox: &Sender<Self>) {
        for message in Self::read(bytes) {
            let _ = inbox.blocking_send(message);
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
        let why = format!("the server's reply cannot be read: {error}");
        vec![Self::failure(id, Kind::Other.because(why))]
    }

    pub fn of(mut message: Value) -> Option<Self> {
        match message.get("method").map(text) {
            Some(
                "notifications/tools/list_changed"
                | "notifications/prompts/list_changed"
                // Whatever changed before now was not heard of.
                | "notifications/subscriptions/acknowledged",
            ) => return Some(Self::Changed),
            Some(_) if message["id"].is_null() => return None,
            Some(_) => return serde_json::from_value(message).ok().map(Self::Request),
            None => {}
        }
        let id = request_id(&message["id"]);
        // A line of a server's log may have an `error` or an `id` of its own.
        if id.is_none() && message.get("jsonrpc").is_none() {
            return None;
        }
        let error = &message["error"];
        if !error.is_null() {
            let why = format!(
                "the server answered: {}",
                clip(text(&error["message"]), 2000)
            );
            // rmcp chooses another revision from this one's data.
            let code = ErrorCode::UNSUPPORTED_PROTOCOL_VERSION;
            let outcome = Err(match error["code"] == code.0 {
                true => ErrorData::new(code, why, Some(error["data"].clone())),
                false => Kind::Refused.because(why).into(),
            });
            return Some(Self::Reply { id, outcome });
        }
        match (id, message.get_mut("result").map(Value::take)) {
            (id @ Some(_), Some(result)) => Some(Self::Reply {
                id,
                outcome: Ok(result),
            }),
            _ if message.get("jsonrpc").is_none() => None,
            (id, _) => {
                let why = "the server's reply has no result or no id";
                Some(Self::failure(id, Kind::Other.because(why)))
            }
        }
    }
}

/// Every id of ours is a number, which some servers give back as a string.
fn request_id(id: &Value) -> Option<RequestId> {
    let number = id.as_i64().or_else(|| id.as_str()?.parse().ok());
    number.map(RequestId::Number)
}
