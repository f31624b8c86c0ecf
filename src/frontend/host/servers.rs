//! A client's own MCP servers. Their entries hold secrets, so they go straight to the supervisor,
//! and the loop learns only their names.

use cordon_protocol::frontend::Request;
use serde_json::{Value, json};

use super::Host;
use super::restrictions::Unenforceable;

/// The members of `initialize` that declare servers.
pub const MEMBERS: [&str; 3] = ["mcpServers", "sdkMcpServers", "sdkMcpServerConfigs"];

impl Host<'_> {
    /// Takes the servers of an `initialize` request. They may carry rules for their tools.
    pub(super) fn add_servers(&mut self, request: &Value) -> Result<(), Unenforceable> {
        let mut servers = request["mcpServers"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let names = request["sdkMcpServers"].as_array().into_iter().flatten();
        for name in names.filter_map(Value::as_str) {
            let config = request["sdkMcpServerConfigs"][name].as_object();
            let mut entry = config.cloned().unwrap_or_default();
            entry.extend([("type".into(), "sdk".into()), ("name".into(), name.into())]);
            servers.insert(name.to_owned(), entry.into());
        }
        if !servers.is_empty() {
            let given = self.give_servers(servers.into(), false);
            given.map_err(|why| Unenforceable(format!("MCP servers ({why:#})")))?;
        }
        Ok(())
    }

    /// Takes an `mcp_set_servers` request, and gives the one for the loop.
    pub(super) fn set_servers(&mut self, request: &Value) -> anyhow::Result<Value> {
        let changes = self.give_servers(request["servers"].clone(), true)?;
        Ok(
            json!({"subtype": "mcp_set_servers", "added": changes["added"], "removed": changes["removed"]}),
        )
    }

    fn give_servers(&mut self, servers: Value, replaces: bool) -> anyhow::Result<Value> {
        let changes: Value = self.session.ask(&Request::Servers { servers, replaces })?;
        for notice in changes["notices"].as_array().into_iter().flatten() {
            self.notice(notice.as_str().unwrap_or_default());
        }
        Ok(changes)
    }
}
