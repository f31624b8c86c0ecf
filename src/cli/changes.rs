//! `cordon changes`: what a session did to the workspace.

use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use cordon_text::{json_line, printable};
use cordon_workspace::history::{Change, Content, History, Outcome, Past};
use cordon_workspace::state::{Node, State, look_alike};
use cordon_workspace::undo::Obstacle;
use cordon_workspace::{Loss, Tree};
use serde_json::json;

use super::rows::{Listing, Row};
use super::terminal;
use super::workspace::{Here, relative, timestamp};

/// Larger files are said to differ, and not compared.
const MAX_DIFF: u64 = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A session's name, or its start or end. By default, the last that changed something here
    session: Option<String>,
    /// Show the changed lines too
    #[arg(long)]
    diff: bool,
    /// List the sessions that can be undone, newest first
    #[arg(long, conflicts_with_all = ["session", "diff"])]
    sessions: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// Why the old content cannot be brought back.
fn loss(row: &Row, past: &Past, tree: &mut Tree) -> Option<Obstacle> {
    if row.is_unsaved {
        return Some(Obstacle::Unsaved(Loss::Ignored));
    }
    let change = row.change.as_ref()?;
    match change.content {
        Content::Lost(loss) => Some(Obstacle::Unsaved(loss)),
        Content::Nothing => None,
        _ => past
            .old_content(tree, change)
            .err()
            .map(|_| Obstacle::ContentGone),
    }
}

/// One line that says which session this is.
pub fn describe(outcome: &Outcome) -> String {
    let header = &outcome.header;
    let crashed = if outcome.crashed { " (cut short)" } else { "" };
    format!(
        "{}{crashed}: {}",
        header.session,
        printable(&header.command)
    )
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let here = Here::find()?;
    let history = History::new(&here.store);
    here.announce_running();
    if args.sessions {
        for past in history.sessions()? {
            let outcome = past?.outcome;
            terminal::print(|out| print_session(out, &outcome, args.json))?;
        }
    } else if let Some(past) = history.find(args.session.as_deref())? {
        if !args.json {
            say!("session {}", describe(&past.outcome));
            if past.outcome.notes.has_held {
                say!("what it did to held files is not listed here: see `cordon quarantine list`");
            }
        }
        terminal::print(|out| print_changes(out, &here, &past, &args))?;
    } else {
        say!("no session has changed anything in this workspace");
    }
    Ok(ExitCode::SUCCESS)
}

fn print_session(out: &mut dyn Write, outcome: &Outcome, json: bool) -> io::Result<()> {
    let count = Listing::new(outcome).count();
    if !json {
        return writeln!(out, "{count:>6} changed  {}", describe(outcome));
    }
    let header = &outcome.header;
    let object = json!({
        "v": 1, "session": header.session, "command": header.command, "changes": count,
        "started": timestamp(header.started), "ended": timestamp(outcome.ended), "crashed": outcome.crashed,
    });
    write!(out, "{}", json_line(object))
}

fn print_changes(out: &mut dyn Write, here: &Here, past: &Past, args: &Args) -> io::Result<()> {
    let mut tree = past.tree();
    for row in Listing::new(&past.outcome).rows() {
        let loss = loss(&row, past, &mut tree);
        let name = here.show(&row.path);
        let diff = row
            .change
            .as_ref()
            .filter(|_| args.diff)
            .map(|change| diff(past, &mut tree, change, &name, None));
        if args.json {
            let mut object = json!({
                "v": 1, "session": past.outcome.header.session, "change": row.verb(), "type": row.kind(),
                "path": relative(&here.workspace.root, &row.path).to_str().unwrap_or(&name),
                "flag": row.notable, "undoable": loss.is_none(),
                "reason": loss.map(|loss| loss.to_string()),
            });
            if let Some(diff) = diff {
                object["diff"] = diff.into();
            }
            write!(out, "{}", json_line(object))?;
            continue;
        }
        write!(out, "{:<9}{name}{}", row.verb(), row.suffix())?;
        if let Some(why) = row.notable {
            write!(out, "  [review: {why}]")?;
        }
        if let Some(loss) = loss {
            write!(out, "  [cannot be undone: {loss}]")?;
        }
        writeln!(out)?;
        for line in diff.iter().flat_map(|diff| diff.split_terminator('\n')) {
            let parts: Vec<_> = line.split('\t').map(printable).collect();
            writeln!(out, "{}", parts.join("\t"))?;
        }
    }
    Ok(())
}

/// A unified diff, or a line that says why there is none. What came `later` may have saved the new side.
pub(super) fn diff(
    past: &Past,
    tree: &mut Tree,
    change: &Change,
    name: &str,
    later: Option<&Past>,
) -> String {
    let mut text = String::new();
    if let Some((old, new)) = change.before.as_ref().zip(change.after.as_ref())
        && old.mode != new.mode
    {
        text = format!("old mode {:06o}\nnew mode {:06o}\n", old.mode, new.mode);
    }
    let old = side(&change.before, || past.old_content(tree, change));
    let new = side(&change.after, || {
        let next = later.and_then(|later| Some((later, later.outcome.change_at(&change.path)?)));
        if let Some((later, next)) =
            next.filter(|(_, next)| look_alike(&next.before, &change.after))
        {
            return later.old_content(tree, &next);
        }
        match past.is_as_left(tree, &change.path) {
            true => tree.open_file(&change.path),
            false => Err(io::Error::other("it has changed since")),
        }
    });
    match old.and_then(|old| Ok((old, new?))) {
        Ok((old, new)) => {
            let label = |state: &State, side| {
                state
                    .as_ref()
                    .map_or("/dev/null".to_owned(), |_| format!("{side}/{name}"))
            };
            let lines = similar::TextDiff::configure()
                .timeout(Duration::from_secs(1))
                .diff_lines(&old, &new);
            text + &lines
                .unified_diff()
                .header(&label(&change.before, "a"), &label(&change.after, "b"))
                .to_string()
        }
        Err(why) => format!("{text}(no diff: {why})\n"),
    }
}

fn side(state: &State, open: impl FnOnce() -> io::Result<std::fs::File>) -> io::Result<String> {
    match state {
        Some(Node {
            target: Some(target),
            ..
        }) => Ok(format!("link to {}\n", printable(target))),
        Some(node) if node.is_file() && node.size > MAX_DIFF => {
            Err(io::Error::other("it is too large"))
        }
        Some(node) if node.is_file() => {
            let mut bytes = Vec::new();
            open()?.take(MAX_DIFF).read_to_end(&mut bytes)?;
            if bytes.contains(&0) {
                return Err(io::Error::other("it is binary"));
            }
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        }
        _ => Ok(String::new()),
    }
}
