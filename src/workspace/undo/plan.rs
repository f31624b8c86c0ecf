//! Decides which of a session's changes can be taken back without losing later work.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;

use crate::history::{Change, Content, Past};
use crate::journal::{FILE_BUDGET, Loss, SESSION_BUDGET};
use crate::state::{Node, State, look_alike};
use crate::tree::Tree;

/// Why a path is left as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    ChangedSince,
    /// A directory that would have to go holds something that stays.
    NotEmpty,
    NoFolder,
    Unsaved(Loss),
    /// The old content stayed in the workspace, and has changed there.
    ContentGone,
    /// It holds the content of a file that cannot go back to its old place.
    OnlyCopy,
    /// A socket or a device.
    Special,
    /// Something else in the same git directory stays, and half an undo would corrupt it.
    Repository,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChangedSince => f.write_str("it has changed since"),
            Self::NotEmpty => f.write_str("it holds files that stay"),
            Self::NoFolder => f.write_str("its folder is gone"),
            Self::Unsaved(Loss::FileTooLarge) => write!(
                f,
                "its old content was past the budget of {} MiB a file",
                FILE_BUDGET >> 20
            ),
            Self::Unsaved(Loss::BudgetSpent) => write!(
                f,
                "its old content was past the budget of {} GiB a session",
                SESSION_BUDGET >> 30
            ),
            Self::Unsaved(Loss::CopyFailed) => f.write_str("its old content could not be kept"),
            Self::Unsaved(Loss::Ignored) => {
                f.write_str("its old content was not kept, as ignored output")
            }
            Self::ContentGone => f.write_str("it was moved, and has changed since"),
            Self::OnlyCopy => f.write_str("it cannot go back to where it was moved from"),
            Self::Special => f.write_str("a socket or a device cannot be made again"),
            Self::Repository => f.write_str("the repository has changed since"),
        }
    }
}

pub struct Plan<'a> {
    pub past: &'a Past,
    /// In order of path.
    pub steps: Vec<&'a Change>,
    /// In order of path. Ignored files are not among them.
    pub blocked: Vec<(&'a Change, Obstacle)>,
}

struct Planner<'a> {
    past: &'a Past,
    tree: Tree,
    steps: BTreeMap<&'a Path, &'a Change>,
    blocked: BTreeMap<&'a Path, (&'a Change, Obstacle)>,
}

impl<'a> Plan<'a> {
    pub fn new(past: &'a Past) -> Self {
        let mut planner = Planner {
            past,
            tree: past.tree(),
            steps: BTreeMap::new(),
            blocked: BTreeMap::new(),
        };
        planner.weigh_each();
        while planner.weigh_together() {}
        let blocked = planner
            .blocked
            .into_values()
            .filter(|(change, _)| !change.ignored);
        Self {
            past,
            steps: planner.steps.into_values().collect(),
            blocked: blocked.collect(),
        }
    }
}

impl<'a> Planner<'a> {
    fn weigh_each(&mut self) {
        let outcome = &self.past.outcome;
        // Directories that appear or disappear, and so take ignored files along.
        let mut upheaved = HashSet::new();
        for change in &outcome.changes {
            let path = change.path.as_path();
            let goes_along = path
                .parent()
                .is_some_and(|parent| upheaved.contains(parent));
            let is_moved_back = matches!(change.content, Content::At(_)) || is_dir(&change.before);
            if change.ignored
                && !(goes_along
                    && (change.before.is_none()
                        || is_moved_back
                        || change.content == Content::Nothing))
            {
                continue;
            }
            if is_dir(&change.before) != is_dir(&change.after) {
                upheaved.insert(path);
            }
            // Later commits may build on new objects, and unused ones do no harm.
            if self.is_object(path)
                && change.after.is_some()
                && change.before.is_none()
                && !self.is_in_new_repository(path)
            {
                continue;
            }
            let now = self.tree.state(path);
            let is_back = now
                .as_ref()
                .is_ok_and(|now| look_alike(now, &change.before));
            let is_as_left = self.past.is_as_left(&mut self.tree, path);
            let obstacle = match (&change.content, &change.before) {
                _ if is_back && !is_as_left => continue,
                _ if !is_as_left => Some(Obstacle::ChangedSince),
                (Content::Lost(loss), _) => Some(Obstacle::Unsaved(*loss)),
                (Content::Nothing, Some(old)) if !can_make(old) => Some(Obstacle::Special),
                (Content::Nothing, _) => None,
                _ => self
                    .past
                    .old_content(&mut self.tree, change)
                    .err()
                    .map(|_| Obstacle::ContentGone),
            };
            match obstacle {
                Some(obstacle) => drop(self.blocked.insert(path, (change, obstacle))),
                None => drop(self.steps.insert(path, change)),
            }
        }
    }

