//! The kinds of sub-agent: two that are built in, and those of `.claude/agents/*.md`.

mod load;

use cordon_policy::network::wildcard;
use cordon_policy::tools::Mode;
use serde_json::{Value, json};

use super::front_matter::{self, Entry, Role, plain};
use crate::frontend::Frontend;
use crate::team::record::Isolation;
use crate::tool::Tool;
pub use load::load;

/// The header's keys that restrict nothing, and need no notice.
const FOLLOWED: [&str; 5] = ["name", "description", "model", "background", "color"];

/// The header's keys that restrict a sub-agent.
#[derive(Clone, Copy)]
enum Restriction {
    Tools,
    Without,
    Mode,
    Turns,
    Place,
    /// Another program's, which Cordon cannot follow.
    Foreign,
}

/// Each, under the names that people give it.
const RESTRICTIONS: [(Restriction, &str); 6] = [
    (Restriction::Tools, "tools allowedtools allowtools"),
    (
        Restriction::Without,
        "disallowedtools disallowtools disallowed deniedtools denytools deny blockedtools disabledtools excludetools forbiddentools",
    ),
    (Restriction::Mode, "permissionmode"),
    (Restriction::Turns, "maxturns"),
    (Restriction::Place, "isolation"),
    (Restriction::Foreign, "permissions readonly"),
];

/// The modes that add no restriction to the parent's.
const OTHER_MODES: &str = "default manual auto bypasspermissions delegate inherit";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Kind {
    pub description: String,
    pub prompt: String,
    pub model: Option<String>,
    pub max_turns: Option<u32>,
    /// A tool must be on each of these lists. Names are in lower case.
    tools: Vec<Vec<String>>,
    without: Vec<String>,
    only_reads: bool,
    pub mode: Option<Mode>,
    pub isolation: Option<Isolation>,
    pub is_background: bool,
    /// Whose definition it is, in Claude Code's words.
    source: String,
    /// The header's keys that Cordon does nothing with.
    unfollowed: Vec<String>,
}

impl Kind {
    pub fn has(&self, tool: &Tool) -> bool {
        self.may_use(&tool.name) && (tool.is_harmless() || !self.only_reads)
    }

    /// For `cordon agents`, and for clients.
    pub fn describe(&self, name: &str) -> Value {
        let mut described = json!({"name": name, "description": self.description, "source": self.source, "unfollowed": self.unfollowed});
        if let Some(model) = &self.model {
            described["model"] = model.as_str().into();
        }
        described
    }

    pub fn name_unfollowed(&self, name: &str, frontend: &Frontend) {
        if !self.unfollowed.is_empty() {
            frontend.notice(format!("the agent {name} runs without these keys of its definition, which Cordon does not follow: {}", self.unfollowed.join(", ")));
        }
    }

    /// A list can only leave out what the parent has. `Bash(git *)` is not a name, and so gives
    /// no tool in `tools`, while it takes the whole tool away in `disallowedTools`.
    pub fn may_use(&self, tool: &str) -> bool {
        let tool = tool.to_lowercase();
        let names = |name: &str| {
            wildcard(name, &tool)
                || name.starts_with("mcp__") && tool.starts_with(&format!("{name}__"))
        };
        let means = |entry: &String| {
            let name = entry.split(['(', ':']).next().unwrap_or(entry);
            names(name)
                || is_slip_of(&plain(name), &plain(&tool))
                || (name, tool.as_str()) == ("shell", "bash")
        };
        let lists = |list: &Vec<String>| list.iter().any(|name| names(name));
        self.tools.iter().all(lists) && !self.without.iter().any(means)
    }

    fn restrict(&mut self, restriction: Restriction, entry: &Entry) -> Result<(), String> {
        let (key, text) = (&entry.key, entry.scalars.join(" "));
        match restriction {
            Restriction::Foreign if text == "false" => {}
            Restriction::Foreign => {
                return Err(format!(
                    "Cordon cannot follow \"{key}\": write tools, disallowedTools or permissionMode"
                ));
            }
            _ if entry.is_table => return Err(format!("\"{key}\" cannot be a table")),
            Restriction::Tools => self.tools.push(tool_names(&text)),
            Restriction::Without => self.without.extend(tool_names(&text)),
            Restriction::Mode => match plain(&text).as_str() {
                "plan" => self.only_reads = true,
                "dontask" => self.mode = Some(Mode::DontAsk),
                "acceptedits" => self.mode = self.mode.or(Some(Mode::AcceptEdits)),
                mode if mode.is_empty() || OTHER_MODES.split(' ').any(|other| other == mode) => {}
                _ => return Err(format!("there is no permissionMode \"{text}\"")),
            },
            Restriction::Turns | Restriction::Place if text.is_empty() => {}
            Restriction::Place => {
                let named = Isolation::named(&plain(&text));
                self.isolation = Some(named.ok_or(format!(
                    "isolation must be worktree or draft, not \"{text}\""
                ))?);
            }
            Restriction::Turns => {
                let turns = text.parse().map_err(|_| "maxTurns must be a number")?;
                self.max_turns = self.max_turns.into_iter().chain([turns]).min();
            }
        }
        Ok(())
    }
}

