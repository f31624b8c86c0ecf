//! `cordon policy check`: every finding, for a review or CI.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use crate::cli::flags::PolicyFlags;
use crate::policy::Layer;
use crate::settings::{self, Finding, Severity};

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
    let context = super::under_review(&PolicyFlags::join([outer, args.flags]), &files, true)?;
    let findings = settings::lint(&context.settings, &context.policy, &context.home);
    let findings = findings.sorted();
    let problems = findings
        .iter()
        .filter(|f| f.kind.severity() > Severity::Note)
        .count();

    let mut text = String::new();
    if args.json {
        let findings: Value = findings.into_iter().map(to_json).collect();
        writeln!(
            text,
            "{}",
            json!({"v": 1, "problems": problems, "findings": findings})
        )?;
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
