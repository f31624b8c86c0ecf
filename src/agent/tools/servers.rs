//! MCP servers' tools, prompts and resources, as the agent has them.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_protocol::mcp::full_name;
use serde_json::{Map, Value, json};

use super::{Call, Output, encoded_attachment};
use crate::agent::Agent;
use crate::halt::Refused;
use crate::mcp::Server;
use crate::message::Block;
use crate::session::Session;
use crate::tool::Tool;
use crate::{clip, items, text};

/// The API's limit.
const LONGEST_NAME: usize = 128;
/// In bytes.
const LONGEST_REMARK: usize = 4000;
const LONGEST_RESULT: usize = 50_000;

/// The API refuses a whole request for one bad tool, so such a tool is left out.
pub fn add_tools(session: &Session, tools: &mut Vec<Tool>) {
    let mut taken = HashSet::new();
    for (server, offer) in session.servers.offers() {
        for tool in &offer.tools {
            let own_name = text(&tool["name"]);
            let name = full_name(&server, own_name);
            if own_name.is_empty() || name.len() > LONGEST_NAME || !taken.insert(name.clone()) {
                session.servers.notice_once(format!(
                    "the tool {name:.200} is left out: its name is missing, too long or taken"
                ));
                continue;
            }
            tools.push(Tool {
                name,
                description: text(&tool["description"]).to_owned(),
                schema: tool["inputSchema"].clone(),
                origin: Some((server.clone(), own_name.to_owned())),
                only_reads: tool["annotations"]["readOnlyHint"] == true,
                ..Tool::default()
            });
        }
    }
}

impl Session {
    /// The servers' prompts, each as the Agent SDK's `SlashCommand`.
    pub fn server_commands(&self) -> Vec<Value> {
        let mut commands = Vec::new();
        for (server, offer) in self.servers.offers() {
            commands.extend(offer.prompts.iter().map(|prompt| {
                let description = clip(text(&prompt["description"]), LONGEST_REMARK);
                let name = full_name(&server, text(&prompt["name"]));
                json!({"name": name, "description": description, "argumentHint": hint(prompt)})
            }));
        }
        commands
    }
}

fn hint(prompt: &Value) -> String {
    let word = |argument: &Value| match argument["required"] == true {
        true => format!("<{}>", text(&argument["name"])),
        false => format!("[{}]", text(&argument["name"])),
    };
    let words: Vec<_> = items(&prompt["arguments"]).iter().map(word).collect();
    words.join(" ")
}