    /// Blocks the steps that depend on blocked ones. Says whether there were any.
    fn weigh_together(&mut self) -> bool {
        let outcome = &self.past.outcome;
        let count = self.blocked.len();
        let steps: Vec<_> = self.steps.values().copied().collect();
        for change in steps
            .iter()
            .rev()
            .filter(|change| is_dir(&change.after) && !is_dir(&change.before))
        {
            let children = self.tree.list(&change.path);
            let goes = |name: &std::ffi::OsStr| {
                self.steps
                    .get(change.path.join(name).as_path())
                    .is_some_and(|step| step.before.is_none())
            };
            if !children.is_ok_and(|children| children.iter().all(|child| goes(&child.name))) {
                self.block(change, Obstacle::NotEmpty);
            }
        }
        for change in steps
            .iter()
            .filter(|change| change.before.is_some() && change.after.is_none())
        {
            let parent = change.path.parent().unwrap_or(&change.path);
            let is_there = match self.steps.get(parent) {
                Some(step) => is_dir(&step.before),
                None => self.tree.state(parent).is_ok_and(|state| is_dir(&state)),
            };
            if !is_there {
                self.block(change, Obstacle::NoFolder);
            }
        }
        let blocked: Vec<_> = self.blocked.values().map(|(change, _)| *change).collect();
        let mut stuck = HashMap::new();
        for change in blocked {
            if let Content::At(place) = &change.content
                && let Some(&holder) = self.steps.get(place.as_path())
            {
                self.block(holder, Obstacle::OnlyCopy);
            }
            if let Some(git_dir) = outcome.git_dir_of(&change.path) {
                let is_harmless =
                    self.is_object(&change.path) && !self.is_in_new_repository(&change.path);
                *stuck.entry(git_dir).or_default() |= !is_harmless;
            }
        }
        for change in steps {
            // What was deleted from the objects can always go back.
            let adds_object = self.is_object(&change.path) && change.after.is_none();
            if !adds_object
                && outcome
                    .git_dir_of(&change.path)
                    .is_some_and(|git_dir| stuck.get(git_dir) == Some(&true))
            {
                self.block(change, Obstacle::Repository);
            }
        }
        self.blocked.len() > count
    }

    fn block(&mut self, change: &'a Change, obstacle: Obstacle) {
        if self.steps.remove(change.path.as_path()).is_some() {
            self.blocked.insert(&change.path, (change, obstacle));
        }
    }

    fn is_object(&self, path: &Path) -> bool {
        let git_dir = self.past.outcome.git_dir_of(path);
        git_dir.is_some_and(|git_dir| path.starts_with(git_dir.join("objects")))
    }

    fn is_in_new_repository(&self, path: &Path) -> bool {
        let outcome = &self.past.outcome;
        let objects = outcome
            .git_dir_of(path)
            .map(|git_dir| git_dir.join("objects"));
        objects
            .and_then(|objects| outcome.change_at(&objects))
            .is_some_and(|change| !is_dir(&change.before))
    }
}

pub fn is_dir(state: &State) -> bool {
    state.as_ref().is_some_and(Node::is_dir)
}

fn can_make(node: &Node) -> bool {
    use rustix::fs::FileType::{Directory, Fifo, Symlink};
    matches!(node.kind(), Directory | Fifo | Symlink)
}
