//! The tools. `tools.toml` describes the built-in ones, and MCP servers describe their own.

mod bash;
mod change;
mod notebook;
mod people;
mod read;
mod schema;
mod search;
mod servers;
mod subagent;
mod web;
mod worktree;

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub use change::Change;

use super::files::{Operation, Outcome};
use super::session::Session;
use super::{clip, text};
use crate::agent::Agent;
use crate::halt::Halt;
use crate::message::{Attachment, Block, Rest};
use crate::tool::Tool;

/// The most of a long output that is saved, in bytes.
const LONGEST_SAVED: usize = 1 << 20;
/// The API takes 5 MB of an image, once it is in base64.
const LARGEST_IMAGE: usize = 3_750_000;
const PDF: &str = "application/pdf";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Described {
    about: String,
    fields: Map<String, Value>,
    #[serde(default)]
    required: Vec<String>,
    #[serde(default)]
    only_reads: bool,
    #[serde(default)]
    for_main: bool,
    #[serde(default)]
    needs_person: bool,
}

pub struct Call<'a> {
    pub tool: &'a Tool,
    pub id: &'a str,
    pub input: Value,
    pub ticket: Option<String>,
}

#[derive(Default)]
pub struct Output {
    pub content: Vec<Block>,
    pub is_error: bool,
    /// The hooks' `tool_response`.
    pub response: Value,
    /// For the model, beside the result.
    pub notes: Vec<Block>,
}

/// The list stays the same for the whole run, or the prompt cache would be lost.
pub fn all(session: &Session) -> anyhow::Result<Vec<Tool>> {
    let described: BTreeMap<String, Described> = toml::from_str(include_str!("tools.toml"))?;
    let mut tools = Vec::new();
    for (name, mut tool) in described {
        let is_useless = tool.needs_person && !session.setup.options.is_attended
            || name.contains("McpResource") && session.servers.with_resources().next().is_none();
        if name == "Agent" {
            let kinds = session.subagents.iter();
            tool.about
                .extend(kinds.map(|(name, kind)| format!("\n- {name}: {}", kind.description)));
        }
        tools.extend((!is_useless).then(|| Tool {
            name,
            description: tool.about,
            schema: json!({"type": "object", "properties": tool.fields, "required": tool.required, "additionalProperties": false}),
            only_reads: tool.only_reads,
            is_for_main: tool.for_main,
            ..Tool::default()
        }));
    }
    servers::add_tools(session, &mut tools);
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    let denied = session.supervisor.screen(&names, &[])?.denied;
    tools
        .iter_mut()
        .for_each(|tool| tool.is_hidden = denied.contains(&tool.name));
    Ok(tools)
}

impl Call<'_> {
    /// Also puts the input into the form in which rules and hooks judge what will really happen.
    pub fn validate(&mut self) -> anyhow::Result<()> {
        let invalid = |why: String| anyhow!("Invalid input for {}: {why}", self.tool.name);
        // A server checks its own tools' input.
        let schema = if self.tool.origin.is_some() {
            &json!({"type": "object"})
        } else {
            &self.tool.schema
        };
        schema::check(schema, &self.input, "the input").map_err(invalid)?;
        match self.tool.name.as_str() {
            "Glob" => search::move_start_to_path(&mut self.input),
            "WebFetch" => {
                self.input["url"] = web::address(self.text("url"))
                    .map_err(invalid)?
                    .as_str()
                    .into()
            }
            "Agent" if self.input["subagent_type"].is_null() => {
                self.input["subagent_type"] = subagent::USUAL.into()
            }
            _ => {}
        }
        Ok(())
    }

    fn text(&self, field: &str) -> &str {
        text(&self.input[field])
    }

    /// A tool event's input.
    pub fn describe(&self, mut more: Value) -> Value {
        more["tool_name"] = self.tool.name.as_str().into();
        more["tool_input"] = self.input.clone();
        more["tool_use_id"] = self.id.into();
        more
    }
}

impl Output {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self {
            content: vec![Block::text(text.as_ref())],
            response: json!({"content": text.as_ref()}),
            ..Self::default()
        }
    }
}

