//! The tools. `tools.toml` describes the built-in ones, and MCP servers describe their own.

mod bash;
mod change;
mod config;
mod messages;
mod notebook;
mod pdf;
mod people;
pub mod plan;
mod read;
mod schema;
mod search;
mod servers;
mod skill;
mod subagent;
mod tasks;
mod web;
mod worktree;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub use change::Change;
pub use skill::Expansion;

use super::files::{Operation, Outcome};
use super::session::Session;
use super::{clip, lock, text};
use crate::agent::Agent;
use crate::attachments::{attachment, encoded_attachment};
use crate::cancel::Cancel;
use crate::halt::Halt;
use crate::message::Block;
use crate::tool::Tool;

/// The most of a long output that is saved, in bytes.
const LONGEST_SAVED: usize = 1 << 20;
/// The most of one member of a full result, in bytes of JSON. A line to the supervisor has a limit.
const LARGEST_MEMBER: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Described {
    about: String,
    #[serde(default)]
    fields: Map<String, Value>,
    #[serde(default)]
    required: Vec<String>,
    #[serde(default)]
    only_reads: bool,
    #[serde(default)]
    for_main: bool,
    #[serde(default)]
    coordinates: bool,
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
    /// The full result, in Claude Code's shape: the hooks' `tool_response`, and `tool_use_result`.
    pub response: Value,
    /// For the model, beside the result.
    pub notes: Vec<Block>,
}

/// Makes the session's list of tools anew. Each change of it loses the prompt cache.
pub fn refresh(session: &Session) -> anyhow::Result<()> {
    let described: BTreeMap<String, Described> = toml::from_str(include_str!("tools.toml"))?;
    let mut tools = Vec::new();
    for (name, mut tool) in described {
        let is_useless = tool.needs_person && !session.setup.options.is_attended
            || name == "WebSearch" && !session.api.has_web_search()
            || name.contains("McpResource") && !session.servers.have_resources();
        if name == "Skill" {
            match session.commands.listing() {
                listing if listing.is_empty() => continue,
                listing => tool.about += &listing,
            }
        }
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
coordinates: tool.coordinates,
            ..Tool::default()
        }));
    }
    let options = &session.setup.options;
    if let Some(only) = &options.tools {
        tools.retain(|tool| only.iter().any(|name| is_named(tool, name)));
    }
    tools.extend(
        options
            .json_schema
            .as_ref()
            .map(crate::structured::tool)
            .transpose()?,
    );
    servers::add_tools(session, &mut tools);
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    let denied = session.supervisor.screen(&names, &[])?.denied;
    tools
        .iter_mut()
        .for_each(|tool| tool.is_hidden = denied.contains(&tool.name));
    *lock(&session.tools) = tools.into_iter().map(Arc::new).collect();
    Ok(())
}

/// Whether `--tools` means it by `name`. `Task` is the older name of `Agent`.
pub fn is_named(tool: &Tool, name: &str) -> bool {
    tool.name.eq_ignore_ascii_case(name) || (tool.name.as_str(), name) == ("Agent", "Task")
}

/// Brings the list up to date with what the MCP servers offer now.
pub fn follow_servers(session: &Session, cancel: &Cancel) -> anyhow::Result<()> {
    session.servers.update(cancel);
    session.servers.publish(|| refresh(session))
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
        // A hook compares text, so what it is shown must be where the call goes.
        let member = crate::tool::path_member(&self.tool.name).unwrap_or_default();
        if let Some(Value::String(path)) = self.input.get_mut(member).filter(|_| !member.is_empty())
        {
            *path = crate::tool::without_detours(path);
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

    pub fn with(self, response: Value) -> Self {
        Self { response, ..self }
    }

    /// Empties each member of the full result that is too large to pass on.
    pub fn bounded(mut self) -> Self {
        fn bound(value: &mut Value) {
            match value {
                Value::Object(members) => members.values_mut().for_each(bound),
                _ if value.to_string().len() <= LARGEST_MEMBER => {}
                Value::Array(items) => items.clear(),
                _ => *value = "".into(),
            }
        }
        bound(&mut self.response);
        self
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
            "TaskStop" if self.is_about_a_member(call) => self.stop_member(call),
            "TaskStop" => self.task_stop(call),
            "TaskCreate" => self.create_task(call),
            "TaskGet" => self.get_task(call),
            "TaskList" => Ok(self.list_tasks()),
            "TaskUpdate" => self.update_task(call),
            "SendMessage" => self.send_message(call),
            "ListAgents" => Ok(self.list_agents()),
            "Config" => self.configure(call),
            "EnterPlanMode" => self.enter_plan(),
            "Read" => self.read(call),
            "Glob" => self.glob(call),
            "Grep" => self.grep(call),
            "WebFetch" => self.fetch(call),
            "WebSearch" => self.search_web(call),
            "TodoWrite" => Ok(self.write_todos(call)),
            "AskUserQuestion" => self.ask_user(call),
            "ExitPlanMode" => self.leave_plan(call),
            "EnterWorktree" => self.enter_worktree(call),
            "ExitWorktree" => self.exit_worktree(call),
            "Agent" => self.delegate(call),
            "Skill" => self.use_skill(call),
            "ListMcpResourcesTool" => self.list_resources(call),
            "ReadMcpResourceTool" => self.read_resource(call),
            name => bail!("{name} is described, but has no code"),
        }
    }

    fn operate(&self, operation: &Operation, label: &[&str]) -> anyhow::Result<Outcome> {
        self.supervisor()
            .run_file_operation(operation, label, &self.cancel)
    }

    fn operate_for_text(&self, operation: &Operation, label: &[&str]) -> anyhow::Result<String> {
        match self.operate(operation, label)? {
            Outcome::Text(text) => Ok(text),
            Outcome::Found(found) => Ok(found.text()),
            _ => bail!("the tool's process gave no text"),
        }
    }

    /// `text`, or its two ends and the path of a file that holds it.
    pub fn fit(&self, text: &str, most: usize) -> String {
        self.fit_and_save(text, most).0
    }

    /// As [`Self::fit`], with that path.
    fn fit_and_save(&self, text: &str, most: usize) -> (String, Option<String>) {
        if text.len() <= most {
            return (text.to_owned(), None);
        }
        let params = json!({"text": clip(text, LONGEST_SAVED)});
        let saved = self
            .session
            .supervisor
            .call::<String>("agent.save", params, &self.cancel);
        let place = match &saved {
            Ok(path) => format!("is saved in {path}"),
            Err(error) => format!("could not be saved: {error}"),
        };
        let shown = format!(
            "{}\n[The output is {} bytes long, and {place}]",
            clip(text, most),
            text.len()
        );
        (shown, saved.ok())
    }
}

/// What ends a request or a sub-agent is only its call's error. An interruption and the budget
/// end the caller's turn by themselves.
fn contained(halt: Halt) -> anyhow::Error {
    match halt {
        Halt::Stopped(_) => halt.into(),
        _ => anyhow!("{halt}"),
    }
}
