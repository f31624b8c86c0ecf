//! `cordon policy check`: every finding, for a review or CI.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use cordon_policy::Layer;
use cordon_settings::{self as settings, Audience, Finding, Severity};
use cordon_supervisor::Context;
use cordon_text::json_line;
use serde_json::{Value, json};

use super::replay::Draft;
use crate::audit::select::Logs;
use crate::flags::PolicyFlags;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: PolicyFlags,
    /// Check these files alone, in place of the layers that hold here
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The layer that the files are meant for
    #[arg(long, value_enum, default_value = "flag", requires = "files")]
    layer: Meant,
    /// Also list the logged actions that this policy decides differently, from your own logs or
    /// from these files and folders
    #[arg(long, value_name = "LOG", num_args = 0..)]
    against_log: Option<Vec<PathBuf>>,
    /// Only this session of the log: its name, the start of its name, or `last`
    #[arg(long, value_name = "NAME", requires = "against_log")]
    session: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Meant {
    User,
    Project,
    Local,
    Flag,
    Managed,
}

pub fn run(args: Args, outer: PolicyFlags) -> anyhow::Result<ExitCode> {
    let layer = match args.layer {
        Meant::User => Layer::User,
        Meant::Project => Layer::Project,
        Meant::Local => Layer::Local,
        Meant::Flag => Layer::Flag,
        Meant::Managed => Layer::Managed,
    };
    let files: Vec<_> = args.files.into_iter().map(|file| (layer, file)).collect();
    let flags = PolicyFlags::join([outer, args.flags]);
    // A draft's rules are checked whomever it is for.
    let audience = match files.is_empty() {
        true => Audience::default(),
        false => Audience::everyone(),
    };
    let (documents, places) = super::under_review(&flags, &files, true, audience)?;
    let replay = args.against_log.map(|paths| {
        let draft = Draft {
            documents: &documents,
            places: &places,
            only_layer: (!files.is_empty()).then_some(layer),
        };
        let session = args.session;
        draft.replay(&Logs {
            paths,
            session,
            ..Logs::default()
        })
    });
    let replay = replay.transpose()?;
    let mut context = Context::build(documents, places)?;
    cordon_supervisor::adapters::check(&mut context.settings);
    let findings = settings::lint(&context.settings, &context.policy, &context.home);
    let findings = findings.sorted();
    let problems = findings
        .iter()
        .filter(|f| f.kind.severity() > Severity::Note)
        .count();

    let mut text = String::new();
    if args.json {
        let findings: Value = findings.into_iter().map(to_json).collect();
        let mut all = json!({"v": 1, "problems": problems, "findings": findings});
        if let Some(replay) = replay {
            all["log"] = serde_json::to_value(replay)?;
        }
        text += &json_line(all);
    } else {
        for finding in findings {
            let severity = format!("{:?}", finding.kind.severity()).to_lowercase();
            writeln!(text, "{severity}: {finding}")?;
        }
        match problems {
            0 => writeln!(text, "no problems")?,
            1 => writeln!(text, "1 problem")?,
            _ => writeln!(text, "{problems} problems")?,
        }
        if let Some(replay) = replay {
            write!(text, "\n{replay}")?;
        }
    }
    super::print(&text)?;
    Ok(ExitCode::from(u8::from(problems > 0)))
}

pub fn to_json(finding: &Finding) -> Value {
    let known = |number: u32| (number > 0).then_some(number);
    json!({
        "severity": finding.kind.severity(),
        "kind": finding.kind,
        "file": finding.place.file,
        "line": known(finding.place.at.line),
        "column": known(finding.place.at.column),
        "message": finding.message,
    })
}
