//! `cordon policy show`: every layer and every setting, with what became of it.

use std::collections::HashMap;
use std::fmt::Write;
use std::process::ExitCode;

use cordon_policy::{Backend, Layer, Rule, Standing};
use cordon_protocol::net::PROXY_PORT;
use cordon_sandbox::seatbelt::{Particulars, Profile};
use cordon_sandbox::{Plan, Provisions, Role};
use cordon_settings::{Setting, Source, Status};
use cordon_supervisor::Context;
use cordon_text::{json_line, printable};
use serde::Serialize;
use serde_json::{Value, json};

use super::whom::Whom;
use crate::flags::PolicyFlags;
use crate::rule_paths::paths_by_rule;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: PolicyFlags,
    #[command(flatten)]
    whom: Whom,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    key: String,
    value: Value,
    #[serde(skip)]
    text: String,
    source: String,
    layer: Layer,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    overridden_by: Option<String>,
    /// The absolute patterns that a path stands for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    paths: Vec<String>,
}

pub fn run(args: Args, outer: PolicyFlags) -> anyhow::Result<ExitCode> {
    let context = Context::load(&PolicyFlags::join([outer, args.flags]), args.whom.places()?)?;
    if let Some((Backend::Seatbelt, _)) = context.policy.platform.backend {
        return show_profile(&context, args.json);
    }
    let rows = rows(&context);
    let sources = &context.settings.sources;
    let findings = context.settings.findings.sorted();
    if args.json {
        let source = |s: &Source| {
            let mut source = json!({"layer": s.layer, "source": s.name, "trusted": is_trusted(s)});
            if s.reach.is_scoped || s.reach.is_report_only {
                source["left_out"] = json!(s.reach.left_out);
                source["report_only"] = json!(s.reach.is_report_only);
                source["expires"] = json!(s.reach.expires.map(|end| end.to_string()));
            }
            source
        };
        let all = json!({
            "v": 1,
            "workspace": context.workspace.root.to_string_lossy(),
            "sources": sources.iter().map(|s| source(s)).collect::<Value>(),
            "settings": rows,
            "findings": findings.into_iter().map(super::check::to_json).collect::<Value>(),
        });
        super::print(&json_line(all))?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut text = format!(
        "workspace {}\n\nlayers, lowest first\n",
        printable(&context.workspace.root)
    );
    for source in sources {
        let layer = format!("{:?}", source.layer).to_lowercase();
        let remark = match source.reach.left_out {
            Some(why) => format!("  (left out: {why})"),
            None if source.reach.is_report_only => "  (report only)".to_owned(),
            None if !is_trusted(source) => "  (not trusted)".to_owned(),
            None => String::new(),
        };
        writeln!(text, "  {layer:<8} {}{remark}", printable(&source.name))?;
    }
    for of_key in rows.chunk_by(|a, b| a.key == b.key) {
        writeln!(text, "\n{}", of_key[0].key)?;
        for row in of_key {
            let status = match (&row.overridden_by, row.status) {
                (Some(by), _) => format!("  (overridden by {})", printable(by)),
                (None, "in-force") => String::new(),
                (None, status) => format!("  ({status})"),
            };
            let (value, source) = (printable(&row.text), printable(&row.source));
            writeln!(text, "  {value:<44} {source}{status}")?;
            for path in row.paths.iter().filter(|path| **path != row.text) {
                writeln!(text, "    = {}", printable(path))?;
            }
        }
    }
    super::print(&text)?;
    for finding in findings {
        say!("{finding}");
    }
    Ok(ExitCode::SUCCESS)
}

/// The macOS profile, with stand-ins for what each run makes anew.
fn show_profile(context: &Context, as_json: bool) -> anyhow::Result<ExitCode> {
    let given = Provisions {
        task: context.task(&[]),
        store: context.store(),
        caches: None,
        stand_ins: Vec::new(),
        gateway: Default::default(),
        scratch: Some(context.state_dir.join("tmp/SESSION")),
        in_cgroup: false,
        open_files: None,
    };
    let (plan, _) = Plan::new(&context.policy, Role::Run, Backend::Seatbelt, &given)?;
    let particulars = Particulars {
        tag: "cordon-SESSION".to_owned(),
        proxy_port: PROXY_PORT,
        terminal: None,
    };
    let profile = Profile::new(&plan, &particulars);
    let values = profile
        .parameters
        .iter()
        .map(|value| value.to_string_lossy());
    let json = json!({"v": 1, "profile": profile.text, "parameters": values.collect::<Value>()});
    super::print(&if as_json {
        json_line(json)
    } else {
        profile.to_string()
    })?;
    Ok(ExitCode::SUCCESS)
}

fn is_trusted(source: &Source) -> bool {
    source.standing != Standing::Untrusted
}

fn rows(context: &Context) -> Vec<Row> {
    let mut paths = paths_by_rule(&context.policy);
    let settings = context.settings.merged.all();
    let mut rows: Vec<_> = settings.map(|setting| row(setting, &mut paths)).collect();
    let on_trial = context
        .settings
        .trial
        .iter()
        .flat_map(|merged| merged.all());
    rows.extend(
        on_trial
            .filter(|it| it.source.reach.is_report_only)
            .map(|setting| Row {
                status: "report-only",
                ..row(setting, &mut HashMap::new())
            }),
    );
    // What is left stands in no file: Cordon's own protections.
    let mut own: Vec<_> = paths.into_iter().collect();
    own.sort_by_key(|(rule, _)| rule.to_string());
    rows.extend(own.into_iter().map(|(rule, paths)| Row {
        key: rule.key.clone(),
        value: rule.text.as_str().into(),
        text: rule.text.clone(),
        source: rule.origin.to_string(),
        layer: rule.origin.layer,
        status: "in-force",
        overridden_by: None,
        paths,
    }));
    rows.sort_by(|a, b| a.key.cmp(&b.key));
    rows
}

fn row(setting: &Setting, paths: &mut HashMap<&Rule, Vec<String>>) -> Row {
    let rule = setting.rule();
    let (status, overridden_by) = match &setting.status {
        Status::InForce => ("in-force", None),
        Status::Replaced => ("replaced", None),
        Status::Untrusted => ("untrusted", None),
        Status::Ignored => ("ignored", None),
        Status::Locked(by) => ("overridden", Some(format!("{by} ({})", by.origin))),
    };
    Row {
        value: match &setting.member {
            // A variable's value may be a secret.
            Some(name) if setting.key.name == "env" => name.as_str().into(),
            Some(name) => json!({name: setting.node.to_json()}),
            None => setting.node.to_json(),
        },
        paths: paths.remove(&rule).unwrap_or_default(),
        source: rule.origin.to_string(),
        layer: rule.origin.layer,
        key: rule.key,
        text: rule.text,
        status,
        overridden_by,
    }
}
