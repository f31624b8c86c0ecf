//! `cordon quarantine`: what the scrub took from this workspace or holds for it, and putting it back.

mod review;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_text::{json_line, printable};
use cordon_workspace::held;
use cordon_workspace::quarantine::{Item, Quarantine};
use serde_json::json;

use super::terminal;
use super::workspace::{Here, timestamp};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List what was taken or is held, oldest first
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show items and put them in place, so that git or an editor may run what they name
    Restore {
        /// An item's id or old path, or the name of a session for all of its items
        #[arg(required = true, value_name = "ITEM")]
        items: Vec<OsString>,
        /// Do not ask first, even at a terminal
        #[arg(long, short)]
        yes: bool,
    },
    /// Delete items, so that later commands no longer see those that are held
    Drop {
        /// An item's id or old path, or the name of a session for all of its items
        #[arg(required = true, value_name = "ITEM")]
        items: Vec<OsString>,
        /// Do not ask first, even at a terminal
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let here = Here::find()?;
    let quarantine = Quarantine::new(&here.store);
    let mut items = quarantine.list()?;
    // A command in a folder further out, or in another worktree, may have left these.
    items.extend(held::in_effect(&here.state_dir, &here.workspace.writable()));
    items.sort_by(|a, b| (a.time, &a.path, &a.id).cmp(&(b.time, &b.path, &b.id)));
    items.dedup();
    let named = |names: &[OsString]| {
        let mut chosen: Vec<&Item> = Vec::new();
        for name in names {
            chosen.extend(choose(&here, &items, name)?);
        }
        chosen.sort_by_key(|item| (&item.path, &item.id));
        chosen.dedup();
        anyhow::Ok(chosen)
    };
    match args.action {
        Action::List { json } => list(&here, &quarantine, &items, json)?,
        Action::Restore { items, yes } => restore(&here, &quarantine, &named(&items)?, yes)?,
        Action::Drop { items, yes } => delete(&here, &named(&items)?, yes)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(here: &Here, quarantine: &Quarantine, items: &[Item], json: bool) -> anyhow::Result<()> {
    if items.is_empty() && !json {
        say!("nothing from this workspace is in quarantine");
    }
    let text = |path: &Path| path.to_str().map_or_else(|| printable(path), str::to_owned);
    terminal::print(|out| {
        items.iter().try_for_each(|item| {
            let time = timestamp(item.time);
            if !json {
                return writeln!(out, "{}  {time}  {}: {}", item.id, here.show(&item.path), item.why);
            }
            let object = json!({
                "v": 1, "id": item.id, "time": time, "session": item.session, "path": text(&item.path),
                "reason": item.why, "location": quarantine.location(item).as_deref().map(text),
                "held": item.held.is_some(),
            });
            write!(out, "{}", json_line(object))
        })
    })
}

fn choose<'a>(here: &Here, items: &'a [Item], name: &OsStr) -> anyhow::Result<Vec<&'a Item>> {
    let paths = [
        std::path::absolute(name).unwrap_or_default(),
        here.workspace.root.join(name),
    ];
    let by_name: Vec<_> = items
        .iter()
        .filter(|item| *name == *item.id || *name == *item.session)
        .collect();
    let by_path: Vec<_> = items
        .iter()
        .filter(|item| paths.contains(&item.path))
        .collect();
    match (by_name.len(), by_path.len()) {
        (0, 0) => bail!(
            "\"{}\" is not in this workspace's quarantine; see `cordon quarantine list`",
            printable(name)
        ),
        (0, 1) => Ok(by_path),
        (0, _) => bail!(
            "several items were taken from {}; name one by its id",
            printable(name)
        ),
        _ => Ok(by_name),
    }
}

fn restore(here: &Here, quarantine: &Quarantine, items: &[&Item], yes: bool) -> anyhow::Result<()> {
    review::print(here, quarantine, items)?;
    for item in items.iter().filter(|item| item.held.is_none()) {
        say!(
            "WARNING: restoring {} arms it again: {}",
            here.show(&item.path),
            item.why
        );
    }
    if !yes && terminal::can_ask() {
        terminal::confirm("restore?")?;
    }
    let log = cordon_supervisor::open_own_log(&here.state_dir)?;
    let restored = items.iter().try_for_each(|item| {
        match &item.held {
            Some(held) => held::release(&here.state_dir, item, held)?,
            None => quarantine.restore(item)?,
        }
        let rule = Rule::built_in("scrub", "the user may restore what was quarantined");
        log.record(Event {
            path: Some(item.path.clone()),
            operation: Some("restore".into()),
            detail: Some(item.why.clone()),
            ..Event::new(Kind::Scrub, Decision::Allow, rule)
        });
        say!("restored {}", here.show(&item.path));
        anyhow::Ok(())
    });
    log.finish()?;
    restored
}

fn delete(here: &Here, items: &[&Item], yes: bool) -> anyhow::Result<()> {
    if !yes && terminal::can_ask() {
        items.iter().for_each(|it| say!("{}", here.show(&it.path)));
        terminal::confirm("delete these from the quarantine for good?")?;
    }
    let log = cordon_supervisor::open_own_log(&here.state_dir)?;
    let deleted = items.iter().try_for_each(|item| {
        held::discard(&here.state_dir, item)?;
        let rule = Rule::built_in("scrub", "the user may delete what was quarantined");
        log.record(Event {
            path: Some(item.path.clone()),
            operation: Some("drop".into()),
            ..Event::new(Kind::Scrub, Decision::Allow, rule)
        });
        say!("dropped {}", here.show(&item.path));
        anyhow::Ok(())
    });
    log.finish()?;
    deleted
}