/// Each argument takes a word, or what stands in double quotes. The last takes all the rest.
fn arguments(prompt: &Value, given: &str) -> Option<Map<String, Value>> {
    let (wanted, mut rest, mut found) = (items(&prompt["arguments"]), given.trim(), Map::new());
    for (index, argument) in wanted.iter().enumerate() {
        let is_last = index + 1 == wanted.len();
        let quoted = rest.strip_prefix('"').and_then(|it| it.split_once('"'));
        let (value, after) = match quoted.filter(|(_, after)| !is_last || after.is_empty()) {
            Some(parts) => parts,
            None if is_last => (rest, ""),
            None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        match value.is_empty() {
            true if argument["required"] == true => return None,
            true => {}
            false => drop(found.insert(text(&argument["name"]).to_owned(), value.into())),
        }
        rest = after.trim_start();
    }
    Some(found)
}

impl Agent<'_> {
    /// What the servers say of the tools that this agent is told of, for its system prompt.
    pub fn server_instructions(&self) -> String {
        let mut all = String::new();
        for (server, offer) in self.session.servers.offers() {
            let is_its = |tool: &Arc<Tool>| {
                !tool.is_hidden
                    && tool
                        .origin
                        .as_ref()
                        .is_some_and(|(name, _)| *name == server)
            };
            if !offer.instructions.is_empty() && self.tools().iter().any(is_its) {
                let (name, words) = (json!(server), &offer.instructions);
                all += &format!("\n\nThe MCP server {name} says this of its own tools:\n{words}");
            }
        }
        all
    }

    /// What the command `/name given` stands for.
    pub fn server_prompt(&self, name: &str, given: &str) -> anyhow::Result<Vec<Block>> {
        let found = self.session.servers.all().into_iter().find_map(|server| {
            let offer = server.offer();
            let is_it = |it: &&Value| full_name(server.name(), text(&it["name"])) == name;
            let prompt = offer.prompts.iter().find(is_it)?.clone();
            Some((server, prompt))
        });
        let (server, prompt) = found.context("its server no longer has it")?;
        self.check_server(&server)?;
        let Some(arguments) = arguments(&prompt, given) else {
            bail!("an argument is missing: /{name} {}", hint(&prompt));
        };
        let params = json!({"name": prompt["name"], "arguments": arguments});
        let result = server.get("prompts/get", &params, &self.cancel)?;
        let messages = items(&result["messages"]).iter();
        let mut blocks: Vec<_> = messages.map(|it| self.show_part(&it["content"])).collect();
        blocks.retain(|block| !block.is_blank());
        ensure!(!blocks.is_empty(), "the prompt is empty");
        Ok(blocks)
    }

    pub(super) fn call_server(
        &self,
        server: &str,
        name: &str,
        input: &Value,
    ) -> anyhow::Result<Output> {
        let server = self.session.servers.find(server)?;
        let result = server.call_tool(name, input, &self.cancel)?;
        let parts = items(&result["content"]);
        let mut content: Vec<_> = parts.iter().map(|part| self.show_part(part)).collect();
        let structured = Some(&result["structuredContent"]).filter(|it| !it.is_null());
        // Most servers give the same as text too.
        let is_said = |value: &&Value| {
            let says = |it: &Value| {
                serde_json::from_str(text(&it["text"])).is_ok_and(|it: Value| it == **value)
            };
            parts.iter().any(says)
        };
        let unsaid = structured.filter(|value| !is_said(value));
        content.extend(unsaid.map(|it| Block::text(self.fit(&it.to_string(), LONGEST_RESULT))));
        Ok(Output {
            response: structured.map_or_else(|| json!(content), |it| it.to_string().into()),
            content,
            is_error: result["isError"] == true,
            ..Output::default()
        })
    }

    /// A block of a result or of a prompt, or a resource's content.
    fn show_part(&self, part: &Value) -> Block {
        let part = part.get("resource").unwrap_or(part);
        let decoded = part["blob"].as_str().and_then(|blob| {
            let is_picture = text(&part["mimeType"]).starts_with("image/");
            let words = String::from_utf8(BASE64_STANDARD.decode(blob).ok()?).ok()?;
            Some(words).filter(|it| !is_picture && !it.contains('\0') && !it.starts_with("%PDF-"))
        });
        let data = part["data"].as_str().or(part["blob"].as_str());
        match (part["text"].as_str().or(decoded.as_deref()), data) {
            (Some(words), _) => Block::text(self.fit(words, LONGEST_RESULT)),
            (None, Some(data)) => encoded_attachment(data),
            (None, None) => Block::text(clip(&part.to_string(), LONGEST_REMARK)),
        }
    }

    /// A rule that denies a server as a whole covers its prompts and resources.
    fn check_server(&self, server: &Server) -> anyhow::Result<()> {
        let any_tool = full_name(server.name(), "");
        let denied = self.session.supervisor.screen(&[&any_tool], &[])?.denied;
        let why = format!("cordon: the policy denies the server {}", server.name());
        ensure!(denied.is_empty(), Refused(why));
        Ok(())
    }

    fn resource_server(&self, name: &str) -> anyhow::Result<Arc<Server>> {
        let server = self.session.servers.find(name)?;
        ensure!(
            server.offer().has_resources,
            "the server {name} has no resources"
        );
        self.check_server(&server).map(|()| server)
    }

    pub(super) fn list_resources(&self, call: &Call) -> anyhow::Result<Output> {
        let servers = match call.input["server"].as_str() {
            Some(name) => vec![self.resource_server(name)?],
            None => {
                let all = self.session.servers.all();
                all.iter()
                    .flat_map(|it| self.resource_server(it.name()))
                    .collect()
            }
        };
        let mut lines = String::new();
        for server in &servers {
            let (name, listed) = (server.name(), server.resources(&self.cancel));
            match listed {
                Ok(resources) => lines.extend(resources.iter().map(|it| {
                    let line = json!({"server": name, "uri": it["uri"], "name": it["name"], "description": it["description"]});
                    format!("{line}\n")
                })),
                Err(error) if servers.len() == 1 => return Err(error),
                Err(error) => lines += &format!("{}\n", json!({"server": name, "error": format!("{error:#}")})),
            }
        }
        Ok(Output::text(self.fit(&lines, LONGEST_RESULT)))
    }

    pub(super) fn read_resource(&self, call: &Call) -> anyhow::Result<Output> {
        let server = self.resource_server(call.text("server"))?;
        let params = json!({"uri": call.text("uri")});
        let result = server.get("resources/read", &params, &self.cancel)?;
        let parts = items(&result["contents"]).iter();
        Ok(Output {
            content: parts.map(|part| self.show_part(part)).collect(),
            response: json!({"contents": result["contents"]}),
            ..Output::default()
        })
    }
}
