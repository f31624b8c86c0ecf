//! `cordon undo`: takes a session's changes back.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use cordon_audit::{Event, Kind, Log};
use cordon_policy::{Decision, Rule};
use cordon_text::json_line;
use cordon_workspace::history::{History, whole};
use cordon_workspace::undo::{self, Obstacle, Plan};
use cordon_workspace::{Loss, Running, Session, Start};
use serde_json::json;

use super::changes::{describe, rows};
use super::terminal;
use super::workspace::{self, Here, relative};

/// How many ignored paths that cannot be restored are named before the rest are counted.
const NAMED: usize = 20;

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
    let _alone = history.lock(|| say!("waiting for another undo in this workspace to end"))?;
    let running = here.announce_running();
    let past = history.to_undo(args.session.as_deref())?;
    let is_newer = |other: &&Running| {
        let header = &other.header;
        !other.paths.is_empty()
            && past.as_ref().is_none_or(|past| {
                past.outcome.header.session == whole(&header.session)
                    || past.outcome.ended <= header.started
            })
    };
    if let Some(other) = running
        .iter()
        .find(is_newer)
        .filter(|_| args.session.is_none())
    {
        bail!(
            "nothing was changed: the last session to change something, {}, has not ended. Wait \
             for it, or name one from `cordon changes --sessions`",
            other.header.session
        );
    }
    let Some(past) = past else {
        say!("no session has changed anything in this workspace that could be undone");
        return Ok(ExitCode::SUCCESS);
    };
    say!("session {}", describe(&past.outcome));
    if past.interrupted.is_some() {
        say!("an undo of it was interrupted, and this is what is left to do");
    }
    let mut plan = Plan::new(&past);
    print(&here, &plan, args.json)?;
    let status = |plan: &Plan<'_>| ExitCode::from(u8::from(!plan.is_whole()));
    if plan.steps.is_empty() {
        say!("there is nothing that can be undone");
    }
    // Even with nothing left to do, an interrupted undo has to be completed.
    if plan.steps.is_empty() && past.interrupted.is_none() || args.dry_run {
        return Ok(status(&plan));
    }
    if !args.yes {
        if !terminal::can_ask() {
            bail!("nothing was changed: there is no terminal to ask at, so add --yes");
        }
        loop {
            terminal::confirm("undo these changes?")?;
            // The user may have gone on working while the question stood.
            let shown = std::mem::replace(&mut plan, Plan::new(&past));
            if lines(&here, &shown) == lines(&here, &plan) {
                break;
            }
            say!("files have changed meanwhile, so the plan is now this");
            print(&here, &plan, args.json)?;
        }
    }

    undo::make_room(&plan);
    let log = cordon_supervisor::open_own_log(&here.state_dir)?;
    let name = past.interrupted.as_deref().unwrap_or(log.session());
    let taken_back = take_back(&here, &plan, &log, name);
    log.finish()?;
    taken_back?;
    let rest = if plan.is_whole() {
        ""
    } else {
        ", but for what is marked above"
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
        bail!(
            "the undo is incomplete; `cordon changes` shows what it did, and `cordon undo` goes on with it"
        );
    }
    Ok(())
}

#[derive(PartialEq)]
struct Line<'a> {
    action: &'static str,
    path: &'a Path,
    label: String,
    flag: Option<&'static str>,
    reason: Option<String>,
    /// It tells of ignored content that the session destroyed.
    is_ignored_loss: bool,
}

