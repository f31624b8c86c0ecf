//! What the rules say of one tool call.

use std::path::Path;

use serde_json::Value;

use super::bash::{self, Line};
use super::paths::{Situation, Target};
use super::rules::{Mode, Subject, ToolRule, Tools};
use super::ruling::{Placement, Reason, Ruling};
use super::script::{Script, Unparsed};
use crate::network::{Host, wildcard};
use crate::{Access, Decision, Layer, Policy, Rule};

/// Tools that touch nothing by themselves.
const HARMLESS: [&str; 15] = [
    "Agent",
    "TodoWrite",
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "SendMessage",
    "ListAgents",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskUpdate",
    "TaskOutput",
    "TaskStop",
    "ListMcpResourcesTool",
    "ReadMcpResourceTool",
];

/// A tool call, with its shell text parsed.
pub struct ToolUse<'a> {
    pub tool: &'a str,
    pub input: &'a Value,
    command: Option<(&'a str, Result<Script, Unparsed>)>,
}

impl<'a> ToolUse<'a> {
    /// `parse` is called for the command of a Bash call.
    pub fn new(
        tool: &'a str,
        input: &'a Value,
        parse: impl FnOnce(&str) -> Result<Script, Unparsed>,
    ) -> Self {
        let text = input["command"].as_str().filter(|_| tool == "Bash");
        Self {
            tool,
            input,
            command: text.map(|text| (text, parse(text))),
        }
    }

    /// The command of a Bash call, if it could be parsed.
    pub fn line(&self) -> Option<Line<'_>> {
        let (text, script) = self.command.as_ref()?;
        Some(Line::new(text, script.as_ref().ok()?))
    }
}

/// A call's input lacks what its tool needs.
#[derive(Debug, thiserror::Error)]
#[error("the tool's input needs {0}")]
pub struct BadInput(&'static str);

impl ToolRule {
    /// A restriction on `Edit` binds every tool that edits. An allow is of that tool alone.
    fn is_about(&self, tool: &str) -> bool {
        match (self.tool.as_str(), tool) {
            ("Read", "Glob" | "Grep" | "LS") | ("Edit", "MultiEdit") => true,
            ("Edit", "Write" | "NotebookEdit") => self.decision != Decision::Allow,
            (pattern, _) => wildcard(pattern, tool),
        }
    }
}

impl Tools {
    /// The strictest rule that matches by name, parameter or host.
    fn strictest(&self, tool: &str, input: &Value, url: Option<&(Host, u16)>) -> Option<Ruling> {
        let matches = |rule: &&ToolRule| match &rule.subject {
            Subject::Any => true,
            Subject::Command(_) => false,
            Subject::Domain(hosts) => url.is_some_and(|(host, port)| hosts.matches(host, *port)),
            Subject::Parameter(name, pattern) => input.get(name).is_some_and(|value| {
                let value = value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned);
                match rule.decision {
                    Decision::Allow => wildcard(pattern, &value),
                    _ => wildcard(&pattern.to_lowercase(), &value.to_lowercase()),
                }
            }),
        };
        let rules = self
            .rules
            .iter()
            .filter(|rule| rule.is_about(tool))
            .filter(matches);
        rules
            .max_by_key(|rule| (rule.decision, rule.rule.origin.layer))
            .map(ToolRule::ruling)
    }

    /// Whether a rule denies every call of `tool`.
    pub fn denies_altogether(&self, tool: &str) -> bool {
        let whole = self.strictest(tool, &Value::Null, None);
        whole.is_some_and(|ruling| ruling.decision == Decision::Deny)
    }

    fn is_plan(&self, path: Option<&str>) -> bool {
        path.is_some_and(|path| self.plan_file.as_deref() == Some(Path::new(path)))
    }

    fn otherwise(&self) -> Ruling {
        match self.mode {
            Mode::BypassPermissions => self.by_mode(Decision::Allow, Reason::Mode),
            _ => self.by_mode(Decision::Ask, Reason::Unmatched),
        }
    }
}

impl Policy {
    pub(super) fn apply_rules(
        &self,
        call: &ToolUse,
        situation: &Situation,
    ) -> Result<Ruling, BadInput> {
        let (tools, tool, input) = (&self.tools, call.tool, call.input);
        let tool = if tool == "Task" { "Agent" } else { tool };
        let text = |name: &str| input.get(name).and_then(Value::as_str);
        let whole = tools.strictest(tool, input, None);
        let file = |access, path: Option<&str>| {
            let path = path.ok_or(BadInput("a \"file_path\" string"))?;
            Ok(self.decide_file(access, path, whole.clone(), situation))
        };
        Ok(match tool {
            "Bash" => {
                let command = call.command.as_ref();
                let ruling = match command.ok_or(BadInput("a \"command\" string"))? {
                    (text, Ok(script)) => {
                        bash::decide(self, Line::new(text, script), whole, situation)
                    }
                    (text, Err(why)) => bash::refuse_unparsed(tools, text, why),
                };
                match input.get("dangerouslyDisableSandbox") == Some(&Value::Bool(true)) {
                    true => self.decide_leaving(ruling),
                    false => ruling,
                }
            }
            "Read" => file(Access::Read, text("file_path"))?,
            "Glob" | "Grep" | "LS" => file(Access::Read, text("path").or(Some(".")))?,
            "Edit" | "Write" if tools.is_plan(text("file_path")) => {
                whole.unwrap_or_else(|| Ruling::harmless("the plan is the agent's own"))
            }
            "Config" if input["value"].is_null() => {
                whole.unwrap_or_else(|| Ruling::harmless("reading a setting changes nothing"))
            }
            "Edit" | "MultiEdit" | "Write" | "NotebookEdit" => {
                file(Access::Write, text("file_path").or(text("notebook_path")))?
            }
            "WebFetch" => {
                let url = text("url").and_then(host_and_port);
                self.decide_fetch(
                    input,
                    &url.ok_or(BadInput("a \"url\" string with a valid host"))?,
                )
            }
            "Skill" => whole.unwrap_or_else(|| {
                let is_named = |name: &String| Some(name.as_str()) == text("skill");
                match tools.granting_skills.iter().any(is_named) {
                    true => tools.otherwise(),
                    false => Ruling::harmless("this skill only gives instructions"),
                }
            }),
            _ => self.decide_other(tool, whole),
        })
    }

