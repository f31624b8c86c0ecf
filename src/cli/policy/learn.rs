//! `cordon policy learn`: print the settings that would allow what a session was refused.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Context as _;
use cordon_audit::{Filter, Kind, Record, Session};
use cordon_files::resolve;
use cordon_policy::Decision;
use cordon_settings as settings;
use cordon_settings::learn::{Learner, Seen, Target};
use cordon_supervisor::noise::Noise;
use cordon_supervisor::{Context, variables};
use cordon_text::{json_line, printable};
use serde_json::json;

use super::replay::start_directory;
use crate::audit::select::{Logs, Scan};
use crate::flags::PolicyFlags;
use crate::project_file::Amendment;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "With no LOG and no --session, it reads this workspace's last session.")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// Count routine probes too, such as lock files and shell histories
    #[arg(long)]
    routine: bool,
    /// Add the proposal to the workspace's .cordon.toml, and trust it
    #[arg(long)]
    write: bool,
    /// With --write, do not ask on a terminal
    #[arg(long, short, requires = "write")]
    yes: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: PolicyFlags,
}

pub fn run(args: Args, outer: PolicyFlags) -> anyhow::Result<ExitCode> {
    let places = crate::places()?;
    let documents = settings::gather(&PolicyFlags::join([outer, args.flags]), &places)?;
    let context = Context::build(documents.clone(), places.clone())?.enforceable()?;
    let sessions = sessions(&args.logs, &context)?;

    let noise = Noise::new(&context, &[]);
    let mut refusals: BTreeMap<Target, Seen> = BTreeMap::new();
    let mut routine: BTreeMap<Target, Seen> = BTreeMap::new();
    let mut has_harmless = false;
    let mut scan = Scan::new(Filter::default());
    for session in &sessions {
        scan.session(session, |record, _| {
            if record.decision != Decision::Deny && variables::dropped(&record).is_none() {
                return Ok(());
            }
            if !args.routine && noise.is_harmless(&record) {
                has_harmless = true;
            } else if let Some(target) = target_of(&record) {
                let kind = match !args.routine && noise.is_routine(&record) {
                    true => &mut routine,
                    false => &mut refusals,
                };
                let seen = kind.entry(target).or_default();
                seen.count = seen.count.saturating_add(record.count);
                seen.processes.extend(record.process);
            }
            Ok(())
        })?;
    }
    scan.finish()?;
    // With no other lead, one of these is what stopped the command.
    if refusals.keys().all(|it| matches!(it, Target::Variable(_))) {
        refusals.append(&mut routine);
    }

    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let search_path = std::env::split_paths(&search_path).filter(|dir| dir.is_absolute());
    let learner = Learner {
        policy: &context.policy,
        settings: &context.settings,
        documents: &documents,
        places: &places,
        search_path: search_path.map(|dir| resolve(&dir)).collect(),
    };
    let proposal = learner.propose(refusals)?;

    let names: Vec<_> = sessions.iter().map(|session| &session.name).collect();
    if args.json {
        let (settings, withheld) = (proposal.settings(), proposal.withheld());
        let mut all =
            json!({"v": 1, "sessions": names, "settings": settings, "withheld": withheld});
        if args.write && !proposal.is_empty() {
            let amendment = Amendment::prepare(&proposal.additions(), &places)?;
            all["trusted"] = amendment.apply(false, &places)?.into();
        }
        super::print(&json_line(all))?;
        return Ok(ExitCode::SUCCESS);
    }
    let from = match names[..] {
        [name] => format!("session {}", printable(name)),
        _ => format!("{} sessions", names.len()),
    };
    let advice = match proposal.is_empty() {
        true => "There is nothing to propose.",
        false if args.write => "The command chose what it asked for: review each line.",
        false => "The command chose what it asked for: review each line, then use --write.",
    };
    let mut text = format!("# Learnt from {from}.\n# {advice}\n{proposal}");
    if has_harmless || !routine.is_empty() {
        writeln!(
            text,
            "\n# Routine probes were refused too: --routine counts them."
        )?;
    }
    super::print(&text)?;
    if args.write && !proposal.is_empty() {
        let amendment = Amendment::prepare(&proposal.additions(), &places)?;
        let asks = !args.yes && terminal::can_ask();
        if asks {
            super::print(&format!("\n{}", amendment.describe()?))?;
            terminal::confirm("Write .cordon.toml, and trust it?")?;
        }
        amendment.apply(asks, &places)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn sessions(logs: &Logs, context: &Context) -> anyhow::Result<Vec<Session>> {
    let sessions = logs.sessions()?;
    if !logs.paths.is_empty() || !logs.session.is_empty() {
        return Ok(sessions);
    }
    let root = &context.workspace.root;
    let ran_here =
        |session: &Session| start_directory(session).is_some_and(|dir| dir.starts_with(root));
    let last = sessions.into_iter().rfind(ran_here);
    let last = last.with_context(|| format!("no session has run in {} yet", printable(root)))?;
    Ok(vec![last])
}

fn target_of(record: &Record) -> Option<Target> {
    // A log may come from anywhere, and the rules judge only absolute paths without dots.
    let path = || {
        let path = record.exact_path().filter(|path| path.is_absolute())?;
        Some(resolve(&path))
    };
    match (record.kind, &record.domain) {
        (Kind::FsRead, _) => path().map(Target::Read),
        // No link may stand at the top of a writable tree.
        (Kind::FsWrite, _) if record.operation.as_deref() == Some("symlink") => {
            Some(Target::Write(path()?.parent()?.to_owned()))
        }
        (Kind::FsWrite, _) => path().map(Target::Write),
        (Kind::Network, Some(host)) => Some(Target::Host(host.clone(), record.port)),
        (Kind::Network, None) => path().map(Target::Socket),
        _ => variables::dropped(record).map(|name| Target::Variable(name.to_owned())),
    }
}