fn parse(text: &str) -> Result<(String, Kind), String> {
    let (header, prompt) = front_matter::read(text, |key| match key {
        "description" => Role::Prose,
        "name" | "model" | "color" | "hooks" | "skills" | "memory" | "mcpservers"
        | "background" | "effort" => Role::Other,
        _ if restriction(key).is_some() => Role::Restricts,
        _ => Role::Unknown,
    })?;
    define(&header, &prompt)
}

/// From the Agent SDK's `AgentDefinition`, which `--agents` takes too.
fn from_json(name: &str, definition: &Value) -> Result<(String, Kind), String> {
    let prompt = definition["prompt"]
        .as_str()
        .ok_or("it has no \"prompt\"")?;
    let scalar = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let entry = |(key, value): (&String, &Value)| Entry {
        key: plain(key),
        scalars: value.as_array().map_or_else(
            || vec![scalar(value)],
            |items| items.iter().map(scalar).collect(),
        ),
        is_table: value.is_object(),
    };
    let mut members = definition.as_object().cloned().unwrap_or_default();
    members.retain(|key, value| key != "prompt" && !value.is_null());
    members.insert("name".to_owned(), name.into());
    define(&members.iter().map(entry).collect::<Vec<_>>(), prompt)
}

fn define(header: &[Entry], prompt: &str) -> Result<(String, Kind), String> {
    let scalar = |key: &str| {
        let entry = header.iter().rfind(|entry| entry.key == key)?;
        Some(entry.scalars.join(" ").trim().to_owned()).filter(|text| !text.is_empty())
    };
    let required = |key| scalar(key).ok_or(format!("its header has no \"{key}\""));
    let mut kind = Kind {
        description: required("description")?,
        prompt: prompt.trim().to_owned(),
        model: scalar("model").filter(|model| model != "inherit"),
        is_background: scalar("background").is_some_and(|word| word.eq_ignore_ascii_case("true")),
        ..Kind::default()
    };
    for entry in header {
        match restriction(&entry.key) {
            Some(restriction) => kind.restrict(restriction, entry)?,
            None if FOLLOWED.contains(&entry.key.as_str()) => {}
            None => kind.unfollowed.push(entry.key.clone()),
        }
    }
    let hooks = scalar("hooks").map(|hooks| plain(&hooks));
    if hooks.is_some_and(|all| all.contains("pretooluse") || all.contains("permissionrequest")) {
        return Err("Cordon does not run a header's hooks: move them to the settings".to_owned());
    }
    Ok((required("name")?, kind))
}

fn restriction(key: &str) -> Option<Restriction> {
    let is_named = |names: &str| names.split(' ').any(|name| is_slip_of(key, name));
    let found = RESTRICTIONS.iter().find(|(_, names)| is_named(names));
    found.map(|&(restriction, _)| restriction)
}

/// Whether `word` is `name`, or one slip of the fingers from it.
fn is_slip_of(word: &str, name: &str) -> bool {
    word.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(word, name) <= 1
}

/// Whatever cannot be part of a name parts two names, except within brackets.
fn tool_names(text: &str) -> Vec<String> {
    let mut depth = 0;
    let is_gap = |c: char| {
        depth = (depth + i32::from(c == '(') - i32::from(c == ')')).max(0);
        depth == 0 && !c.is_alphanumeric() && !"_-*:".contains(c)
    };
    let text = text.to_lowercase().replace(" (", "(");
    let words = text.split(is_gap).map(|word| word.trim_start_matches('-'));
    let words = words.filter(|word| !word.is_empty());
    words.map(str::to_owned).collect()
}

#[cfg(test)]
mod tests;
