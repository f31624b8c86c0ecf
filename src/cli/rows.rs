//! The lines in which a session's changes are listed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_workspace::history::{Change, Outcome};
use cordon_workspace::packed::PackedMap;
use cordon_workspace::state::Node;
use cordon_workspace::why_notable;
use serde::{Deserialize, Serialize};

use super::workspace::relative;

/// One line of a listing.
pub struct Row {
    pub path: PathBuf,
    pub subject: Subject,
    /// The change at `path`, if the row is about that alone.
    pub change: Option<Change>,
    pub notable: Option<String>,
    /// It stands for ignored content that was not kept.
    pub is_unsaved: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    One,
    /// All the changes in a git directory.
    Git,
    /// All those in an ignored directory.
    IgnoredTree,
}

impl Row {
    pub fn kind(&self) -> &'static str {
        let change = match &self.change {
            Some(change) => change,
            None if self.subject == Subject::Git => return "git",
            None => return "directory",
        };
        match change.after.as_ref().or(change.before.as_ref()) {
            Some(node) if node.is_file() => "file",
            Some(node) if node.is_dir() => "directory",
            Some(node) if node.target.is_some() => "symlink",
            _ => "special",
        }
    }

    pub fn verb(&self) -> &'static str {
        match self.change {
            Some(Change { before: None, .. }) => "added",
            Some(Change { after: None, .. }) => "deleted",
            _ => "modified",
        }
    }

    /// What is shown after its path.
    pub fn suffix(&self) -> &'static str {
        match self.kind() {
            "git" => "/ (git's own files)",
            "directory" => "/",
            _ => "",
        }
    }
}

/// Leaves out ignored output, and folds each git directory into one row and its notable files.
pub fn rows(outcome: &Outcome, changes: impl Iterator<Item = Change>) -> impl Iterator<Item = Row> {
    let mut folded = HashSet::new();
    let listed = changes.filter(|change| !change.ignored);
    listed.flat_map(move |change| {
        let path = &change.path;
        let is_dir = [&change.before, &change.after]
            .into_iter()
            .flatten()
            .all(Node::is_dir);
        let notable = why_notable(relative(&outcome.header.root, path)).filter(|_| !is_dir);
        let git_dir = outcome.git_dir_of(path);
        let is_shown = git_dir.is_none() || notable.is_some();
        let first = git_dir.filter(|git_dir| folded.insert(git_dir.to_path_buf()));
        let whole = first.map(|git_dir| Row {
            path: git_dir.to_owned(),
            subject: Subject::Git,
            change: None,
            notable: None,
            is_unsaved: false,
        });
        whole.into_iter().chain(is_shown.then(|| Row {
            path: change.path.clone(),
            subject: Subject::One,
            change: Some(change),
            notable: notable.map(str::to_owned),
            is_unsaved: false,
        }))
    })
}

/// A session's rows, with one for each ignored file or tree that it removed, moved or replaced, or
/// that holds code.
pub struct Listing<'a> {
    outcome: &'a Outcome,
    rows: PackedMap<OsStr, (Subject, bool, Option<String>)>,
}

impl<'a> Listing<'a> {
    pub fn new(outcome: &'a Outcome) -> Self {
        let mut all = PackedMap::default();
        let changes = &outcome.changes;
        let changes =
            cordon_text::progress::each("listing the changes", changes.count(), changes.iter());
        for row in rows(outcome, changes) {
            all.insert_new(row.path.as_os_str(), (row.subject, false, row.notable));
        }
        for loss in outcome.ignored_losses().filter(|it| it.removal.is_some()) {
            all.insert_new(loss.path.as_os_str(), (Subject::One, false, None));
            if let Some((_, is_unsaved, _)) = all.get_mut(loss.path.as_os_str()) {
                *is_unsaved = !loss.is_saved;
            }
        }
        for change in outcome.ignored_arrivals().filter(|it| it.before.is_none()) {
            all.insert_new(change.path.as_os_str(), (Subject::One, false, None));
        }
        for path in &outcome.notes.code_trees {
            all.insert_new(path, (Subject::IgnoredTree, true, None));
            if let Some((.., notable)) = all.get_mut(path) {
                *notable = Some("ignored by git, and holds code that your tools run".to_owned());
            }
        }
        Self { outcome, rows: all }
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// In order of path.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let change = |path: &Path, subject| match subject {
            Subject::One => self.outcome.change_at(path),
            _ => None,
        };
        let rows = self.rows.iter();
        rows.map(move |(path, (subject, is_unsaved, notable))| Row {
            change: change(&path, subject),
            path,
            subject,
            notable,
            is_unsaved,
        })
    }
}
