//! A server in the client's own process, as the Agent SDK has them.

use std::sync::Arc;

use rmcp::model::RequestId;
use serde_json::{Value, json};

use super::failure::{Failure, Kind};
use super::incoming::Incoming;
use super::transport::{Inbox, Wire};
use crate::cancel::Cancel;
use crate::frontend::Frontend;

pub struct Hosted {
    pub server: String,
    pub frontend: Arc<Frontend>,
    pub inbox: Inbox,
}

impl Wire for Hosted {
    fn send(
        &self,
        message: &Value,
        id: Option<&RequestId>,
        cancel: &Cancel,
    ) -> Result<(), Failure> {
        let request =
            json!({"subtype": "mcp_message", "server_name": self.server, "message": message});
        let response = self.frontend.request(request, cancel);
        let mut response = response.map_err(|why| Kind::Unreachable.because(why))?;
        if id.is_some() {
            let reply = response.get_mut("mcp_response").map(Value::take);
            let reply = reply.and_then(Incoming::of);
            let reply = reply.ok_or(Kind::Other.because("the client has given no reply"))?;
            let _ = self.inbox.blocking_send(reply);
        }
        Ok(())
    }
}
