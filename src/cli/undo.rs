//! `cordon undo`: takes a session's changes back.

use std::process::ExitCode;

use anyhow::bail;
use cordon_audit::{Event, Kind, Log};
use cordon_policy::{Decision, Rule};
use cordon_workspace::history::{History, whole};
use cordon_workspace::undo::{self, Applied, Plan};
use cordon_workspace::{Running, Session, Start};

use super::changes::describe;
use super::terminal;
use super::undo_lines::{look_alike, print};
use super::workspace::{self, Here};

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
    if past.outcome.notes.has_held {
        say!("what it did to held files is taken back too");
    }
    let mut plan = Plan::new(&past);
    print(&here, &plan, args.json)?;
    let status = |is_whole: bool| ExitCode::from(u8::from(!is_whole));
    if !plan.has_steps() {
        say!("there is nothing that can be undone");
    }
    // Even with nothing left to do, an interrupted undo has to be completed.
    if !plan.has_steps() && past.interrupted.is_none() || args.dry_run {
        return Ok(status(plan.is_whole()));
    }
    if !args.yes {
        if !terminal::can_ask() {
            bail!("nothing was changed: there is no terminal to ask at, so add --yes");
        }
        loop {
            terminal::confirm("undo these changes?")?;
            // The user may have gone on working while the question stood.
            let shown = std::mem::replace(&mut plan, Plan::new(&past));
            if look_alike(&shown, &plan) {
                break;
            }
            say!("files have changed meanwhile, so the plan is now this");
            print(&here, &plan, args.json)?;
        }
    }

    undo::make_room(&plan);
    let log = cordon_supervisor::open_own_log(&here.state_dir)?;
    let name = past.interrupted.as_deref().unwrap_or(log.session());
    let (applied, is_whole) = (take_back(&here, &plan, &log, name), plan.is_whole());
    // The undo's own record takes as much memory again.
    drop(plan);
    drop(past);
    let taken_back = applied.and_then(|applied| finish(applied, &log));
    log.finish()?;
    taken_back?;
    let rest = if is_whole {
        ""
    } else {
        ", but for what is marked above"
    };
    say!("undone{rest}. `cordon undo` again brings the changes back");
    Ok(status(is_whole))
}

/// Carries `plan` out, as a session of this name.
pub(super) fn take_back(
    here: &Here,
    plan: &Plan<'_>,
    log: &Log,
    name: &str,
) -> anyhow::Result<Applied> {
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
    Ok(undo::apply(plan, session)?)
}

/// Scrubs and files an undo, and tells how it went.
pub(super) fn finish(mut applied: Applied, log: &Log) -> anyhow::Result<()> {
    let failures = std::mem::take(&mut applied.failures);
    let ending = applied.finish()?;
    for failure in &failures {
        say!("{failure}");
    }
    workspace::report(log, &ending);
    if !failures.is_empty() {
        bail!(
            "the undo is incomplete; `cordon changes` shows what it did, and `cordon undo` goes on with it"
        );
    }
    Ok(())
}
