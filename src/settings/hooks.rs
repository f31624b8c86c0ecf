//! Reads `hooks`, and the keys that restrict HTTP hooks.
//!
//! A faulty hook does not stop the start, since most commands run none. It is kept as one that
//! cannot run, so that each event that calls for it reports it, and `onFailure` still holds.
//! Only a guard that would never be called for at all stops the start.

use std::time::Duration;

use cordon_policy::hooks::{
    Action, Condition, Event, Handler, Hook, Hooks, Judge, Matcher, Post, Test,
};
use cordon_policy::tools::{CommandPattern, Subject, ToolRule, Tools};
use cordon_policy::{Decision, Effect, FileRules, Rule};

use super::document::{Node, Value};
use super::files::{MAX_PATH, file_rule};
use super::finding::{Findings, Kind};
use super::merge::Merged;
use super::paths::{self, Intent};
use super::permission_rule::{self, Parsed, TOOLS, known_tool, meant_tool, path_tool};
use super::permissions::evident_host;
use super::places::Places;
use super::setting::Setting;
use super::unknown::{self, closest};
use super::validate::is_comment;

const LONGEST_TIMEOUT: f64 = 24.0 * 60.0 * 60.0;
/// How much of a command or URL names its hook.
const QUOTED: usize = 200;

const MEMBERS: [&str; 15] = [
    "type",
    "command",
    "args",
    "shell",
    "async",
    "asyncRewake",
    "url",
    "headers",
    "allowedEnvVars",
    "timeout",
    "if",
    "onFailure",
    "statusMessage",
    "prompt",
    "model",
];

/// What is wrong, and where.
type Fault<'a> = (&'a Node, String);

pub fn read(merged: &Merged, places: &Places, findings: &mut Findings) -> Hooks {
    let entries = |key| {
        let last = merged.value(key)?;
        let items = merged.list(key).flat_map(|list| list.node.items());
        let texts = items
            .filter_map(Node::text)
            .map(|text| text.trim().to_owned());
        Some((texts.collect(), last.rule()))
    };
    let mut all = Vec::new();
    for setting in merged.list("hooks") {
        Group {
            setting,
            places,
            findings,
        }
        .read(&mut all);
    }
    Hooks {
        all,
        only_urls: entries("allowedHttpHookUrls"),
        only_variables: entries("httpHookAllowedEnvVars").map(|(names, _)| names),
    }
}

/// One `{matcher, hooks}`.
struct Group<'a> {
    setting: &'a Setting,
    places: &'a Places,
    findings: &'a mut Findings,
}

