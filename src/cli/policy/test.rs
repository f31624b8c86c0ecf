//! `cordon policy test`: unit tests for a policy.

use std::cell::OnceCell;
use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, bail};
use cordon_files::read_limited;
use cordon_policy::{Access, Decision, Layer};
use cordon_settings::{Flags, MAX_SIZE};
use cordon_supervisor::Context;
use cordon_text::{json_line, printable};
use serde::Deserialize;
use serde_json::{Value, json};
use toml::Spanned;

use super::whom::Whom;
use super::why::{Question, word};
use crate::flags::PolicyFlags;

const VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: PolicyFlags,
    /// TOML files with a [[case]] table for each expected decision
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    whom: Whom,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    version: Option<u32>,
    /// Whether the project's layers count as trusted. They do unless this says otherwise.
    trusted: Option<bool>,
    /// Files that stand in for all the real layers, relative to the suite's own.
    #[serde(default)]
    layers: std::collections::BTreeMap<Layer, Vec<PathBuf>>,
    /// Whom the managed files' scopes are matched against.
    #[serde(default, rename = "for")]
    whom: Whom,
    #[serde(default)]
    case: Vec<Spanned<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: Option<String>,
    read: Option<PathBuf>,
    write: Option<PathBuf>,
    net: Option<String>,
    env: Option<String>,
    bash: Option<String>,
    tool: Option<String>,
    input: Option<Value>,
    expect: Decision,
    /// Text that the deciding rule must contain.
    rule: Option<String>,
    /// Whether a report-only file must be one that would refuse it.
    reported: Option<bool>,
}

impl Case {
    /// The question, and how it reads.
    fn question(&self) -> anyhow::Result<(Question, String)> {
        let file = |access, verb, path: &Option<PathBuf>| {
            let path = path.clone()?;
            let text = format!("{verb} {}", path.display());
            Some((Question::File(access, path), text))
        };
        let tool = |name: &str, input: Value| {
            let text = format!("tool {name} {input}");
            (Question::Tool(name.to_owned(), input), text)
        };
        let input = || self.input.clone().unwrap_or_else(|| json!({}));
        let questions = [
            file(Access::Read, "read", &self.read),
            file(Access::Write, "write", &self.write),
            self.net
                .as_ref()
                .map(|host| (Question::Net(host.clone()), format!("net {host}"))),
            self.env
                .as_ref()
                .map(|name| (Question::Env(name.clone()), format!("env {name}"))),
            self.bash
                .as_ref()
                .map(|command| tool("Bash", json!({"command": command}))),
            self.tool.as_ref().map(|name| tool(name, input())),
        ];
        let mut questions = questions.into_iter().flatten();
        match (questions.next(), questions.next()) {
            (Some(question), None) if self.input.is_none() || self.tool.is_some() => Ok(question),
            _ => bail!(
                "a case needs exactly one of read, write, net, env, bash, and tool with input"
            ),
        }
    }
}

pub fn run(args: Args, outer: PolicyFlags) -> anyhow::Result<ExitCode> {
    let flags = PolicyFlags::join([outer, args.flags]);
    let (mut text, mut results) = (String::new(), Vec::new());
    for file in &args.files {
        run_suite(file, &flags, &args.whom, &mut text, &mut results)?;
    }
    let failed = results
        .iter()
        .filter(|result| result["passed"] == false)
        .count();
    let passed = results.len() - failed;
    super::print(&match args.json {
        true => json_line(json!({"v": 1, "passed": passed, "failed": failed, "cases": results})),
        false => format!("{text}{passed} passed, {failed} failed\n"),
    })?;
    Ok(ExitCode::from(u8::from(failed > 0)))
}

fn run_suite(
    file: &Path,
    flags: &Flags,
    whom: &Whom,
    failures: &mut String,
    results: &mut Vec<Value>,
) -> anyhow::Result<()> {
    let name = printable(file);
    let read = || {
        anyhow::Ok(String::from_utf8(read_limited(
            File::open(file)?,
            MAX_SIZE,
        )?)?)
    };
    let text = read().with_context(|| format!("cannot read {name}"))?;
    let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let place = |offset| format!("{name}:{}", breaks.partition_point(|&at| at < offset) + 1);
    let suite: Suite = toml::from_str(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        anyhow::anyhow!("{}: {}", place(offset), printable(error.message()))
    })?;
    if suite.version.is_some_and(|version| version != VERSION) {
        bail!("{name}: this Cordon reads version {VERSION} of the format only");
    }
    if suite.case.is_empty() {
        bail!("{name} has no [[case]]");
    }
    if suite.layers.contains_key(&Layer::Default) {
        bail!("{name}: the default layer is built in, and no file can stand in for it");
    }
    let layers = suite.layers.iter().flat_map(|(layer, files)| {
        files
            .iter()
            .map(|relative| (*layer, file.with_file_name("").join(relative)))
    });
    let layers: Vec<_> = layers.collect();
    let audience = whom.clone().or(suite.whom).audience()?;
    let (documents, places) =
        super::under_review(flags, &layers, suite.trusted != Some(false), audience)?;
    let context = Context::build(documents, places)?.enforceable()?;

    let view = OnceCell::new();
    for case in &suite.case {
        let (place, case) = (place(case.span().start), case.get_ref());
        let (question, asked) = case.question().context(place.clone())?;
        let reply = question.answer(&context, &view).context(place.clone())?;
        let name = case.name.clone().unwrap_or(asked);
        let is_by_rule = case
            .rule
            .as_ref()
            .is_none_or(|rule| reply.rule.contains(rule));
        let is_decided = reply.decision == case.expect && is_by_rule;
        let is_reported = reply.reported_by.is_some();
        let passed = is_decided && case.reported.is_none_or(|it| it == is_reported);
        if is_decided && !passed {
            let line = match &reply.reported_by {
                Some(rule) => format!("{name}: expected no report, got one by {rule}"),
                None => format!("{name}: expected a report, got none"),
            };
            writeln!(failures, "FAILED {place}: {}", printable(line))?;
        } else if !passed {
            let by = case
                .rule
                .as_ref()
                .map(|rule| format!(" by {rule}"))
                .unwrap_or_default();
            let (expected, found) = (word(case.expect), word(reply.decision));
            let line = format!(
                "{name}: expected {expected}{by}, got {found} by {} ({})",
                reply.rule, reply.source
            );
            writeln!(failures, "FAILED {place}: {}", printable(line))?;
        }
        results.push(json!({"name": name, "place": place, "passed": passed, "expected": case.expect, "found": reply}));
    }
    Ok(())
}
