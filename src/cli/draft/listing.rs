//! Shows what a draft would do. Every name, line and subject in it is a stranger's text.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use cordon_text::{json_line, printable};
use cordon_workspace::draft::{Change, LARGEST_TEXT};
use cordon_workspace::state::{Node, State};
use cordon_workspace::{Tree, why_notable};
use serde_json::json;
use similar::{ChangeTag, TextDiff};

use super::commits::{Arrival, Commits, MOST_LISTED, Way};
use super::review::{Proposal, Review};
use crate::workspace::relative;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Names,
    Counts,
    Lines,
}

enum Row<'a> {
    One(&'a Change),
    /// All the changes in a git directory.
    Git(&'a Path),
    /// All those in an ignored directory, their number, and whether any is for good.
    Ignored(&'a Path, usize, bool),
}

pub fn print(
    out: &mut dyn Write,
    review: &mut Review,
    proposal: &Proposal,
    detail: Detail,
) -> io::Result<()> {
    print_commits(out, review, &proposal.commits)?;
    let root = review.context.workspace.root.clone();
    let changes = &proposal.plan.changes;
    let view = review.context.view();
    for row in rows(&root, changes, review.paths.is_empty()) {
        let (path, change) = match row {
            Row::One(change) => (&*change.path, Some(change)),
            Row::Git(path) | Row::Ignored(path, ..) => (path, None),
        };
        let name = printable(relative(&root, path));
        let own = changes.binary_search_by(|it| it.path.as_os_str().cmp(path.as_os_str()));
        let verb = own.map_or("modified", |own| verb(&changes[own]));
        let (kind, end, flag) = match row {
            Row::One(change) if kind(change) == "directory" => ("directory", "/".into(), None),
            Row::One(change) => (kind(change), String::new(), notable(&root, change)),
            Row::Git(_) => ("git", "/ (git's own files)".into(), None),
            Row::Ignored(_, count, _) => {
                let flag = "ignored by git, and may hold code that your tools run";
                ("directory", format!("/ ({count} changed)"), Some(flag))
            }
        };
        let is_for_good =
            matches!(row, Row::Ignored(_, _, true)) || change.is_some_and(Change::is_for_good);
        let shown = change.filter(|_| detail != Detail::Names && view.read(path).allowed);
        let difference = shown.map(|change| Difference::of(review, change, &name));
        let conflict = change.and_then(|it| Some(it.conflict?.to_string()));
        let refusal = change.and_then(|change| change.refusal.as_ref());
        let is_merged = change.is_some_and(|it| it.merged.is_some() && it.conflict.is_none());
        let counts = difference.as_ref().and_then(|difference| difference.counts);
        let lines = difference.filter(|_| detail == Detail::Lines);
        if review.json {
            let mut object = json!({
                "v": 1, "draft": review.claim.draft.name, "change": verb, "type": kind,
                "path": relative(&root, path).to_str().unwrap_or(&name), "flag": flag,
                "merged": is_merged, "conflict": conflict, "refused": refusal,
                "destroys": is_for_good,
            });
            if let Some((added, removed)) = counts {
                object["lines"] = json!({"added": added, "removed": removed});
            }
            if let Some(lines) = lines {
                object["diff"] = lines.text.into();
            }
            write!(out, "{}", json_line(object))?;
            continue;
        }
        write!(out, "{verb:<9}{name}{end}")?;
        if let Some((added, removed)) = counts.filter(|_| detail == Detail::Counts) {
            write!(out, "  +{added} -{removed}")?;
        }
        let notes = [
            flag.map(|why| format!("review: {why}")),
            is_for_good.then(|| "cannot be undone: git ignores the old content".to_owned()),
            is_merged.then(|| "merged with the checkout's changes".to_owned()),
            conflict.map(|why| format!("conflict: {why}")),
            refusal.map(|why| format!("will be held or refused: {why}")),
        ];
        for note in notes.into_iter().flatten() {
            write!(out, "  [{note}]")?;
        }
        writeln!(out)?;
        for line in lines.iter().flat_map(|it| it.text.split_terminator('\n')) {
            let parts: Vec<_> = line.split('\t').map(printable).collect();
            writeln!(out, "{}", parts.join("\t"))?;
        }
    }
    if let Some(first) = proposal.plan.outdated.first().filter(|_| !review.json) {
        let (first, count) = (
            printable(relative(&root, first)),
            proposal.plan.outdated.len(),
        );
        writeln!(
            out,
            "kept     the checkout's version of {count} ignored files that both sides have changed, such as {first}"
        )?;
    }
    Ok(())
}

fn notable(root: &Path, change: &Change) -> Option<&'static str> {
    let mut git_dir = change.git_dir.iter();
    if git_dir.any(|dir| dir.join("shallow") == change.path) {
        return Some("says where git's history is cut off");
    }
    why_notable(relative(root, &change.path)).filter(|_| kind(change) != "directory")
}

/// With `folds`, a git directory or an ignored one gets one row, and more only for what needs a look.
fn rows<'a>(root: &Path, changes: &'a [Change], folds: bool) -> Vec<Row<'a>> {
    let (mut rows, mut folded) = (Vec::new(), HashMap::new());
    for change in changes {
        let is_ignored_tree = |top: &&Path| *top != change.path || kind(change) == "directory";
        let ignored = change.ignored.as_deref().filter(is_ignored_tree);
        let top = change.git_dir.as_deref().or(ignored).filter(|_| folds);
        let Some(top) = top else {
            rows.push(Row::One(change));
            continue;
        };
        let at = *folded.entry(top).or_insert_with(|| {
            rows.push(match change.git_dir {
                Some(_) => Row::Git(top),
                None => Row::Ignored(top, 0, false),
            });
            rows.len() - 1
        });
        if let Row::Ignored(_, count, is_for_good) = &mut rows[at] {
            *is_for_good |= change.is_for_good();
            *count += usize::from(kind(change) != "directory");
        }
        let is_notable = change.git_dir.is_some() && notable(root, change).is_some();
        let is_pointer = top == change.path && kind(change) != "directory";
        if is_pointer {
            rows[at] = Row::One(change);
        } else if is_notable || change.conflict.is_some() || change.refusal.is_some() {
            rows.push(Row::One(change));
        }
    }
    rows
}

