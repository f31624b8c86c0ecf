//! `cordon policy why`: one decision, with its rule.

use std::cell::OnceCell;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context as _;
use cordon_policy::network::Host;
use cordon_policy::tools::{Opinions, host_and_port};
use cordon_policy::{Access, Decision, Layer, Rule, View};
use cordon_supervisor::Context;
use cordon_text::{json_line, printable};
use serde::Serialize;

use super::whom::Whom;
use crate::flags::PolicyFlags;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: PolicyFlags,
    #[command(flatten)]
    whom: Whom,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    question: Asked,
}

/// Policy flags may also follow the question.
#[derive(clap::Subcommand)]
enum Asked {
    /// May a confined command read PATH?
    Read {
        path: PathBuf,
        #[command(flatten)]
        flags: PolicyFlags,
    },
    /// May a confined command write PATH?
    Write {
        path: PathBuf,
        #[command(flatten)]
        flags: PolicyFlags,
    },
    /// May a confined command reach HOST?
    Net {
        #[arg(value_name = "HOST[:PORT]")]
        host: String,
        #[command(flatten)]
        flags: PolicyFlags,
    },
    /// Does a confined command inherit the variable NAME?
    Env {
        name: String,
        #[command(flatten)]
        flags: PolicyFlags,
    },
    /// May an agent call the tool NAME, as in: tool Bash '{"command": "git push"}'
    Tool {
        name: String,
        #[arg(value_name = "INPUT_JSON", default_value = "{}")]
        input: String,
        #[command(flatten)]
        flags: PolicyFlags,
    },
}

pub enum Question {
    File(Access, PathBuf),
    Net(String),
    Env(String),
    Tool(String, serde_json::Value),
}

#[derive(Serialize)]
pub struct Reply {
    pub decision: Decision,
    pub rule: String,
    pub source: String,
    layer: Layer,
    /// The real path, or the link to it that a deny names.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    /// Whether a Bash call would run in the sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    sandboxed: Option<bool>,
    /// Why it would, although `excludedCommands` lists a part of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    sandboxed_because: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    /// The rule by which a report-only file would refuse it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_by: Option<String>,
}

pub fn run(args: Args, outer: PolicyFlags) -> anyhow::Result<ExitCode> {
    let (question, inner) = match args.question {
        Asked::Read { path, flags } => (Question::File(Access::Read, path), flags),
        Asked::Write { path, flags } => (Question::File(Access::Write, path), flags),
        Asked::Net { host, flags } => (Question::Net(host), flags),
        Asked::Env { name, flags } => (Question::Env(name), flags),
        Asked::Tool { name, input, flags } => {
            let input = serde_json::from_str(&input).context("the tool's input is not JSON")?;
            (Question::Tool(name, input), flags)
        }
    };
    let context = Context::load(
        &PolicyFlags::join([outer, args.flags, inner]),
        args.whom.places()?,
    )?;
    for notice in &context.notices {
        say!("{notice}");
    }
    let reply = question.answer(&context, &OnceCell::new())?;
    let mut text = String::new();
    if args.json {
        text += &json_line(serde_json::to_string(&reply)?);
    } else {
        writeln!(text, "{}", word(reply.decision))?;
        let leaves = reply.sandboxed.filter(|sandboxed| !sandboxed);
        for (label, value) in [
            ("path", reply.path),
            ("rule", Some(reply.rule)),
            ("source", Some(reply.source)),
            ("runs", leaves.map(|_| "outside the sandbox".to_owned())),
            ("confined", reply.sandboxed_because),
            ("to allow", reply.remedy),
            ("reported", reply.reported_by),
        ] {
            if let Some(value) = value {
                writeln!(text, "  {label:<9} {}", printable(value))?;
            }
        }
    }
    super::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

pub fn word(decision: Decision) -> &'static str {
    match decision {
        Decision::Allow => "allow",
        Decision::Ask => "ask",
        Decision::Deny => "deny",
    }
}

impl Reply {
    fn new(decision: Decision, rule: &Rule) -> Self {
        Self {
            decision,
            rule: rule.to_string(),
            source: rule.origin.to_string(),
            layer: rule.origin.layer,
            path: None,
            sandboxed: None,
            sandboxed_because: None,
            remedy: None,
            reported_by: None,
        }
    }

    fn on_trial(self, rule: Option<&Rule>) -> Self {
        let rule = rule.filter(|_| self.decision != Decision::Deny);
        let reported_by = rule.map(|rule| format!("{rule} ({})", rule.origin));
        Self {
            reported_by,
            ..self
        }
    }

    fn with_remedy(self, remedy: impl FnOnce() -> String) -> Self {
        let remedy = (self.decision != Decision::Allow).then(remedy);
        Self { remedy, ..self }
    }
}

impl Question {
    /// `view` keeps what one answer has worked out for the next.
    pub fn answer(&self, context: &Context, view: &OnceCell<View>) -> anyhow::Result<Reply> {
        let policy = &context.policy;
        Ok(match self {
            Self::File(access, path) => {
                let view = view.get_or_init(|| context.view());
                let (path, verdict) = context.decide_path(view, *access, &absolute(path, context));
                let decision = if verdict.allowed {
                    Decision::Allow
                } else {
                    Decision::Deny
                };
                let reply = Reply {
                    path: Some(path.to_string_lossy().into_owned()),
                    ..Reply::new(decision, verdict.rule).on_trial(view.would_refuse(*access, &path))
                };
                reply.with_remedy(|| match verdict.git_control {
                    true => {
                        "git's own commands may make the changes that Cordon has vetted".to_owned()
                    }
                    false if verdict.by_default && policy.caches.iter().any(|it| path.starts_with(it)) => format!(
                        "where caches are copy-on-write, a command changes a private copy; for your own file, {}",
                        policy.remedy(*access, &path)
                    ),
                    false => policy.remedy(*access, &path),
                })
            }
            Self::Net(target) => {
                let (host, port) = match host_and_port(target) {
                    Some((host, port)) => (host, Some(port)),
                    None => Host::with_port(target).with_context(|| printable(target))?,
                };
                let verdict = policy.network.outcome(&host, port);
                Reply::new(verdict.decision, verdict.rule)
                    .on_trial(policy.network.would_refuse(&host, port))
                    .with_remedy(|| policy.network.remedy(&host, port, verdict))
            }
            Self::Env(name) => {
                let value = std::env::var_os(name).unwrap_or_default();
                let (decision, rule) = policy.env.decide(name.as_ref(), &value);
                Reply::new(decision, rule)
                    .on_trial(policy.would_drop(name.as_ref(), &value))
                    .with_remedy(|| cordon_policy::variable_remedy(name, rule))
            }
            Self::Tool(name, input) => {
                let call = super::tool_use(name, input);
                let situation = context.situation(&context.cwd);
                let ruling = policy.authorize(&call, &situation, &Opinions::default())?;
                let trial = policy.would_refuse(&call, &situation, &Opinions::default());
                Reply {
                    sandboxed: ruling.is_confined(),
                    sandboxed_because: call
                        .line()
                        .and_then(|line| policy.tools.missed_exclusion(&line)),
                    ..Reply::new(ruling.decision, &ruling.rule)
                        .on_trial(trial.as_ref().map(|it| &it.rule))
                }
            }
        })
    }
}

fn absolute(path: &Path, context: &Context) -> PathBuf {
    match path.strip_prefix("~") {
        Ok(rest) => context.home.join(rest),
        Err(_) => context.cwd.join(path),
    }
}