/// A git directory, an ignored one and a working tree that stays each get one line for all that they hold.
fn lines<'a>(here: &Here, plan: &Plan<'a>) -> Vec<Line<'a>> {
    let outcome = &plan.past.outcome;
    let line = |action, path| Line {
        action,
        path,
        label: here.show(path),
        flag: None,
        reason: None,
        is_ignored_loss: false,
    };
    let mut steps = BTreeMap::new();
    for row in rows(outcome, plan.steps.iter().copied()) {
        let is_added = row.verb() == "added";
        let step = Line {
            label: row.label(here),
            flag: row.notable.filter(|_| !is_added),
            ..line(if is_added { "remove" } else { "restore" }, row.path)
        };
        steps.insert(row.path.as_os_str(), step);
    }
    for change in plan.steps.iter().filter(|change| change.ignored) {
        let top = outcome.ignored_top(&change.path);
        let is_added = outcome
            .change_at(top)
            .is_some_and(|top| top.before.is_none());
        let action = if is_added { "remove" } else { "restore" };
        steps
            .entry(top.as_os_str())
            .or_insert_with(|| line(action, top));
    }
    let mut told = HashSet::new();
    for (&path, warnings) in &plan.warnings {
        let shown = outcome
            .git_dir_of(path)
            .unwrap_or_else(|| outcome.ignored_top(path));
        let step = steps
            .entry(shown.as_os_str())
            .or_insert_with(|| line("keep", shown));
        for warning in warnings.iter().map(ToString::to_string) {
            if told.insert((step.path, warning.clone())) {
                let earlier = step.reason.take().map(|earlier| earlier + "; ");
                step.reason = Some(earlier.unwrap_or_default() + &warning);
            }
        }
    }
    let mut lines: Vec<_> = steps.into_values().collect();
    let blocked = plan.blocked.iter().map(|&(change, obstacle)| {
        let path = change.path.as_path();
        let git_dir = outcome.git_dir_of(path);
        if (obstacle == Obstacle::WorkingTree
            || obstacle == Obstacle::NotEmpty && git_dir.is_none())
            && let Some(tree) = path.ancestors().find(|dir| plan.kept_trees.contains(dir))
        {
            return (tree, Obstacle::WorkingTree, false);
        }
        match (git_dir, obstacle) {
            _ if change.ignored => (outcome.ignored_top(path), obstacle, false),
            (Some(git_dir), Obstacle::Unsaved(_)) if git_dir != path => (path, obstacle, false),
            (Some(git_dir), _) => (git_dir, Obstacle::Repository, false),
            (None, _) => (path, obstacle, false),
        }
    });
    let mut losses: Vec<_> = outcome
        .ignored_losses()
        .filter(|loss| !loss.is_saved)
        .collect();
    losses.sort_by_key(|loss| loss.removal.is_none());
    let losses = losses
        .iter()
        .map(|loss| (loss.path, Obstacle::Unsaved(Loss::Ignored), true));
    let mut folded = HashSet::new();
    for (path, obstacle, is_ignored_loss) in blocked.chain(losses) {
        if folded.insert(path) {
            let reason = Some(obstacle.to_string());
            lines.push(Line {
                reason,
                is_ignored_loss,
                ..line("keep", path)
            });
        }
    }
    lines
}

pub(super) fn print(here: &Here, plan: &Plan<'_>, json: bool) -> anyhow::Result<()> {
    let mut losses = 0;
    terminal::print(|out| {
        for Line {
            action,
            path,
            label,
            flag,
            reason,
            is_ignored_loss,
        } in lines(here, plan)
        {
            if json {
                let shown = here.show(path);
                let path = relative(&here.workspace.root, path)
                    .to_str()
                    .unwrap_or(&shown);
                let object =
                    json!({"v": 1, "action": action, "path": path, "flag": flag, "reason": reason});
                write!(out, "{}", json_line(object))?;
                continue;
            }
            losses += usize::from(is_ignored_loss);
            if losses <= NAMED {
                let notes = flag
                    .map(|why| format!("review: {why}"))
                    .into_iter()
                    .chain(reason);
                let notes: String = notes.map(|note| format!("  [{note}]")).collect();
                writeln!(out, "{action:<9}{label}{notes}")?;
            }
        }
        if losses > NAMED {
            let more = losses - NAMED;
            writeln!(
                out,
                "and {more} more ignored paths, which --dry-run --json lists"
            )?;
        }
        Ok(())
    })
}