impl Group<'_> {
    fn read(mut self, all: &mut Vec<Hook>) {
        let group = &self.setting.node;
        let name = self.setting.member.as_deref().unwrap_or_default();
        let Some(event) = Event::named(name) else {
            let meant = closest(name, Event::names()).and_then(Event::named);
            let hint = meant.map(|meant| format!(" (did you mean \"{}\"?)", meant.name));
            let kind = match meant {
                Some(meant) if can_refuse(meant) => Kind::Unenforced,
                Some(_) => Kind::UnknownKey,
                None => Kind::Remark,
            };
            return self.note(
                kind,
                group,
                format!("there is no event \"{name}\"{}", hint.unwrap_or_default()),
            );
        };
        let Some(Node {
            value: Value::List(handlers),
            ..
        }) = group.get("hooks")
        else {
            let shape = r#"an entry is written {"matcher": …, "hooks": [{"type": …}]}"#;
            let is_guard = can_refuse(event) && !group.members().is_empty();
            return self.note(
                if is_guard {
                    Kind::Unenforced
                } else {
                    Kind::Malformed
                },
                group,
                format!("this one never runs: {shape}"),
            );
        };
        let matcher = text(group, "matcher").and_then(|text| {
            let at = group.get("matcher").unwrap_or(group);
            let text = text.unwrap_or_default();
            let meant = meant_tools(text).filter(|_| event.is_about_a_tool());
            if let Some(meant) = &meant {
                let message = format!("the matcher \"{text}\" is applied as \"{meant}\"");
                self.note(Kind::Malformed, at, message);
            }
            Matcher::new(meant.as_deref().unwrap_or(text))
                .map_err(|error| (at, format!("the matcher is no regular expression: {error}")))
        });
        all.extend(
            handlers
                .iter()
                .map(|node| self.hook(event, matcher.clone(), node)),
        );
    }

    fn hook(
        &mut self,
        event: &'static Event,
        matcher: Result<Matcher, Fault>,
        node: &Node,
    ) -> Hook {
        let source = &self.setting.source;
        let mut hook = Hook {
            event,
            matcher: Matcher::Everything,
            condition: None,
            handler: Handler {
                action: Action::Unsupported(String::new()),
                timeout: event.default_timeout(),
                blocks_on_failure: blocks_on_failure(node),
                is_async: false,
                rewakes: false,
                variables: Default::default(),
                project_dir: match source.is_project() {
                    true => source.base.clone(),
                    false => self.places.cwd.clone(),
                },
            },
            rule: self.rule(event, node),
        };
        let filled = matcher.and_then(|matcher| {
            hook.matcher = matcher;
            self.fill(&mut hook, node)
        });
        if let Err((at, why)) = filled {
            self.note(Kind::Malformed, at, format!("this one cannot run: {why}"));
            hook.handler.action = Action::Unsupported(why);
        }
        hook
    }

    fn fill<'n>(&mut self, hook: &mut Hook, node: &'n Node) -> Result<(), Fault<'n>> {
        if let (Some(rule), Some(at)) = (text(node, "if")?, node.get("if")) {
            if !hook.event.is_about_a_tool() {
                return Err((
                    at,
                    format!(
                        "\"if\" is about tool calls, and {} has none",
                        hook.event.name
                    ),
                ));
            }
            let condition = self.condition(rule, &hook.rule);
            hook.condition =
                Some(condition.ok_or((at, "\"if\" must be one permission rule".to_owned()))?);
        }
        let handler = &mut hook.handler;
        if let Some(at) = node.get("timeout") {
            let seconds = at.to_json().as_f64().filter(|&s| s > 0.0);
            let seconds = seconds.ok_or((
                at,
                "\"timeout\" must be a number of seconds above 0".to_owned(),
            ))?;
            handler.timeout = Duration::from_secs_f64(seconds.min(LONGEST_TIMEOUT));
        }
        handler.action = match required(node, "type")? {
            "command" => command(node)?,
            "http" => post(node)?,
            kind @ ("prompt" | "agent") => {
                let has_tools = kind == "agent";
                if node.get("timeout").is_none() {
                    handler.timeout =
                        handler
                            .timeout
                            .min(Duration::from_secs(if has_tools { 60 } else { 30 }));
                }
                Action::Judge(Judge {
                    prompt: required(node, "prompt")?.to_owned(),
                    model: text(node, "model")?.map(str::to_owned),
                    has_tools,
                })
            }
            kind @ "mcp_tool" => {
                let why = format!("Cordon does not run hooks of type \"{kind}\"");
                self.note(Kind::Remark, node, why.clone());
                handler.action = Action::Unsupported(why);
                return Ok(());
            }
            other => return Err((node, format!("there is no type \"{other}\""))),
        };
        handler.rewakes = flag(node, "asyncRewake")?;
        handler.is_async = flag(node, "async")? || handler.rewakes;
        for member in node
            .members()
            .iter()
            .filter(|m| !MEMBERS.contains(&m.name.as_str()))
        {
            if let Some(message) = unknown::scope(&member.name).or(unknown::stray(member)) {
                self.note(Kind::Unenforced, &member.node, message);
            } else if let Some(meant) = closest(&member.name, MEMBERS.into_iter()) {
                let message = format!(
                    "unknown key \"{}\" (did you mean \"{meant}\"?)",
                    member.name
                );
                self.note(Kind::UnknownKey, &member.node, message);
            } else if !is_comment(&member.name) {
                let key = format!("a hook's {}", member.name);
                self.findings.pass_over(&self.setting.source.name, &key);
            }
        }
        Ok(())
    }

    /// Names the hook by its command, or by its URL without the path, which is often a secret.
    fn rule(&self, event: &Event, node: &Node) -> Rule {
        let member = |name| node.get(name).and_then(Node::text);
        let server = member("url").map(|url| {
            let url = url::Url::parse(url).ok();
            let server = url
                .as_ref()
                .map(|url| &url[url::Position::BeforeHost..url::Position::AfterPort]);
            server.unwrap_or_default().to_owned()
        });
        let what = server
            .as_deref()
            .or(member("command"))
            .or(member("type"))
            .unwrap_or_default();
        let what = cordon_audit::redact(what);
        let mut rule = self.setting.rule();
        rule.text = format!("{}: {what:.QUOTED$}", event.name);
        rule.origin.line = Some(node.at.line).filter(|&line| line > 0);
        rule
    }

    fn condition(&self, text: &str, rule: &Rule) -> Option<Condition> {
        let Parsed { tool, spec, slip } = permission_rule::parse(text)?;
        if slip.is_some() || text.len() > MAX_PATH {
            return None;
        }
        let mut tools = vec![tool.to_owned(), format!("{tool}__*")];
        if path_tool(tool) == Some(tool) {
            let governed = TOOLS
                .into_iter()
                .filter(|other| path_tool(other) == Some(tool));
            tools = governed.map(str::to_owned).collect();
        }
        let test = match (tool, spec) {
            (_, None) => Test::Any,
            ("Bash", Some(spec)) => {
                let deny = |pattern| ToolRule {
                    decision: Decision::Deny,
                    tool: tool.to_owned(),
                    subject: Subject::Command(pattern),
                    rule: rule.clone(),
                };
                let mut only = Tools::default();
                only.rules
                    .extend(CommandPattern::evident(spec).into_iter().map(deny));
                Test::Command(Box::new(only))
            }
            ("WebFetch", Some(spec)) => Test::Domain(evident_host(spec).parse().ok()?),
            (_, Some(spec)) if path_tool(tool).is_some() => {
                let mut only = FileRules::default();
                for pattern in
                    paths::permission(spec, Intent::Deny, &self.setting.source, self.places)
                {
                    only.add(file_rule(Effect::DenyRead, pattern, false, self.setting));
                }
                Test::Path(Box::new(only))
            }
            (_, Some(spec)) => {
                let (name, value) = match tool {
                    "Agent" if !spec.contains(':') => ("subagent_type", spec),
                    "Skill" => ("skill", spec),
                    _ => spec.split_once(':')?,
                };
                Test::Parameter(name.to_owned(), value.trim().to_owned())
            }
        };
        Some(Condition { tools, test })
    }

    fn note(&mut self, kind: Kind, at: &Node, message: String) {
        let place = self.setting.source.place(at.at);
        self.findings.add(kind, place, format!("hooks: {message}"));
    }
}

