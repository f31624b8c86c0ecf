//! `cordon undo`: takes a session's changes back.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::bail;
use cordon_audit::{Event, Kind, Log};
use cordon_policy::{Decision, Rule};
use cordon_text::json_line;
use cordon_workspace::history::History;
use cordon_workspace::undo::{self, Obstacle, Plan};
use cordon_workspace::{Session, Start};
use serde_json::json;

use super::changes::{describe, rows};
use super::terminal;
use super::workspace::{self, Here, relative};

#[derive(clap::Args)]
pub struct Args {
    /// A session's name, or its start or end. By default, the last that changed something here
    session: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// Exits 1 if something was left as it is.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let here = Here::find()?;
    let history = History::new(&here.store);
    let _alone = history.lock()?;
    let Some(past) = history.find(args.session.as_deref())? else {
        say!("no session has changed anything in this workspace, so there is nothing to undo");
        return Ok(ExitCode::SUCCESS);
    };
    say!("session {}", describe(&past.outcome));
    let mut plan = Plan::new(&past);
    print(&here, &plan, args.json)?;
    let status = |plan: &Plan<'_>| ExitCode::from(u8::from(!plan.blocked.is_empty()));
    if plan.steps.is_empty() {
        say!("there is nothing that can be undone");
    }
    if plan.steps.is_empty() || args.dry_run {
        return Ok(status(&plan));
    }
    if !args.yes {
        if !terminal::can_ask() {
            bail!("nothing was changed: there is no terminal to ask at, so add --yes");
        }
        terminal::confirm("undo these changes?")?;
        // The user may have gone on working while the question stood.
        plan = Plan::new(&past);
    }

    let log = cordon_supervisor::open_own_log(&here.state_dir)?;
    let taken_back = take_back(&here, &plan, &log, log.session());
    log.finish()?;
    taken_back?;
    let rest = if plan.blocked.is_empty() {
        ""
    } else {
        ", but for what is marked \"keep\""
    };
    say!("undone{rest}. `cordon undo` again brings the changes back");
    Ok(status(&plan))
}

/// Carries `plan` out, as a session of this name.
pub(super) fn take_back(here: &Here, plan: &Plan<'_>, log: &Log, name: &str) -> anyhow::Result<()> {
    let header = &plan.past.outcome.header;
    let command = format!("cordon undo {}", header.session);
    log.record(Event {
        command: Some(command.clone()),
        path: Some(header.root.clone()),
        ..Event::new(
            Kind::Command,
            Decision::Allow,
            Rule::built_in("default", "the user may undo a session"),
        )
    });
    let session = Session::begin(Start {
        workspace: &here.workspace,
        state_dir: &here.state_dir,
        home: &header.home,
        name,
        command,
        trees: header.trees.clone(),
        grants: header.grants.clone(),
        guarded: header.guarded.clone(),
        nested: header.nested.clone(),
    })?;
    let undone = undo::apply(plan, session)?;
    for failure in &undone.failures {
        say!("{failure}");
    }
    workspace::report(log, &undone.ending);
    if !undone.failures.is_empty() {
        bail!("the undo is incomplete; `cordon changes` shows what it did");
    }
    Ok(())
}

pub(super) fn print(here: &Here, plan: &Plan<'_>, json: bool) -> anyhow::Result<()> {
    let outcome = &plan.past.outcome;
    let mut lines = Vec::new();
    for row in rows(outcome, plan.steps.iter().copied()) {
        let action = if row.verb() == "added" {
            "remove"
        } else {
            "restore"
        };
        lines.push((
            action,
            row.path,
            row.label(here),
            row.notable.filter(|_| action == "restore"),
            None,
        ));
    }
    let mut folded = HashSet::new();
    for &(change, obstacle) in &plan.blocked {
        let (path, obstacle) = match (outcome.git_dir_of(&change.path), obstacle) {
            (Some(git_dir), Obstacle::Unsaved(_)) if git_dir != change.path => {
                (change.path.as_path(), obstacle)
            }
            (Some(git_dir), _) => (git_dir, Obstacle::Repository),
            (None, _) => (change.path.as_path(), obstacle),
        };
        if folded.insert(path) {
            lines.push((
                "keep",
                path,
                here.show(path),
                None,
                Some(obstacle.to_string()),
            ));
        }
    }
    terminal::print(|out| {
        lines.into_iter().try_for_each(|(action, path, label, flag, reason)| {
            if json {
                let shown = here.show(path);
                let path = relative(&here.workspace.root, path).to_str().unwrap_or(&shown);
                return write!(out, "{}", json_line(json!({"v": 1, "action": action, "path": path, "flag": flag, "reason": reason})));
            }
            let note = reason.or(flag.map(|why| format!("review: {why}")));
            writeln!(out, "{action:<9}{label}{}", note.map(|note| format!("  [{note}]")).unwrap_or_default())
        })
    })
}
