//! Decides which of a session's changes can be taken back without losing later work.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_text::progress;

use crate::git::layout::dot_git_target;
use crate::history::{Change, Condition, Content, History, Past, whole};
use crate::packed::{PackedMap, PathSet};
use crate::running;
use crate::state::{Node, State};
use crate::tree::Tree;

use super::reasons::{Obstacle, Warning};
use super::select::{is_dir, select};
use super::space::{self, Need};

pub struct Plan<'a> {
    pub past: &'a Past,
    /// Each with whether its old file is still in the workspace, at the place that its change names.
    pub(super) steps: PackedMap<OsStr, bool>,
    blocked: PackedMap<OsStr, Obstacle>,
    pub warnings: PackedMap<OsStr, Vec<Warning>>,
    /// The working trees in which all that is new stays.
    pub kept_trees: HashSet<PathBuf>,
}

struct Planner<'a> {
    plan: Plan<'a>,
    tree: Tree,
    /// A step has been blocked since this was last cleared.
    has_blocked: bool,
}

impl<'a> Plan<'a> {
    pub fn new(past: &'a Past) -> Self {
        const DOING: &str = "planning the undo";
        let _task = progress::begin(DOING, 0);
        let mut planner = Planner {
            plan: Self {
                past,
                steps: PackedMap::default(),
                blocked: PackedMap::default(),
                warnings: PackedMap::default(),
                kept_trees: HashSet::new(),
            },
            tree: past.tree(),
            has_blocked: false,
        };
        let (changes, chosen) = (&past.outcome.changes, select(&past.outcome));
        let is_chosen = |change: &Change| chosen.contains_key(change.path.as_os_str());
        for change in progress::each(DOING, changes.count(), changes.iter()).filter(is_chosen) {
            planner.weigh(&change);
        }
        let new_trees = new_working_trees(past);
        while planner.weigh_together() || planner.keep_working_trees(&new_trees) {}
        planner.find_others();
        planner.find_room();
        let mut plan = planner.plan;
        for (path, all) in std::mem::take(&mut plan.warnings).into_entries() {
            // Somebody else's change that the session carried off is told of at its old path.
            if plan.has_step(&path)
                || !plan.blocked.contains_key(path.as_os_str()) && all.contains(&Warning::Foreign)
            {
                plan.warnings.insert(path.as_os_str(), all);
            }
        }
        plan
    }

    /// In order of path.
    pub fn steps(&self) -> impl Iterator<Item = Change> {
        let steps = self.past.outcome.changes.among(&self.steps);
        steps.map(|(change, _)| change)
    }

    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty() || self.past.outcome.notes.has_held
    }

    pub(super) fn has_step(&self, path: &Path) -> bool {
        self.steps.contains_key(path.as_os_str())
    }

    fn step(&self, path: &Path) -> Option<Change> {
        let changes = &self.past.outcome.changes;
        self.has_step(path).then(|| changes.get(path))?
    }

    /// Where the old file of the step `change` is, if that is still in the workspace.
    pub(super) fn place<'b>(&self, change: &'b Change) -> Option<&'b Path> {
        let is_there = |_: &&Path| self.steps.get(change.path.as_os_str()) == Some(true);
        change.place().filter(is_there)
    }

    /// The places that steps take their old files from.
    fn places(&self) -> PathSet {
        let steps = self.past.outcome.changes.among(&self.steps);
        let places = steps.filter_map(|(change, is_there)| match change.content {
            Content::At(place) if is_there => Some(place),
            _ => None,
        });
        places.collect()
    }

    /// In order of path. Ignored files are among them only if they have left their place.
    pub fn blocked(&self) -> impl Iterator<Item = (Change, Obstacle)> {
        let is_missed = |change: &Change| {
            change.before.is_some() && change.after.is_none() || change.place().is_some()
        };
        let blocked = self.past.outcome.changes.among(&self.blocked);
        blocked.filter(move |(change, _)| !change.ignored || is_missed(change))
    }

    pub(super) fn warns(&self, path: &Path, warning: &Warning) -> bool {
        let all = self.warnings.get(path.as_os_str());
        all.is_some_and(|all| all.contains(warning))
    }

    /// Whether carrying it out leaves nothing that the session destroyed missing or spoilt.
    pub fn is_whole(&self) -> bool {
        let (mut warnings, mut losses) = (self.warnings.iter(), self.past.outcome.ignored_losses());
        self.blocked().next().is_none()
            && !warnings.any(|(_, all)| all.contains(&Warning::Written))
            && losses.all(|loss| loss.is_saved || loss.removal.is_none())
    }
}

/// The folders that the session gave a `.git`, each with the git directory that this leads to.
fn new_working_trees(past: &Past) -> Vec<(PathBuf, PathBuf)> {
    let changes = past.outcome.changes.iter();
    let new = changes.filter(|change| change.before.is_none() && change.path.ends_with(".git"));
    new.filter_map(|change| {
        let tree = change.path.parent()?;
        Some((tree.to_owned(), dot_git_target(tree)?))
    })
    .collect()
}

