//! The hooks that the settings declare, and which of them an event calls for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::network::{HostPattern, wildcard};
use super::tools::{Line, Situation, Tools, host_and_port};
use super::{FileRules, Rule};

/// A moment in an agent's work at which hooks run.
#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    pub name: &'static str,
    /// The member of the input that a matcher is compared with. With none, matchers are ignored.
    pub matched: Option<&'static str>,
    /// Whether exit status 2 stops what was about to happen.
    pub can_block: bool,
}

const TOOL: &str = "tool_name";
/// Tools, and the names that they had when many matchers were written.
const OLDER_NAMES: [(&str, &str); 3] = [
    ("Agent", "Task"),
    ("TaskOutput", "BashOutput"),
    ("TaskStop", "KillShell"),
];

const EVENTS: [Event; 36] = {
    const fn event(name: &'static str, matched: &'static str, can_block: bool) -> Event {
        let matched = if matched.is_empty() {
            None
        } else {
            Some(matched)
        };
        Event {
            name,
            matched,
            can_block,
        }
    }
    [
        event("PreToolUse", TOOL, true),
        event("PermissionRequest", TOOL, false),
        event("PermissionDenied", TOOL, false),
        event("PostToolUse", TOOL, false),
        event("PostToolUseFailure", TOOL, false),
        event("PostToolBatch", "", true),
        event("UserPromptSubmit", "", true),
        event("UserPromptExpansion", "command_name", true),
        event("AssistantResponse", "", false),
        event("Stop", "", true),
        event("StopFailure", "error", false),
        event("SubagentStart", "agent_type", false),
        event("SubagentStop", "agent_type", true),
        event("SessionStart", "source", false),
        event("SessionEnd", "reason", false),
        event("Setup", "trigger", false),
        event("Notification", "notification_type", false),
        event("PreCompact", "trigger", true),
        event("PostCompact", "trigger", false),
        event("ConfigChange", "source", true),
        event("CwdChanged", "", false),
        event("FileChanged", "file_path", false),
        event("DirectoryAdded", "", false),
        event("InstructionsLoaded", "load_reason", false),
        event("MessageDisplay", "", false),
        event("TaskCreated", "", true),
        event("TaskCompleted", "", true),
        event("TeammateIdle", "", true),
        event("Elicitation", "mcp_server_name", true),
        event("ElicitationResult", "mcp_server_name", true),
        event("WorktreeCreate", "", true),
        event("WorktreeRemove", "", false),
        event("Interrupt", "", false),
        event("PreModelSwitch", "to_model", true),
        event("PostModelSwitch", "to_model", false),
        event("PreSkillShellCommand", TOOL, true),
    ]
};

