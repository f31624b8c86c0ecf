//! Decides one tool call.

use std::path::Path;

use serde_json::Value;

use super::paths::Target;
use super::{Mode, Subject, ToolRule, Tools, bash};
use crate::network::{Host, wildcard};
use crate::{Access, Decision, Layer, Policy, Rule};

/// Tools that touch nothing by themselves.
const HARMLESS: [&str; 8] = [
    "Agent",
    "TodoWrite",
    "AskUserQuestion",
    "ExitPlanMode",
    "TaskOutput",
    "TaskStop",
    "ListMcpResourcesTool",
    "ReadMcpResourceTool",
];

/// Where a call is made.
pub struct Situation<'a> {
    pub cwd: &'a Path,
    pub home: &'a Path,
    /// Gives the real path of an absolute one, which need not exist.
    pub resolve: &'a dyn Fn(&Path) -> std::path::PathBuf,
}

#[derive(Debug, Clone)]
pub struct Answer {
    pub decision: Decision,
    pub rule: Rule,
    /// For a Bash call, whether it would run in the sandbox.
    pub is_confined: Option<bool>,
}

impl Answer {
    pub fn new(decision: Decision, rule: &Rule) -> Self {
        Self {
            decision,
            rule: rule.clone(),
            is_confined: None,
        }
    }

    /// Whether it asks only because no rule decides, so that a hook may.
    pub fn is_open(&self) -> bool {
        self.decision == Decision::Ask
            && ["permissions.defaultMode", "default"].contains(&self.rule.key.as_str())
            && self.is_confined != Some(false)
    }

    pub(super) fn built_in(decision: Decision, why: &str) -> Self {
        Self::new(decision, &Rule::built_in("default", why))
    }
}

/// A call's input lacks what its tool needs.
#[derive(Debug, thiserror::Error)]
#[error("the tool's input needs {0}")]
pub struct BadInput(&'static str);

impl ToolRule {
    pub(super) fn answer(&self) -> Answer {
        Answer::new(self.decision, &self.rule)
    }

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
    pub(super) fn by_mode(&self, decision: Decision) -> Answer {
        match &self.mode_rule {
            Some(rule) => Answer::new(decision, rule),
            None => Answer::built_in(decision, "no rule allows it"),
        }
    }

    /// The strictest rule that matches by name, parameter or host.
    fn strictest(&self, tool: &str, input: &Value, url: Option<&(Host, u16)>) -> Option<Answer> {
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
            .map(ToolRule::answer)
    }

    /// Whether a rule denies every call of `tool`.
    pub fn denies_altogether(&self, tool: &str) -> bool {
        let whole = self.strictest(tool, &Value::Null, None);
        whole.is_some_and(|answer| answer.decision == Decision::Deny)
    }

    fn otherwise(&self) -> Answer {
        self.by_mode(match self.mode {
            Mode::BypassPermissions => Decision::Allow,
            _ => Decision::Ask,
        })
    }
}

impl Policy {
    pub fn decide_tool(
        &self,
        tool: &str,
        input: &Value,
        situation: &Situation,
    ) -> Result<Answer, BadInput> {
        let tools = &self.tools;
        let tool = if tool == "Task" { "Agent" } else { tool };
        let text = |name: &str| input.get(name).and_then(Value::as_str);
        let whole = tools.strictest(tool, input, None);
        let file = |access, path: Option<&str>| {
            let path = path.ok_or(BadInput("a \"file_path\" string"))?;
            Ok(self.decide_file(access, path, whole.clone(), situation))
        };
        let mut answer = match tool {
            "Bash" => {
                let line = text("command").ok_or(BadInput("a \"command\" string"))?;
                let answer = bash::decide(self, line, whole, situation);
                match input.get("dangerouslyDisableSandbox") == Some(&Value::Bool(true)) {
                    true => self.decide_leaving(answer),
                    false => answer,
                }
            }
            "Read" => file(Access::Read, text("file_path"))?,
            "Glob" | "Grep" | "LS" => file(Access::Read, text("path").or(Some(".")))?,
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
            _ => self.decide_other(tool, whole),
        };
        if tools.mode == Mode::DontAsk && answer.decision == Decision::Ask {
            answer.decision = Decision::Deny;
            if answer.rule.origin.layer == Layer::Default {
                answer.rule = tools.by_mode(Decision::Deny).rule;
            }
        }
        Ok(answer)
    }

    /// Leaving the sandbox needs the policy's leave and, in every mode, a person's yes.
    fn decide_leaving(&self, confined: Answer) -> Answer {
        if confined.decision == Decision::Deny || confined.is_confined == Some(false) {
            return confined;
        }
        let forbidden = Rule::built_in("sandbox.allowUnsandboxedCommands", "false");
        Answer {
            is_confined: Some(false),
            ..match &self.tools.may_leave_sandbox {
                Some(leave) => Answer::new(Decision::Ask, leave),
                None => Answer::new(Decision::Deny, &forbidden),
            }
        }
    }

    fn decide_file(
        &self,
        access: Access,
        path: &str,
        whole: Option<Answer>,
        situation: &Situation,
    ) -> Answer {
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
            .map(|rule| Answer::new(Decision::Deny, rule));
        let by_path = target
            .allow()
            .map(|rule| Answer::new(Decision::Allow, rule));
        // Of equals the last is named, so the most telling come last.
        let answers = [
            target.caution(),
            block,
            whole,
            by_path,
            target.restriction(),
        ];
        let strictest = answers
            .into_iter()
            .flatten()
            .max_by_key(|answer| answer.decision);
        strictest.unwrap_or_else(|| match access {
            Access::Read if is_inside => {
                Answer::built_in(Decision::Allow, "the working directories are readable")
            }
            Access::Write if is_inside && tools.mode == Mode::AcceptEdits => {
                tools.by_mode(Decision::Allow)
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
    fn decide_fetch(&self, input: &Value, url: &(Host, u16)) -> Answer {
        let verdict = self.network.outcome(&url.0, Some(url.1));
        let is_locked = !self.network.may_allow(&Rule::built_in("", ""));
        let is_written = verdict.rule.origin.layer != Layer::Default;
        if verdict.decision == Decision::Deny && (is_written || is_locked) {
            return Answer::new(Decision::Deny, verdict.rule);
        }
        let by_rule = self.tools.strictest("WebFetch", input, Some(url));
        by_rule.unwrap_or_else(|| self.tools.otherwise())
    }

    fn decide_other(&self, tool: &str, whole: Option<Answer>) -> Answer {
        if let (Some(rest), Some((servers, rule))) =
            (tool.strip_prefix("mcp__"), &self.tools.only_servers)
            && !servers
                .iter()
                .any(|server| rest.starts_with(&format!("{server}__")))
        {
            return Answer::new(Decision::Deny, rule);
        }
        whole.unwrap_or_else(|| match HARMLESS.contains(&tool) {
            true => Answer::built_in(Decision::Allow, "this tool touches nothing by itself"),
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