impl Planner<'_> {
    fn weigh(&mut self, change: &Change) {
        let (past, path) = (self.plan.past, change.path.as_path());
        // Later commits may build on new objects, and unused ones do no harm.
        if change.before.is_none() && self.is_object(path) && !self.is_in_new_repository(path) {
            return;
        }
        let condition = past.condition(&mut self.tree, path);
        let source = match condition {
            Condition::Changed if past.is_back(&mut self.tree, change) => return,
            Condition::Changed => Err(Obstacle::ChangedSince),
            _ => self.find_source(change),
        };
        match source {
            Ok(is_there) => self.plan.steps.insert(path.as_os_str(), is_there),
            Err(obstacle) => self.plan.blocked.insert(path.as_os_str(), obstacle),
        }
        if condition == Condition::Touched {
            self.warn(path, Warning::Touched);
        }
    }

    /// Finds what `change` is to be restored from, and says whether that is in the workspace.
    fn find_source(&mut self, change: &Change) -> Result<bool, Obstacle> {
        match (&change.content, &change.before) {
            (Content::Lost(loss), _) => return Err(Obstacle::Unsaved(*loss)),
            (Content::Nothing, Some(old)) if !can_make(old) => return Err(Obstacle::Special),
            (Content::Nothing, _) => return Ok(false),
            _ => {}
        }
        let past = self.plan.past;
        if past.place(&mut self.tree, change).is_some() {
            return Ok(true);
        }
        if past.backup(change).map_err(|_| Obstacle::ContentGone)?.1 {
            self.warn(&change.path, Warning::Written);
        }
        Ok(false)
    }

    fn warn(&mut self, path: &Path, warning: Warning) {
        self.plan.warnings.update(path.as_os_str(), |all| {
            if !all.contains(&warning) {
                all.push(warning);
            }
        });
    }

    /// Warns of each step at a path that somebody else changed while the session ran.
    fn find_others(&mut self) {
        let past = self.plan.past;
        let (store, outcome) = (past.store(), &past.outcome);
        let header = &outcome.header;
        let is_ours = |name: &str| {
            let name = whole(name);
            name == header.session || past.interrupted.as_deref().map(whole) == Some(name)
        };
        let filed = History::new(store)
            .during(header.started, outcome.ended, is_ours)
            .map(|mut other| {
                let listed = other.changes.drain().filter(|change| !change.ignored);
                let paths: PathSet = listed.map(|change| change.path).collect();
                (other.header, paths)
            });
        let running = running(crate::state_dir_of(store), &header.root);
        let running = running.into_iter().map(|other| (other.header, other.paths));
        let mut shared = PathSet::default();
        for (other, paths) in filed.chain(running) {
            for path in paths.keys().take_while(|_| !is_ours(&other.session)) {
                if self
                    .plan
                    .step(&path)
                    .is_some_and(|step| !is_dir(&step.after))
                {
                    shared.insert(path.as_os_str(), ());
                    self.warn(&path, Warning::Session(whole(&other.session).to_owned()));
                }
            }
        }
        for (path, _) in &outcome.notes.foreign {
            if !shared.contains_key(path) {
                self.warn(Path::new(path), Warning::Foreign);
            }
        }
    }

    /// Warns of the files that have to go unsaved for want of space.
    fn find_room(&mut self) {
        let (plan, moved) = (&self.plan, self.plan.places());
        let file = |state: State| state.filter(Node::is_file);
        let need = |(change, is_there): (Change, bool)| Need {
            restores: file(change.before)
                .filter(|_| !is_there)
                .map_or(0, |old| old.size),
            destroys: file(change.after).filter(|_| !moved.contains_key(change.path.as_os_str())),
            path: change.path,
        };
        let needs = || plan.past.outcome.changes.among(&plan.steps).map(need);
        for path in space::to_discard(&self.tree, crate::state_dir_of(plan.past.store()), needs) {
            self.warn(&path, Warning::Discarded);
        }
        // What only moves back loses nothing.
        for path in moved.keys() {
            if let Some(warnings) = self.plan.warnings.get_mut(path.as_os_str()) {
                warnings.retain(|warning| *warning != Warning::Touched);
            }
        }
    }

    /// Blocks the steps that depend on blocked ones. Says whether there were any.
    fn weigh_together(&mut self) -> bool {
        self.keep_filled_directories();
        let (past, steps) = (self.plan.past, self.plan.steps.clone());
        let changes = &past.outcome.changes;
        for (change, _) in changes.among(&steps) {
            progress::advance(1);
            let was_removed = change.before.is_some() && change.after.is_none();
            if was_removed && !self.can_have_folder(&change.path) {
                self.block(&change.path, Obstacle::NoFolder);
            }
        }
        let taken = self.plan.places();
        for change in changes.iter() {
            if let Some(place) = change.place()
                && !taken.contains_key(place.as_os_str())
                && self.plan.has_step(place)
                && past.backup(&change).is_err()
            {
                self.block(place, Obstacle::OnlyCopy);
            }
        }
        self.keep_repositories_whole();
        std::mem::take(&mut self.has_blocked)
    }

    /// Blocks the removal of directories in which something stays.
    fn keep_filled_directories(&mut self) {
        // Somebody else's file that the session took from a new directory goes back into it.
        let (mut refilled, mut leaving) = (PathSet::default(), PackedMap::default());
        for change in self.plan.steps() {
            if is_dir(&change.after) && !is_dir(&change.before) {
                leaving.insert(change.path.as_os_str(), change.before.is_none());
            } else if change.before.is_some()
                && change.after.is_none()
                && (!change.ignored || change.content != Content::Nothing)
            {
                let mut dirs = change.path.ancestors().skip(1);
                dirs.all(|dir| refilled.insert_new(dir.as_os_str(), ()));
            }
        }
        for (dir, is_new) in leaving.iter_back() {
            progress::advance(1);
            let children = self.tree.list(&dir);
            let goes = |name: &OsStr| {
                let step = self.plan.step(&dir.join(name));
                step.is_some_and(|step| step.before.is_none())
            };
            if is_new && refilled.contains_key(dir.as_os_str())
                || !children.is_ok_and(|children| children.iter().all(|child| goes(&child.name)))
            {
                self.block(&dir, Obstacle::NotEmpty);
            }
        }
    }

    /// Blocks the steps in each git directory in which something that matters stays.
    fn keep_repositories_whole(&mut self) {
        let outcome = &self.plan.past.outcome;
        let mut stuck = HashSet::new();
        for path in self.plan.blocked.keys() {
            if let Some(git_dir) = outcome.git_dir_of(&path)
                && (!self.is_object(&path) || self.is_in_new_repository(&path))
            {
                stuck.insert(git_dir.to_owned());
            }
        }
        if stuck.is_empty() {
            return;
        }
        for (change, _) in outcome.changes.among(&self.plan.steps.clone()) {
            // What was deleted from the objects can always go back.
            let adds_object = self.is_object(&change.path) && change.after.is_none();
            let git_dir = outcome.git_dir_of(&change.path);
            if !adds_object && git_dir.is_some_and(|git_dir| stuck.contains(git_dir)) {
                self.block(&change.path, Obstacle::Repository);
            }
        }
    }

    /// Whether the folder of `path` will be there, or can be made. A part of a git directory cannot.
    fn can_have_folder(&mut self, path: &Path) -> bool {
        let git_dir = self.plan.past.outcome.git_dir_of(path);
        let may_make = git_dir.is_none_or(|git_dir| git_dir == path);
        for dir in path.ancestors().skip(1) {
            if let Some(step) = self.plan.step(dir) {
                return is_dir(&step.before);
            }
            match self.tree.state(dir) {
                Ok(None) if may_make && !self.plan.blocked.contains_key(dir.as_os_str()) => {}
                state => return state.is_ok_and(|state| is_dir(&state)),
            }
        }
        false
    }

    /// Blocks the removals in those of `trees` whose git directories stay. Says whether there were any.
    fn keep_working_trees(&mut self, trees: &[(PathBuf, PathBuf)]) -> bool {
        for (tree, git_dir) in trees {
            let plan = &mut self.plan;
            if plan.blocked.contains_key(git_dir.as_os_str())
                && plan.kept_trees.insert(tree.clone())
            {
                let inside = plan.steps.beneath(tree.as_os_str()).map(|(path, _)| path);
                let is_new = |path: &PathBuf| plan.step(path).is_some_and(|it| it.before.is_none());
                let new: PathSet = inside.chain([tree.clone()]).filter(is_new).collect();
                for path in new.keys() {
                    self.block(&path, Obstacle::WorkingTree);
                }
            }
        }
        std::mem::take(&mut self.has_blocked)
    }

    fn block(&mut self, path: &Path, obstacle: Obstacle) {
        if self.plan.steps.remove(path.as_os_str()).is_some() {
            self.plan.blocked.insert(path.as_os_str(), obstacle);
            self.has_blocked = true;
        }
    }

    fn is_object(&self, path: &Path) -> bool {
        self.plan.past.outcome.is_object(path)
    }

    fn is_in_new_repository(&self, path: &Path) -> bool {
        let outcome = &self.plan.past.outcome;
        let objects = outcome
            .git_dir_of(path)
            .map(|git_dir| git_dir.join("objects"));
        objects
            .and_then(|objects| outcome.change_at(&objects))
            .is_some_and(|change| !is_dir(&change.before))
    }
}

fn can_make(node: &Node) -> bool {
    use rustix::fs::FileType::{Directory, Fifo, Symlink};
    matches!(node.kind(), Directory | Fifo | Symlink)
}