impl Event {
    pub fn named(name: &str) -> Option<&'static Self> {
        EVENTS.iter().find(|event| event.name == name)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        EVENTS.iter().map(|event| event.name)
    }

    pub fn is_about_a_tool(&self) -> bool {
        self.matched == Some(TOOL)
    }

    pub fn default_timeout(&self) -> Duration {
        Duration::from_millis(match self.name {
            "SessionEnd" => 1_500,
            "UserPromptSubmit" => 30_000,
            _ => 600_000,
        })
    }

    /// What matchers are compared with.
    pub fn subject<'a>(&self, input: &'a Value) -> Option<&'a str> {
        let text = input[self.matched?].as_str().unwrap_or_default();
        match self.name {
            "FileChanged" => text.rsplit('/').next(),
            _ => Some(text),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Hooks {
    /// Lowest layer first.
    pub all: Vec<Hook>,
    /// `allowedHttpHookUrls`, if it is set.
    pub only_urls: Option<(Vec<String>, Rule)>,
    /// `httpHookAllowedEnvVars`, if it is set.
    pub only_variables: Option<Vec<String>>,
}

#[derive(Debug, Clone)]
pub struct Hook {
    pub event: &'static Event,
    pub matcher: Matcher,
    pub condition: Option<Condition>,
    pub handler: Handler,
    pub rule: Rule,
}

/// All that decides how a hook runs. Two hooks are duplicates only if all of it is equal, so that
/// a copy with a shorter time-out cannot stand in for another layer's guard.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Handler {
    pub action: Action,
    pub timeout: Duration,
    /// `onFailure: "block"`.
    pub blocks_on_failure: bool,
    /// Nobody waits for it.
    pub is_async: bool,
    /// It runs in the background, and its exit status 2 should wake the model.
    pub rewakes: bool,
    /// `CLAUDE_PROJECT_DIR`.
    pub project_dir: PathBuf,
    /// What a plugin's or a skill's hook has in its environment besides.
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Action {
    Command(Vec<String>),
    Http(Post),
    Judge(Judge),
    /// The id of a function in the Agent SDK's process.
    Callback(String),
    /// Why Cordon cannot run it. It is kept, so that each event that calls for it says so.
    Unsupported(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Post {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// The variables that the headers may name.
    pub variables: Vec<String>,
}

/// A `prompt` or `agent` hook: a model says whether the work may go on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Judge {
    pub prompt: String,
    pub model: Option<String>,
    /// It may read and search first.
    pub has_tools: bool,
}

#[derive(Debug, Clone)]
pub enum Matcher {
    Everything,
    Names(Vec<String>),
    /// With its text.
    Pattern(regress::Regex, String),
}

impl Matcher {
    pub fn new(text: &str) -> Result<Self, regress::Error> {
        let is_listed = |c: char| c.is_ascii_alphanumeric() || " _-,|".contains(c);
        Ok(match text.trim() {
            "" | "*" => Self::Everything,
            list if list.chars().all(is_listed) => Self::Names(
                list.split([',', '|'])
                    .map(|name| name.trim().to_owned())
                    .collect(),
            ),
            _ => Self::Pattern(regress::Regex::new(text)?, text.to_owned()),
        })
    }

    fn matches(&self, subject: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Names(names) => names.iter().any(|name| name == subject),
            Self::Pattern(pattern, _) => pattern.find(subject).is_some(),
        }
    }

    /// The files that it names, as a matcher of `FileChanged`.
    pub fn files(&self) -> Vec<&str> {
        match self {
            Self::Everything => Vec::new(),
            Self::Names(names) => names.iter().map(String::as_str).collect(),
            Self::Pattern(_, text) => text.split('|').map(str::trim).collect(),
        }
    }
}

/// A handler's `if`: one permission rule, read as widely as a deny is.
#[derive(Debug, Clone)]
pub struct Condition {
    /// Tools' names, in which `*` is a wildcard.
    pub tools: Vec<String>,
    pub test: Test,
}

#[derive(Debug, Clone)]
pub enum Test {
    Any,
    /// The rule, as the only deny.
    Command(Box<Tools>),
    /// The rule, as the only read deny.
    Path(Box<FileRules>),
    Domain(HostPattern),
    Parameter(String, String),
}

impl Condition {
    /// Where the call is too obscure to tell, the condition holds: the hook may be a guard.
    fn holds<'a>(
        &self,
        tool: &str,
        input: &Value,
        line: &dyn Fn() -> Option<Line<'a>>,
        situation: &Situation,
    ) -> bool {
        let text = |name: &str| input[name].as_str();
        if !self.tools.iter().any(|pattern| wildcard(pattern, tool)) {
            return false;
        }
        match &self.test {
            Test::Any => true,
            Test::Command(tools) => {
                line().is_none_or(|line| line.is_obscure() || line.restriction(tools).is_some())
            }
            Test::Path(rules) => {
                let path = ["file_path", "notebook_path", "path"]
                    .into_iter()
                    .find_map(text);
                let path = Path::new(path.unwrap_or("."));
                let named = match path.strip_prefix("~") {
                    Ok(rest) => situation.home.join(rest),
                    Err(_) => situation.cwd.join(path),
                };
                let real = (situation.resolve)(&named);
                [real, named].iter().any(|path| !rules.read(path).allowed)
            }
            Test::Domain(hosts) => {
                let url = text("url").and_then(host_and_port);
                url.is_none_or(|(host, port)| hosts.matches(&host, port))
            }
            Test::Parameter(name, pattern) => input.get(name).is_some_and(|value| {
                let value = value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned);
                wildcard(&pattern.to_lowercase(), &value.to_lowercase())
            }),
        }
    }
}

impl Hooks {
    /// The hooks to run, lowest layer first. Of duplicates, the highest layer's is named.
    /// `line` gives a Bash call's parsed command, if a condition needs it.
    pub fn called_for<'a>(
        &self,
        event: &Event,
        input: &Value,
        line: &dyn Fn() -> Option<Line<'a>>,
        situation: &Situation,
    ) -> Vec<&Hook> {
        let subject = event.subject(input);
        let older = OLDER_NAMES.iter().find(|(name, _)| Some(*name) == subject);
        let older = older.filter(|_| event.is_about_a_tool());
        let mut seen = std::collections::HashSet::new();
        let mut hooks: Vec<_> = (self.all.iter().rev())
            .filter(|hook| hook.event == event)
            .filter(|hook| {
                subject.is_none_or(|subject| hook.matcher.matches(subject))
                    || older.is_some_and(|(_, name)| hook.matcher.matches(name))
            })
            .filter(|hook| {
                let holds = |c: &Condition| {
                    c.holds(
                        subject.unwrap_or_default(),
                        &input["tool_input"],
                        line,
                        situation,
                    )
                };
                hook.condition.as_ref().is_none_or(holds)
            })
            .filter(|hook| seen.insert(&hook.handler))
            .collect();
        hooks.reverse();
        hooks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matcher_is_everything_a_list_of_names_or_a_javascript_pattern() {
        for (matcher, subject, expected) in [
            ("", "Bash", true),
            ("*", "Bash", true),
            ("Edit", "NotebookEdit", false),
            ("bash", "Bash", false),
            ("Edit|Write", "Write", true),
            ("Edit, Write", "Write", true),
            ("mcp__my-server", "mcp__my-server__read", false),
            ("Edit.*", "NotebookEdit", true),
            ("^Edit$", "NotebookEdit", false),
            ("^(?!Bash$)", "Bash", false),
            ("^(?!Bash$)", "Read", true),
        ] {
            let found = Matcher::new(matcher).unwrap().matches(subject);
            assert_eq!(found, expected, "{matcher} on {subject}");
        }
        assert!(Matcher::new("Bash(").is_err());
    }
}
