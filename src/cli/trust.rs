//! `cordon trust`: let this project's settings grant what they ask for.

use std::fmt::Write;
use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::bail;
use cordon_policy::Standing;
use cordon_settings::keys::PRESETS_KEY;
use cordon_settings::trust::{Skill, Trust};
use cordon_settings::{self as settings, Document, Flags, Kind, Setting, Source, Status};
use cordon_supervisor::Context;
use cordon_text::printable;

use super::rule_paths::paths_by_rule;
use super::terminal::print;

#[derive(clap::Args)]
pub struct Args {
    /// Trust without asking
    #[arg(long, short)]
    yes: bool,
    /// Withdraw trust from every settings file of this repository
    #[arg(long)]
    revoke: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let places = crate::places()?;
    let root = printable(&places.workspace.root);
    if args.revoke {
        match Trust::revoke(&places)? {
            true => say!("the settings in {root} are no longer trusted"),
            false => say!("the settings in {root} were not trusted"),
        }
        return Ok(ExitCode::SUCCESS);
    }

    // The files are read once: what is shown is what is approved.
    let mut documents = settings::gather(&Flags::default(), &places)?;
    let mut waiting = Vec::new();
    for document in documents
        .iter_mut()
        .filter(|d| d.source.standing == Standing::Untrusted)
    {
        document.source.standing = Standing::Ordinary;
        waiting.push(document.clone());
    }
    let mut trust = Trust::load(&places)?;
    let mut skills = Skill::all(&places);
    let has_skills = !skills.is_empty();
    skills.retain(|skill| !trust.covers_skill(skill));
    if waiting.is_empty() && skills.is_empty() {
        match documents
            .iter()
            .any(|document| document.source.is_project())
            || has_skills
        {
            true => say!("the settings in {root} are trusted already"),
            false => say!("{root} has no project settings to trust"),
        }
        return Ok(ExitCode::SUCCESS);
    }
    let context = Context::build(documents, places.clone())?.enforceable()?;
    check_permitted(&context)?;
    for Document { source, .. } in &waiting {
        let text = describe(source, trust.knows(source), &context)?;
        print(|out| out.write_all(text.as_bytes()))?;
    }
    for skill in &skills {
        print(|out| {
            writeln!(
                out,
                "{} would allow tools or add hooks once it is used:",
                printable(&skill.path)
            )?;
            let mut lines = skill.header.lines();
            lines.try_for_each(|line| writeln!(out, "  {}", printable(line)))
        })?;
    }
    if !args.yes && !confirm()? {
        say!("nothing was trusted");
        return Ok(ExitCode::FAILURE);
    }
    waiting.iter().for_each(|it| trust.approve(it, &places));
    skills.iter().for_each(|it| trust.approve_skill(it));
    trust.save(&places)?;
    say!("trusted until it asks for more; `cordon trust --revoke` undoes this");
    Ok(ExitCode::SUCCESS)
}

pub fn check_permitted(context: &Context) -> anyhow::Result<()> {
    let mut switches = context.settings.merged.written("cordon.allowTrust");
    match switches.rfind(|switch| !switch.is_true()) {
        Some(switch) => bail!(
            "{}: cordon.allowTrust is false, so no project can be trusted",
            switch.place()
        ),
        None => Ok(()),
    }
}

/// What `source` grants in `context`, in written order.
pub fn grants<'a>(source: &Source, context: &'a Context) -> Vec<&'a Setting> {
    let is_grant = |setting: &&Setting| {
        setting.source.name == source.name && setting.is_grant && setting.status != Status::Ignored
    };
    let mut grants: Vec<_> = context.settings.merged.all().filter(is_grant).collect();
    grants.sort_by_key(|setting| (setting.node.at, setting.key.name != PRESETS_KEY));
    grants
}

/// Values are shown whole, since a long one could hide its point at the end.
pub fn describe(source: &Source, has_changed: bool, context: &Context) -> anyhow::Result<String> {
    let grants = grants(source, context);
    let changed = if has_changed {
        " has changed since it was trusted, and"
    } else {
        ""
    };
    let grants_what = if grants.is_empty() {
        "grants nothing"
    } else {
        "would grant:"
    };
    let mut text = format!("{}{changed} {grants_what}\n", printable(&source.name));
    let paths = paths_by_rule(&context.policy);
    for setting in grants {
        let member = setting.member.as_ref().map(|name| format!(".{name}"));
        let mut line = format!(
            "{}{}: {}",
            setting.key.name,
            member.unwrap_or_default(),
            setting.node
        );
        let rule = setting.rule();
        for path in paths
            .get(&rule)
            .into_iter()
            .flatten()
            .filter(|path| **path != rule.text)
        {
            write!(line, " = {path}")?;
        }
        if let Status::Locked(lock) = &setting.status {
            write!(line, " (stays overridden by {})", lock.origin)?;
        }
        writeln!(
            text,
            "  line {:<4} {}",
            setting.node.at.line,
            printable(line)
        )?;
    }
    let findings = settings::lint(&context.settings, &context.policy, &context.home);
    for risk in findings
        .iter()
        .filter(|f| f.kind == Kind::Risky && f.place.file == source.name)
    {
        writeln!(text, "  risky: {}", printable(&risk.message))?;
    }
    Ok(text)
}

fn confirm() -> anyhow::Result<bool> {
    if !std::io::stdin().is_terminal() {
        bail!("there is no terminal to ask on: review the list, then use `cordon trust --yes`");
    }
    eprint!("Trust these settings? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