fn verb(change: &Change) -> &'static str {
    match (&change.before, &change.after) {
        (None, _) => "added",
        (_, None) => "deleted",
        _ => "modified",
    }
}

fn kind(change: &Change) -> &'static str {
    match change.after.as_ref().or(change.before.as_ref()) {
        Some(node) if node.is_file() => "file",
        Some(node) if node.is_dir() => "directory",
        Some(node) if node.target.is_some() => "symlink",
        _ => "special",
    }
}

/// From what the checkout has to what it would get.
struct Difference {
    /// A unified diff, or a line that says why there is none.
    text: String,
    /// The lines that are added and removed.
    counts: Option<(usize, usize)>,
}

impl Difference {
    fn of(review: &mut Review, change: &Change, name: &str) -> Self {
        let (contents, path) = (&mut review.contents, &change.path);
        let mut text = match change.before.as_ref().zip(change.after.as_ref()) {
            Some((old, new)) if old.mode != new.mode => {
                format!("old mode {:06o}\nnew mode {:06o}\n", old.mode, new.mode)
            }
            _ => String::new(),
        };
        let old = side(&change.before, &mut contents.checkout, path);
        let new = match &change.merged {
            Some(bytes) => as_text(bytes),
            None => side(&change.after, &mut contents.upper, path),
        };
        let (old, new) = match old.and_then(|old| Ok((old, new?))) {
            Ok(both) => both,
            Err(why) => {
                text += &format!("(no diff: {why})\n");
                return Self { text, counts: None };
            }
        };
        let label = |state: &State, side| match state {
            Some(_) => format!("{side}/{name}"),
            None => "/dev/null".to_owned(),
        };
        let mut comparison = TextDiff::configure();
        let lines = comparison
            .timeout(Duration::from_secs(1))
            .diff_lines(&old, &new);
        let count = |tag| {
            lines
                .iter_all_changes()
                .filter(|it| it.tag() == tag)
                .count()
        };
        let (from, to) = (label(&change.before, "a"), label(&change.after, "b"));
        text += &lines.unified_diff().header(&from, &to).to_string();
        let counts = (count(ChangeTag::Insert), count(ChangeTag::Delete));
        let counts = Some(counts).filter(|_| kind(change) != "directory");
        Self { text, counts }
    }
}

