//! Finds the repositories that a session may have affected.
//!
//! Every directory above a path in the journal is asked whether it is a git directory or has a
//! `.git`. Beyond the few that are known already nothing else is looked at, so the cost follows the
//! changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use cordon_text::progress;

use super::blame::Blame;
use crate::git::layout::is_head;
use crate::git::marks::VALID_HEAD;
use crate::git::names::{in_dot_git, is_dot_git};
use crate::journal::record::Recorded;
use crate::packed::PathSet;
use crate::state::Node;
use crate::tree::{LIST, MAX_PATH, Tree, is_absent, state_at};
use crate::{Doing, Error};

#[derive(Default)]
pub struct Found {
    /// Each with the paths beneath it that the session touched, in order.
    pub git_dirs: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// Directories that have a `.git`.
    pub work_trees: BTreeSet<PathBuf>,
    /// What makes a repository of a directory that lies too deep to inspect.
    pub too_deep: Vec<PathBuf>,
    pub failures: Vec<Error>,
}

pub fn find<'a>(
    recorded: &'a Recorded,
    known: impl Iterator<Item = &'a Path>,
    tree: &mut Tree,
    blame: &Blame<'_>,
) -> Found {
    let mut touched = PathSet::default();
    for path in recorded.before.keys().chain(recorded.unknown.clone()) {
        if let Some(dir) = path.parent() {
            touched.insert(dir.as_os_str(), ());
        }
    }
    let mut found = Found::default();
    let mut seen = PathSet::default();
    let lowest = touched.keys().chain(known.map(Path::to_owned));
    for lowest in progress::each("looking for repositories", touched.len(), lowest) {
        // One of another workspace, whose paths lead through this one.
        if !tree.covers(&lowest) {
            found.note_outside(&lowest);
        }
        for dir in lowest.ancestors() {
            if !tree.covers(dir) || !seen.insert_new(dir.as_os_str(), ()) {
                break;
            }
            found.examine(dir, tree, blame);
        }
    }
    let mut walked = HashSet::new();
    let mut unknown = recorded.unknown.clone();
    while let Some(dir) = unknown.pop() {
        if walked.insert(dir.clone()) {
            found.examine(&dir, tree, blame);
            let children = tree.list(&dir).unwrap_or_default().into_iter();
            unknown.extend(
                children
                    .filter(|child| child.is_dir)
                    .map(|child| dir.join(child.name)),
            );
        }
    }
    for (git_dir, paths) in &mut found.git_dirs {
        paths.extend(recorded.before.beneath(git_dir).map(|(path, _)| path));
    }
    for path in &recorded.unknown {
        for above in path.ancestors().skip(1) {
            if let Some(beneath) = found.git_dirs.get_mut(above) {
                beneath.push(path.clone());
            }
        }
    }
    found.git_dirs.values_mut().for_each(|paths| paths.sort());
    found
}

impl Found {
    fn note_outside(&mut self, dir: &Path) {
        if fs::symlink_metadata(dir.join(".git")).is_ok() {
            self.work_trees.insert(dir.to_owned());
        }
        if is_head(&dir.join("HEAD")) {
            self.git_dirs.entry(dir.to_owned()).or_default();
        }
    }

    /// Takes a little more for a repository than git does: whatever a change of mode, or a change
    /// outside the directory, could turn into one.
    fn examine(&mut self, dir: &Path, tree: &mut Tree, blame: &Blame<'_>) {
        let handle = match tree.dir(dir, LIST) {
            Err(error) if is_absent(&error) => return,
            handle => match handle.doing("inspect", dir) {
                Ok(handle) => handle,
                Err(error) => return self.failures.push(error),
            },
        };
        let state = |name: &str| state_at(handle.as_fd(), name.as_ref()).ok().flatten();
        let has = |name| state(name).is_some();
        let has_body = || has("commondir") || has("objects") && has("refs");
        let head = state("HEAD").filter(|head| !head.is_dir() && has_body());
        if dir.as_os_str().len() > MAX_PATH {
            let markers = [has(".git").then_some(".git"), head.map(|_| "HEAD")];
            return self
                .too_deep
                .extend(markers.into_iter().flatten().map(|name| dir.join(name)));
        }
        if has(".git") {
            self.work_trees.insert(dir.to_owned());
        }
        let may_be_valid =
            |head: Node| head.mode & 0o400 == 0 || head.links > 1 || is_head(&dir.join("HEAD"));
        // One that has lost its `HEAD` may be mended.
        let had_head = || {
            let original = blame.original(&dir.join("HEAD"));
            original.is_some_and(|(_, marks)| marks.contains(&VALID_HEAD))
        };
        // Its linked worktrees take their orders from it, whatever else it lacks.
        let mut has_worktrees = || {
            let folder = dir.join("worktrees");
            let children = has("worktrees").then(|| tree.list(&folder).unwrap_or_default());
            let mut dirs = children
                .iter()
                .flatten()
                .map(|child| folder.join(&child.name));
            dirs.any(|dir| !matches!(tree.state(&dir.join("commondir")), Ok(None)))
        };
        // A submodule's directory is one by its place, as a `.git` is by its name.
        let is_module = || {
            let mut above = dir
                .ancestors()
                .take_while(|dir| !dir.ends_with("refs") && !dir.ends_with("logs"));
            above.any(|above| above != dir && above.ends_with("modules") && in_dot_git(above))
                && (state("config").is_some_and(|config| !config.is_dir()) || has("hooks"))
        };
        if head.is_some_and(may_be_valid)
            || is_module()
            || is_dot_git(dir)
            || had_head() && has_body()
            || has_worktrees()
        {
            self.git_dirs.entry(dir.to_owned()).or_default();
        }
    }
}