fn can_refuse(event: &Event) -> bool {
    event.can_block || event.name == "PermissionRequest"
}

/// `onFailure: "block"`, however it is spelt.
fn blocks_on_failure(handler: &Node) -> bool {
    let is_near = |text: &str, words: &[&str]| closest(text, words.iter().copied()).is_some();
    let mut members = handler.members().iter();
    members.any(|member| {
        let value = member.node.text().unwrap_or_default();
        is_near(&member.name, &["onFailure"]) && is_near(value, &["block", "blocked", "deny"])
    })
}

/// A matcher for the tools that `bash|Wirte` or `Bash(git *)` is meant for, and cannot match.
fn meant_tools(matcher: &str) -> Option<String> {
    if let Some((tool, spec)) = matcher.split_once('(') {
        let is_rule = spec.ends_with(')') && !spec.contains('|') && spec != ".*)";
        return known_tool(tool).filter(|_| is_rule).map(str::to_owned);
    }
    let is_listed = |c: char| c.is_ascii_alphanumeric() || " _-,|;".contains(c);
    let names = matcher
        .split([',', '|', ' ', ';'])
        .filter(|name| !name.is_empty());
    let mut all: Vec<_> = names.collect();
    let meant = all.iter().filter_map(|name| meant_tool(name));
    let meant: Vec<_> = meant.filter(|tool| !all.contains(tool)).collect();
    let is_mended = !meant.is_empty() || all.len() > matcher.split([',', '|']).count();
    all.extend(meant);
    (is_mended && matcher.chars().all(is_listed)).then(|| all.join("|"))
}

fn command(node: &Node) -> Result<Action, Fault<'_>> {
    let command = required(node, "command")?.to_owned();
    if node.get("args").is_some() {
        return Ok(Action::Command(
            [vec![command], texts(node, "args")?].concat(),
        ));
    }
    match text(node, "shell")?.unwrap_or("sh") {
        shell @ ("sh" | "bash") => Ok(Action::Command(vec![
            shell.to_owned(),
            "-c".to_owned(),
            command,
        ])),
        other => Err((
            node,
            format!("\"shell\" must be \"sh\" or \"bash\", not \"{other}\""),
        )),
    }
}

fn post(node: &Node) -> Result<Action, Fault<'_>> {
    let mut headers = Vec::new();
    if let Some(table) = node.get("headers") {
        let fault = || (table, "\"headers\" must be a table of strings".to_owned());
        table.is_table().then_some(()).ok_or_else(fault)?;
        for member in table.members() {
            let value = member.node.text().ok_or_else(fault)?;
            headers.push((member.name.clone(), value.to_owned()));
        }
    }
    Ok(Action::Http(Post {
        url: required(node, "url")?.trim().to_owned(),
        headers,
        variables: texts(node, "allowedEnvVars")?,
    }))
}

fn text<'n>(table: &'n Node, name: &str) -> Result<Option<&'n str>, Fault<'n>> {
    let read = |node: &'n Node| {
        let text = node.text().filter(|text| !text.contains('\0'));
        text.ok_or_else(|| {
            (
                node,
                format!("\"{name}\" must be a string with no NUL in it"),
            )
        })
    };
    table.get(name).map(read).transpose()
}

fn required<'n>(table: &'n Node, name: &str) -> Result<&'n str, Fault<'n>> {
    let found = text(table, name)?.filter(|text| !text.trim().is_empty());
    found.ok_or_else(|| (table, format!("it needs \"{name}\"")))
}

fn texts<'n>(table: &'n Node, name: &str) -> Result<Vec<String>, Fault<'n>> {
    let Some(node) = table.get(name) else {
        return Ok(Vec::new());
    };
    let items = node
        .items()
        .iter()
        .map(|item| item.text().map(str::to_owned));
    let all = items
        .collect::<Option<_>>()
        .filter(|_| matches!(node.value, Value::List(_)));
    all.ok_or_else(|| (node, format!("\"{name}\" must be a list of strings")))
}

fn flag<'n>(table: &'n Node, name: &str) -> Result<bool, Fault<'n>> {
    table.get(name).map_or(Ok(false), |node| {
        node.flag()
            .ok_or_else(|| (node, format!("\"{name}\" must be true or false")))
    })
}