    /// Leaving the sandbox needs the policy's leave and, in every mode, a person's yes.
    fn decide_leaving(&self, confined: Ruling) -> Ruling {
        if confined.decision == Decision::Deny || confined.leaves_by().is_some() {
            return confined;
        }
        let forbidden = Rule::built_in("sandbox.allowUnsandboxedCommands", "false");
        let (decision, rule) = match &self.tools.may_leave_sandbox {
            Some(leave) => (Decision::Ask, leave),
            None => (Decision::Deny, &forbidden),
        };
        Ruling {
            placement: Some(Placement::Requested(rule.clone())),
            ..Ruling::by_rule(decision, rule)
        }
    }

    fn decide_file(
        &self,
        access: Access,
        path: &str,
        whole: Option<Ruling>,
        situation: &Situation,
    ) -> Ruling {
        let tools = &self.tools;
        let path = match Path::new(path).strip_prefix("~") {
            Ok(rest) => situation.home.join(rest),
            Err(_) => path.into(),
        };
        let target = Target::new(self, access, &path, situation);
        let is_inside = target.is_in_working_directories();
        let block = match access {
            Access::Read => tools.block_outside_reads.as_ref(),
            Access::Write => tools.block_outside_writes.as_ref(),
        };
        let block = block
            .filter(|_| !is_inside)
            .map(|rule| Ruling::by_rule(Decision::Deny, rule));
        let by_path = target
            .allow()
            .map(|rule| Ruling::by_rule(Decision::Allow, rule));
        // Of equals the last is named, so the most telling come last.
        let rulings = [
            target.caution(),
            block,
            whole,
            by_path,
            target.restriction(),
        ];
        let strictest = rulings
            .into_iter()
            .flatten()
            .max_by_key(|ruling| ruling.decision);
        strictest.unwrap_or_else(|| match access {
            Access::Read if is_inside => Ruling::harmless("the working directories are readable"),
            Access::Write if is_inside && tools.mode.accepts_edits() => {
                tools.by_mode(Decision::Allow, Reason::Mode)
            }
            _ => tools.otherwise(),
        })
    }

    /// Whether a rule or a lock keeps `WebFetch` from `url`, whatever the mode.
    pub fn denies_site(&self, url: &str, site: &(Host, u16)) -> bool {
        self.decide_fetch(&serde_json::json!({"url": url}), site)
            .decision
            == Decision::Deny
    }

    /// What the gateway would refuse by a rule or a lock, nobody is asked about.
    fn decide_fetch(&self, input: &Value, url: &(Host, u16)) -> Ruling {
        let verdict = self.network.outcome(&url.0, Some(url.1));
        let is_locked = !self.network.may_allow(&Rule::built_in("", ""));
        let is_written = verdict.rule.origin.layer != Layer::Default;
        if verdict.decision == Decision::Deny && (is_written || is_locked) {
            return Ruling::by_rule(Decision::Deny, verdict.rule);
        }
        let by_rule = self.tools.strictest("WebFetch", input, Some(url));
        by_rule.unwrap_or_else(|| self.tools.otherwise())
    }

    fn decide_other(&self, tool: &str, whole: Option<Ruling>) -> Ruling {
        if let (Some(rest), Some((servers, rule))) =
            (tool.strip_prefix("mcp__"), &self.tools.only_servers)
            && !servers
                .iter()
                .any(|server| rest.starts_with(&format!("{server}__")))
        {
            return Ruling::by_rule(Decision::Deny, rule);
        }
        whole.unwrap_or_else(|| match HARMLESS.contains(&tool) {
            true => Ruling::harmless("this tool touches nothing by itself"),
            false => self.tools.otherwise(),
        })
    }
}

/// The host and port of a URL, as browsers read it.
pub fn host_and_port(url: &str) -> Option<(Host, u16)> {
    let url = url::Url::parse(url.trim()).ok()?;
    let port = url.port_or_known_default().unwrap_or(443);
    (port != 0).then_some((url.host_str()?.parse().ok()?, port))
}