fn side(state: &State, tree: &mut Tree, path: &Path) -> io::Result<String> {
    match state {
        Some(Node {
            target: Some(target),
            ..
        }) => Ok(format!("link to {}\n", printable(target))),
        Some(node) if node.is_file() && node.size > LARGEST_TEXT => {
            Err(io::Error::other("it is too large"))
        }
        Some(node) if node.is_file() => {
            let mut bytes = Vec::new();
            let file = tree.open_file(path)?;
            file.take(LARGEST_TEXT).read_to_end(&mut bytes)?;
            as_text(&bytes)
        }
        _ => Ok(String::new()),
    }
}

fn as_text(bytes: &[u8]) -> io::Result<String> {
    match bytes.contains(&0) {
        true => Err(io::Error::other("it is binary")),
        false => Ok(String::from_utf8_lossy(bytes).into_owned()),
    }
}

/// A reference as people call it.
pub fn short(reference: &str) -> String {
    let name = reference.strip_prefix("refs/heads/");
    printable(
        name.or(reference.strip_prefix("refs/tags/"))
            .unwrap_or(reference),
    )
}

fn print_commits(out: &mut dyn Write, review: &Review, commits: &Commits) -> io::Result<()> {
    let mut line = |text: String, mut object: serde_json::Value| {
        (object["v"], object["draft"]) = (1.into(), review.claim.draft.name.as_str().into());
        match review.json {
            true => write!(out, "{}", json_line(object)),
            false => writeln!(out, "{text}"),
        }
    };
    for arrival in &commits.arrivals {
        let Arrival { reference, new, .. } = arrival;
        let is_tag = reference.starts_with("refs/tags/");
        let (kind, name) = (if is_tag { "tag" } else { "branch" }, short(reference));
        let (way, from, note) = match &arrival.way {
            Way::New => ("new", None, "new".to_owned()),
            Way::FastForward => ("fast-forward", None, "fast-forward".to_owned()),
            Way::Aside(from) => {
                let note = format!("new, since {} cannot be fast-forwarded", short(from));
                ("new", Some(from), note)
            }
        };
        let object = json!({
            "type": kind, "reference": reference, "change": way, "from": from, "object": new,
        });
        line(format!("{kind:<9}{name}  [{note}]"), object)?;
        for (id, subject) in arrival.commits.iter().take(MOST_LISTED) {
            let object =
                json!({"type": "commit", "reference": reference, "id": id, "subject": subject});
            line(
                format!("commit   {} {}", printable(id), printable(subject)),
                object,
            )?;
        }
        if arrival.commits.len() > MOST_LISTED {
            let object = json!({"type": "earlier commits", "reference": reference});
            line("         and earlier commits".to_owned(), object)?;
        }
    }
    if let Some(branch) = &commits.switch {
        let object = json!({"type": "head", "reference": branch});
        line(format!("switch   to {}", short(branch)), object)?;
    }
    for (reference, why) in &commits.left {
        let object = json!({"type": "reference", "reference": reference, "refused": why});
        let name = printable(reference);
        line(
            format!("kept     {name}  [stays in the draft: {why}]"),
            object,
        )?;
    }
    Ok(())
}
