//! The client's control requests about servers, in the Agent SDK's shapes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, anyhow, bail, ensure};
use cordon_protocol::mcp::Scope;
use serde_json::{Map, Value, json};

use super::incoming::Incoming;
use super::{Server, Servers};
use crate::cancel::Cancel;
use crate::text;

impl Servers {
    /// Answers `mcp_status`, `mcp_toggle`, `mcp_reconnect` or `mcp_set_servers`. It may wait.
    pub fn answer(&self, request: &Value) -> anyhow::Result<Value> {
        let cancel = Cancel::default();
        self.follow_client()?;
        match text(&request["subtype"]) {
            "mcp_status" => {
                self.update(&cancel);
                Ok(json!({"mcpServers": self.all().iter().map(describe).collect::<Value>()}))
            }
            // The front end has given them to the supervisor, whose word on what changed comes along.
            "mcp_set_servers" => {
                self.update(&cancel);
                let mut errors = Map::new();
                for server in self
                    .all()
                    .iter()
                    .filter(|it| it.declared.scope == Scope::Client)
                {
                    errors.extend(
                        server
                            .status()
                            .1
                            .map(|why| (server.name().to_owned(), why.into())),
                    );
                }
                Ok(
                    json!({"added": request["added"], "removed": request["removed"], "errors": errors}),
                )
            }
            subtype => {
                let server = self.find(text(&request["serverName"]))?;
                match (subtype, request["enabled"] == true) {
                    ("mcp_toggle", false) => return server.reset(false).map(|()| json!({})),
                    ("mcp_toggle", true) if server.status().0 == "connected" => {}
                    ("mcp_reconnect", _) if server.is_disabled() => bail!("the server is disabled"),
                    _ => server.reset(true)?,
                }
                server.update(&cancel);
                server.connection().map(|_| json!({}))
            }
        }
    }

    /// Takes an `mcp_message`, in which a server of the client's speaks unasked. It does not wait.
    pub fn deliver(&self, request: &Value) -> anyhow::Result<Value> {
        let server = self.find(text(&request["server_name"]))?;
        ensure!(server.is_hosted(), "that server is not the client's");
        let connection = server.connection().context("the message is dropped")?;
        if let Some(message) = Incoming::of(request["message"].clone()) {
            let line = &connection.line;
            match message {
                // At once, so that the next request to the model does not overtake it.
                Incoming::Changed => line.has_changed.store(true, Ordering::SeqCst),
                message => line
                    .inbox
                    .try_send(message)
                    .map_err(|_| anyhow!("too many messages wait"))?,
            }
        }
        Ok(json!({}))
    }
}

fn describe(server: &Arc<Server>) -> Value {
    let ((status, error), scope) = (server.status(), server.declared.scope.name());
    let source = if server.is_hosted() { "sdk" } else { scope };
    let mut described =
        json!({"name": server.name(), "status": status, "scope": scope, "source": source});
    if let Some(error) = error {
        described["error"] = error.into();
    }
    let Ok(connection) = server.connection() else {
        return described;
    };
    let (greeting, offer) = (connection.greeting(), server.offer());
    let info = greeting.get("serverInfo");
    let info = info.unwrap_or(&greeting["_meta"]["io.modelcontextprotocol/serverInfo"]);
    described["serverInfo"] =
        json!({"name": text(&info["name"]), "version": text(&info["version"])});
    let tool = |tool: &Value| {
        let hint = |name: &'static str| {
            Some((name, tool["annotations"][format!("{name}Hint")].as_bool()?))
        };
        let hints = ["readOnly", "destructive", "openWorld"]
            .into_iter()
            .filter_map(hint);
        json!({"name": tool["name"], "description": tool["description"], "annotations": hints.collect::<Value>()})
    };
    described["tools"] = offer.tools.iter().map(tool).collect();
    let prompts: Value = offer.prompts.iter().map(|it| it["name"].clone()).collect();
    described["cordon"] = json!({"revision": connection.revision(), "prompts": prompts});
    described
}
