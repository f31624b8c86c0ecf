//! MCP servers' tools and resources, as tools of the agent's.

use anyhow::{Context as _, bail};
use cordon_protocol::agent::plain_name;
use serde_json::{Value, json};

use super::{Call, Output, encoded_attachment};
use crate::agent::Agent;
use crate::halt::Refused;
use crate::mcp::Server;
use crate::message::{Block, text_of};
use crate::session::Session;
use crate::tool::Tool;
use crate::{clip, items, text};

/// The API's limit.
const LONGEST_NAME: usize = 128;
/// In bytes.
const LONGEST_DESCRIPTION: usize = 4000;
const LONGEST_RESULT: usize = 50_000;

/// The API refuses a whole request for one bad tool, so such a tool is left out.
pub fn add_tools(session: &Session, tools: &mut Vec<Tool>) {
    for server in session.servers.connected() {
        for tool in &server.tools {
            let own_name = text(&tool["name"]);
            let name = format!(
                "mcp__{}__{}",
                plain_name(&server.name),
                plain_name(own_name)
            );
            if name.len() > LONGEST_NAME
                || tool["inputSchema"]["type"] != "object"
                || tools.iter().any(|other| other.name == name)
            {
                session.frontend.notice(format!("the tool {name:.200} is left out: its name is too long or taken, or its input is no object"));
                continue;
            }
            tools.push(Tool {
                name,
                description: clip(text(&tool["description"]), LONGEST_DESCRIPTION),
                schema: tool["inputSchema"].clone(),
                origin: Some((server.name.clone(), own_name.to_owned())),
                only_reads: tool["annotations"]["readOnlyHint"] == true,
                ..Tool::default()
            });
        }
    }
}

impl Agent<'_> {
    pub(super) fn call_server(
        &self,
        server: &str,
        name: &str,
        input: &Value,
    ) -> anyhow::Result<Output> {
        let server = self
            .session
            .servers
            .connected()
            .find(|other| other.name == server)
            .context("the server is gone")?;
        let result = server.call_tool(name, input, &self.cancel)?;
        let mut content: Vec<_> = items(&result["content"])
            .iter()
            .map(|part| self.show_part(part))
            .collect();
        if let (true, Some(structured)) = (content.is_empty(), result.get("structuredContent")) {
            content.push(Block::text(
                self.fit(&structured.to_string(), LONGEST_RESULT),
            ));
        }
        let response = json!(clip(&text_of(&content, "\n"), LONGEST_RESULT));
        Ok(Output {
            content,
            is_error: result["isError"] == true,
            response,
            ..Output::default()
        })
    }

    /// A block of a result, or a resource's content.
    fn show_part(&self, part: &Value) -> Block {
        let part = part.get("resource").unwrap_or(part);
        match (
            part["text"].as_str(),
            part["data"].as_str().or(part["blob"].as_str()),
        ) {
            (Some(words), _) => Block::text(self.fit(words, LONGEST_RESULT)),
            (None, Some(data)) => encoded_attachment(data),
            (None, None) => Block::text(clip(&part.to_string(), LONGEST_DESCRIPTION)),
        }
    }

    /// A rule that denies a server as a whole covers its resources.
    fn resource_servers(&self, wanted: Option<&str>) -> anyhow::Result<Vec<&Server>> {
        let mut servers = Vec::new();
        for server in self
            .session
            .servers
            .with_resources()
            .filter(|server| wanted.is_none_or(|name| name == server.name))
        {
            let any_tool = format!("mcp__{}__", plain_name(&server.name));
            match self
                .session
                .supervisor
                .screen(&[&any_tool], &[])?
                .denied
                .is_empty()
            {
                true => servers.push(server),
                false if wanted.is_some() => bail!(Refused(format!(
                    "cordon: the policy denies the server {}",
                    server.name
                ))),
                false => {}
            }
        }
        match wanted {
            Some(name) if servers.is_empty() => bail!("no server named \"{name}\" has resources"),
            _ => Ok(servers),
        }
    }

    pub(super) fn list_resources(&self, call: &Call) -> anyhow::Result<Output> {
        let mut lines = String::new();
        for server in self.resource_servers(call.input["server"].as_str())? {
            for resource in server.resources(&self.cancel)? {
                let line = json!({"server": server.name, "uri": resource["uri"], "name": resource["name"], "description": resource["description"]});
                lines += &format!("{line}\n");
            }
        }
        Ok(Output::text(self.fit(&lines, LONGEST_RESULT)))
    }

    pub(super) fn read_resource(&self, call: &Call) -> anyhow::Result<Output> {
        let server = self.resource_servers(Some(call.text("server")))?[0];
        let result = server.read_resource(call.text("uri"), &self.cancel)?;
        let content = items(&result["contents"])
            .iter()
            .map(|part| self.show_part(part));
        Ok(Output {
            content: content.collect(),
            ..Output::default()
        })
    }
}
