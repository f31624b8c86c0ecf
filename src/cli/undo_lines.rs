//! Shows the plan of an undo.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_text::{json_line, progress};
use cordon_workspace::Loss;
use cordon_workspace::history::Change;
use cordon_workspace::packed::{PackedMap, PathSet};
use cordon_workspace::undo::{Obstacle, Plan};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::rows::rows;
use super::terminal;
use super::workspace::{Here, relative};

/// How many ignored paths that cannot be restored are named before the rest are counted.
const NAMED: usize = 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
enum Action {
    Remove,
    Restore,
    #[default]
    Keep,
}

/// What is said of one path.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Line {
    action: Action,
    /// It tells of ignored content that the session destroyed.
    is_ignored_loss: bool,
    suffix: String,
    flag: Option<String>,
    reasons: Vec<String>,
}

impl Line {
    fn step(is_added: bool) -> Self {
        Self {
            action: if is_added {
                Action::Remove
            } else {
                Action::Restore
            },
            ..Self::default()
        }
    }
}

/// A git directory and an ignored one each get one line for all that they hold.
fn steps(plan: &Plan<'_>) -> PackedMap<OsStr, Line> {
    let outcome = &plan.past.outcome;
    let mut steps = PackedMap::default();
    for row in rows(
        outcome,
        progress::each("listing the steps", 0, plan.steps()),
    ) {
        let is_added = row.verb() == "added";
        let step = Line {
            suffix: row.suffix().to_owned(),
            flag: row.notable.filter(|_| !is_added),
            ..Line::step(is_added)
        };
        steps.insert(row.path.as_os_str(), step);
    }
    for change in plan.steps().filter(|change| change.ignored) {
        let top = outcome.ignored_top(&change.path);
        let is_added = outcome
            .change_at(top)
            .is_some_and(|top| top.before.is_none());
        steps.insert_new(top.as_os_str(), Line::step(is_added));
    }
    for (path, warnings) in plan.warnings.iter() {
        let shown = outcome
            .git_dir_of(&path)
            .unwrap_or_else(|| outcome.ignored_top(&path));
        steps.update(shown.as_os_str(), |step| {
            for warning in warnings.iter().map(ToString::to_string) {
                if !step.reasons.contains(&warning) {
                    step.reasons.push(warning);
                }
            }
        });
    }
    steps
}

/// The path under which a blocked change is shown, and why that stays.
fn fold<'a>(plan: &Plan<'_>, change: &'a Change, obstacle: Obstacle) -> (&'a Path, Obstacle) {
    let (outcome, path) = (&plan.past.outcome, change.path.as_path());
    let git_dir = outcome.git_dir_of(path);
    if (obstacle == Obstacle::WorkingTree || obstacle == Obstacle::NotEmpty && git_dir.is_none())
        && let Some(tree) = path.ancestors().find(|dir| plan.kept_trees.contains(*dir))
    {
        return (tree, Obstacle::WorkingTree);
    }
    match (git_dir, obstacle) {
        _ if change.ignored => (outcome.ignored_top(path), obstacle),
        (Some(git_dir), Obstacle::Unsaved(_)) if git_dir != path => (path, obstacle),
        (Some(git_dir), _) => (git_dir, Obstacle::Repository),
        (None, _) => (path, obstacle),
    }
}

fn lines(plan: &Plan<'_>) -> impl Iterator<Item = (PathBuf, Line)> {
    let blocked = plan.blocked().map(|(change, obstacle)| {
        let (path, obstacle) = fold(plan, &change, obstacle);
        (path.to_owned(), obstacle, false)
    });
    // What has left its place comes first.
    let losses = [true, false].into_iter().flat_map(|has_left| {
        let all = plan.past.outcome.ignored_losses();
        all.filter(move |loss| !loss.is_saved && loss.removal.is_some() == has_left)
    });
    let losses = losses.map(|loss| (loss.path, Obstacle::Unsaved(Loss::Ignored), true));
    let mut folded = PathSet::default();
    let kept = blocked.chain(losses);
    let kept = kept.filter(move |(path, ..)| folded.insert_new(path.as_os_str(), ()));
    let kept = kept.map(|(path, obstacle, is_ignored_loss)| {
        let line = Line {
            reasons: vec![obstacle.to_string()],
            is_ignored_loss,
            ..Line::default()
        };
        (path, line)
    });
    steps(plan).into_entries().chain(kept)
}

/// Each path that the plan is about, with why it stays if it does.
pub fn outcomes(plan: &Plan<'_>) -> impl Iterator<Item = (PathBuf, Option<String>)> {
    lines(plan).map(|(path, line)| {
        (
            path,
            (line.action == Action::Keep).then(|| line.reasons.join("; ")),
        )
    })
}

pub fn look_alike(one: &Plan<'_>, other: &Plan<'_>) -> bool {
    lines(one).eq(lines(other))
}

pub fn print(here: &Here, plan: &Plan<'_>, json: bool) -> anyhow::Result<()> {
    let mut losses = 0;
    terminal::print(|out| {
        for (path, line) in lines(plan) {
            let action = match line.action {
                Action::Remove => "remove",
                Action::Restore => "restore",
                Action::Keep => "keep",
            };
            let (shown, flag) = (here.show(&path), line.flag);
            let reason = (!line.reasons.is_empty()).then(|| line.reasons.join("; "));
            if json {
                let path = relative(&here.workspace.root, &path)
                    .to_str()
                    .unwrap_or(&shown);
                let object =
                    json!({"v": 1, "action": action, "path": path, "flag": flag, "reason": reason});
                write!(out, "{}", json_line(object))?;
                continue;
            }
            losses += usize::from(line.is_ignored_loss);
            if losses <= NAMED {
                let notes = flag
                    .map(|why| format!("review: {why}"))
                    .into_iter()
                    .chain(reason);
                let notes: String = notes.map(|note| format!("  [{note}]")).collect();
                writeln!(out, "{action:<9}{shown}{}{notes}", line.suffix)?;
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