impl Agent<'_> {
    pub fn only_reads(&self, tool: &Tool, input: &Value) -> bool {
        tool.only_reads || tool.name == "Agent" && self.subagent_only_reads(input)
    }

    /// Works out an edit without making it.
    pub fn prepare(&self, call: &Call) -> anyhow::Result<Option<Change>> {
        match call.tool.name.as_str() {
            "Write" => self.plan_write(call).map(Some),
            "Edit" => self.plan_edit(call).map(Some),
            "NotebookEdit" => self.plan_notebook_edit(call).map(Some),
            _ => Ok(None),
        }
    }

    pub fn use_tool(&self, call: &Call, change: Option<Change>) -> anyhow::Result<Output> {
        if let Some(change) = change {
            return self.make(call, change);
        }
        if let Some((server, name)) = &call.tool.origin {
            return self.call_server(server, name, &call.input);
        }
        match call.tool.name.as_str() {
            "Bash" => self.bash(call),
            "TaskOutput" => self.task_output(call),
            "TaskStop" => self.task_stop(call),
            "Read" => self.read(call),
            "Glob" => self.glob(call),
            "Grep" => self.grep(call),
            "WebFetch" => self.fetch(call),
            "WebSearch" => self.search_web(call),
            "TodoWrite" => Ok(Output::text("The user has the list.")),
            "AskUserQuestion" => self.ask_user(call),
            "ExitPlanMode" => self.leave_plan(call),
            "EnterWorktree" => self.enter_worktree(call),
            "ExitWorktree" => self.exit_worktree(call),
            "Agent" => self.delegate(call),
            "ListMcpResourcesTool" => self.list_resources(call),
            "ReadMcpResourceTool" => self.read_resource(call),
            name => bail!("{name} is described, but has no code"),
        }
    }

    fn operate(&self, operation: &Operation, label: &[&str]) -> anyhow::Result<Outcome> {
        self.session
            .supervisor
            .run_file_operation(operation, label, &self.cancel)
    }

    fn operate_for_text(&self, operation: &Operation, label: &[&str]) -> anyhow::Result<String> {
        match self.operate(operation, label)? {
            Outcome::Text(text) => Ok(text),
            _ => bail!("the tool's process gave no text"),
        }
    }

    /// `text`, or its two ends and the path of a file that holds it.
    fn fit(&self, text: &str, most: usize) -> String {
        if text.len() <= most {
            return text.to_owned();
        }
        let params = json!({"text": clip(text, LONGEST_SAVED)});
        let place = match self
            .session
            .supervisor
            .call::<String>("agent.save", params, &self.cancel)
        {
            Ok(path) => format!("is saved in {path}"),
            Err(error) => format!("could not be saved: {error}"),
        };
        format!(
            "{}\n[The output is {} bytes long, and {place}]",
            clip(text, most),
            text.len()
        )
    }
}

/// The block for an image or a PDF, by its first bytes: the API refuses a wrong media type.
fn attachment(bytes: &[u8]) -> Option<anyhow::Result<Block>> {
    let media_type = match bytes {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [
            b'R',
            b'I',
            b'F',
            b'F',
            _,
            _,
            _,
            _,
            b'W',
            b'E',
            b'B',
            b'P',
            ..,
        ] => "image/webp",
        [b'%', b'P', b'D', b'F', b'-', ..] => PDF,
        _ => return None,
    };
    if media_type != PDF && bytes.len() > LARGEST_IMAGE {
        return Some(Err(anyhow!(
            "the image is larger than {LARGEST_IMAGE} bytes: make a smaller copy"
        )));
    }
    let source =
        json!({"type": "base64", "media_type": media_type, "data": BASE64_STANDARD.encode(bytes)});
    let kind = if media_type == PDF {
        Block::Document
    } else {
        Block::Image
    };
    Some(Ok(kind(Attachment {
        source,
        rest: Rest::new(),
    })))
}

/// As [`attachment`], from base64. What cannot be shown becomes a remark.
fn encoded_attachment(data: &str) -> Block {
    let bytes = BASE64_STANDARD
        .decode(data.split_ascii_whitespace().collect::<String>())
        .unwrap_or_default();
    let block = attachment(&bytes).and_then(Result::ok);
    block.unwrap_or_else(|| {
        Block::text(format!(
            "[{} bytes of data that cannot be shown]",
            bytes.len()
        ))
    })
}

/// What ends a request or a sub-agent is only its call's error. An interruption and the budget
/// end the caller's turn by themselves.
fn contained(halt: Halt) -> anyhow::Error {
    match halt {
        Halt::Stopped(_) => halt.into(),
        _ => anyhow!("{halt}"),
    }
}
