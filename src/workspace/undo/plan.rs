//! Decides which of a session's changes can be taken back without losing later work.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use crate::git::layout::dot_git_target;
use crate::history::{Change, Condition, Content, History, Past, whole};
use crate::journal::{FILE_BUDGET, Loss, SESSION_BUDGET};
use crate::running;
use crate::state::{Node, State};
use crate::tree::Tree;

use super::space::{self, Need};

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
    /// It is in the working tree of a new repository or worktree whose git directory stays.
    WorkingTree,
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
                f.write_str("git ignores it, so its old content was not kept")
            }
            Self::ContentGone => f.write_str("it was moved, and has changed since"),
            Self::OnlyCopy => f.write_str("it cannot go back to where it was moved from"),
            Self::Special => f.write_str("a socket or a device cannot be made again"),
            Self::Repository => f.write_str("the repository has changed since"),
            Self::WorkingTree => f.write_str("it is the working tree of a repository that stays"),
        }
    }
}

/// What the user should know before a step is taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Warning {
    /// This session changed the path too.
    Session(String),
    /// Somebody else did, while the session ran.
    Foreign,
    Touched,
    /// Somebody else has written the old file.
    Written,
    /// There is no room to save what is there now.
    Discarded,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Session(name) => {
                return write!(f, "session {name} also changed it, and that change may go too");
            }
            Self::Foreign => "you or another program also changed it during the session, and that change does not come back",
            Self::Touched => "it may have changed since",
            Self::Written => "another program wrote to the old file, so it does not come back as it was",
            Self::Discarded => "the disk is full, so what is there now cannot be brought back",
        })
    }
}

pub struct Plan<'a> {
    pub past: &'a Past,
    /// In order of path.
    pub steps: Vec<&'a Change>,
    /// In order of path. Ignored files are among them only if they have left their place.
    pub blocked: Vec<(&'a Change, Obstacle)>,
    pub warnings: BTreeMap<&'a Path, Vec<Warning>>,
    /// The working trees in which all that is new stays.
    pub kept_trees: HashSet<&'a Path>,
    /// For each step whose old file is still in the workspace, where it is.
    pub(super) places: HashMap<&'a Path, &'a Path>,
}

struct Planner<'a> {
    past: &'a Past,
    tree: Tree,
    steps: BTreeMap<&'a Path, &'a Change>,
    blocked: BTreeMap<&'a Path, (&'a Change, Obstacle)>,
    warnings: BTreeMap<&'a Path, Vec<Warning>>,
    places: HashMap<&'a Path, &'a Path>,
    kept_trees: HashSet<&'a Path>,
}

impl<'a> Plan<'a> {
    pub fn new(past: &'a Past) -> Self {
        let mut planner = Planner {
            past,
            tree: past.tree(),
            steps: BTreeMap::new(),
            blocked: BTreeMap::new(),
            warnings: BTreeMap::new(),
            places: HashMap::new(),
            kept_trees: HashSet::new(),
        };
        for change in select(past) {
            planner.weigh(change);
        }
        let new_trees = new_working_trees(past);
        while planner.weigh_together() || planner.keep_working_trees(&new_trees) {}
        planner.find_others();
        planner.find_room();
        let Planner {
            steps,
            blocked,
            mut warnings,
            places,
            kept_trees,
            ..
        } = planner;
        // Somebody else's change that the session carried off is told of at its old path.
        warnings.retain(|path, all| {
            steps.contains_key(path)
                || !blocked.contains_key(path) && all.contains(&Warning::Foreign)
        });
        let is_missed = |change: &Change| {
            change.before.is_some() && change.after.is_none() || change.place().is_some()
        };
        let blocked = blocked.into_values();
        Self {
            past,
            steps: steps.into_values().collect(),
            blocked: blocked
                .filter(|(change, _)| !change.ignored || is_missed(change))
                .collect(),
            warnings,
            kept_trees,
            places,
        }
    }

    pub(super) fn warns(&self, path: &Path, warning: &Warning) -> bool {
        self.warnings
            .get(path)
            .is_some_and(|all| all.contains(warning))
    }

    /// Whether carrying it out leaves nothing that the session destroyed missing or spoilt.
    pub fn is_whole(&self) -> bool {
        let mut losses = self.past.outcome.ignored_losses();
        self.blocked.is_empty()
            && !self
                .warnings
                .values()
                .flatten()
                .any(|it| *it == Warning::Written)
            && losses.all(|loss| loss.is_saved || loss.removal.is_none())
    }
}

/// The folders that the session gave a `.git`, each with the git directory that this leads to.
fn new_working_trees(past: &Past) -> Vec<(&Path, PathBuf)> {
    let changes = past.outcome.changes.iter();
    let new = changes.filter(|change| change.before.is_none() && change.path.ends_with(".git"));
    new.filter_map(|change| change.path.parent())
        .filter_map(|tree| Some((tree, dot_git_target(tree)?)))
        .collect()
}

/// The changes that an undo is about, in order of path. An ignored one is among them if it has a
/// backup, if its directory appears or disappears, or if its file has moved, other than within
/// ignored directories that stay.
fn select(past: &Past) -> Vec<&Change> {
    let outcome = &past.outcome;
    let mut chosen = HashSet::<&Path>::new();
    let gone = outcome.ignored_losses().filter(|it| it.removal.is_some());
    let gone: HashSet<_> = gone.map(|loss| loss.path).collect();
    let arrivals: HashSet<_> = outcome.ignored_arrivals().map(|it| &it.path).collect();
    loop {
        let count = chosen.len();
        for change in &outcome.changes {
            let path = change.path.as_path();
            let goes_along = || {
                let parent = path.parent().filter(|parent| chosen.contains(parent));
                let parent = parent.and_then(|parent| outcome.change_at(parent));
                parent.is_some_and(|parent| is_dir(&parent.before) != is_dir(&parent.after))
            };
            let is_chosen = match &change.content {
                _ if !change.ignored => true,
                Content::Lost(_) => false,
                Content::At(place) => {
                    chosen.contains(place.as_path())
                        || arrivals.contains(place)
                        || goes_along()
                        || path.ancestors().any(|top| gone.contains(top))
                }
                Content::Saved => outcome.git_dir_of(path).is_none() || goes_along(),
                Content::Nothing => goes_along(),
            };
            if is_chosen && chosen.insert(path) && change.before.is_some() {
                let dirs = path
                    .ancestors()
                    .skip(1)
                    .map_while(|dir| outcome.change_at(dir));
                let removed = dirs.take_while(|dir| dir.ignored && !is_dir(&dir.after));
                chosen.extend(removed.map(|dir| dir.path.as_path()));
            }
        }
        if chosen.len() == count {
            let changes = outcome.changes.iter();
            return changes
                .filter(|change| chosen.contains(change.path.as_path()))
                .collect();
        }
    }
}

impl<'a> Planner<'a> {
    fn weigh(&mut self, change: &'a Change) {
        let (past, path) = (self.past, change.path.as_path());
        // Later commits may build on new objects, and unused ones do no harm.
        if change.before.is_none() && self.is_object(path) && !self.is_in_new_repository(path) {
            return;
        }
        let condition = past.condition(&mut self.tree, path);
        if condition == Condition::Changed && past.is_back(&mut self.tree, change) {
            return;
        }
        let obstacle = (condition == Condition::Changed).then_some(Obstacle::ChangedSince);
        match obstacle.or_else(|| self.find_source(change)) {
            Some(obstacle) => drop(self.blocked.insert(path, (change, obstacle))),
            None => drop(self.steps.insert(path, change)),
        }
        if condition == Condition::Touched {
            self.warn(path, Warning::Touched);
        }
    }

    /// Finds what `change` is to be restored from, or says why there is nothing.
    fn find_source(&mut self, change: &'a Change) -> Option<Obstacle> {
        match (&change.content, &change.before) {
            (Content::Lost(loss), _) => return Some(Obstacle::Unsaved(*loss)),
            (Content::Nothing, Some(old)) if !can_make(old) => return Some(Obstacle::Special),
            (Content::Nothing, _) => return None,
            _ => {}
        }
        if let Some(place) = self.past.place(&mut self.tree, change) {
            self.places.insert(&change.path, place);
            return None;
        }
        match self.past.backup(change) {
            Ok((_, true)) => self.warn(&change.path, Warning::Written),
            Ok(_) => {}
            Err(_) => return Some(Obstacle::ContentGone),
        }
        None
    }

    fn warn(&mut self, path: &'a Path, warning: Warning) {
        let warnings = self.warnings.entry(path).or_default();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Warns of each step at a path that somebody else changed while the session ran.
    fn find_others(&mut self) {
        let (store, outcome) = (self.past.store(), &self.past.outcome);
        let header = &outcome.header;
        let filed = History::new(store)
            .during(header.started, outcome.ended)
            .map(|other| {
                let listed = other.changes.into_iter().filter(|change| !change.ignored);
                (other.header, listed.map(|change| change.path).collect())
            });
        let running = running(crate::state_dir_of(store), &header.root);
        let running = running.into_iter().map(|other| (other.header, other.paths));
        let mut shared = HashSet::new();
        for (other, paths) in filed
            .collect::<Vec<(_, Vec<_>)>>()
            .into_iter()
            .chain(running)
        {
            let is_resumed =
                self.past.interrupted.as_deref().map(whole) == Some(whole(&other.session));
            if is_resumed || whole(&other.session) == header.session {
                continue;
            }
            for path in paths {
                if let Some(&step) = self
                    .steps
                    .get(path.as_path())
                    .filter(|step| !is_dir(&step.after))
                {
                    shared.insert(step.path.as_path());
                    self.warn(
                        &step.path,
                        Warning::Session(whole(&other.session).to_owned()),
                    );
                }
            }
        }
        for (path, _) in &outcome.notes.foreign {
            if !shared.contains(Path::new(path)) {
                self.warn(Path::new(path), Warning::Foreign);
            }
        }
    }

    /// Warns of the files that have to go unsaved for want of space.
    fn find_room(&mut self) {
        let moved = self.steps.keys().filter_map(|path| self.places.get(path));
        let moved: HashSet<_> = moved.copied().collect();
        let size = |state: &'a State| state.as_ref().filter(|node| node.is_file());
        let needs = self.steps.iter().map(|(&path, change)| Need {
            path,
            restores: size(&change.before)
                .filter(|_| !self.places.contains_key(path))
                .map_or(0, |old| old.size),
            destroys: size(&change.after).filter(|_| !moved.contains(path)),
        });
        let needs: Vec<_> = needs.collect();
        for path in space::to_discard(&self.tree, crate::state_dir_of(self.past.store()), &needs) {
            self.warn(path, Warning::Discarded);
        }
        // What only moves back loses nothing.
        for path in moved {
            if let Some(warnings) = self.warnings.get_mut(path) {
                warnings.retain(|warning| *warning != Warning::Touched);
            }
        }
    }

    /// Blocks the steps that depend on blocked ones. Says whether there were any.
    fn weigh_together(&mut self) -> bool {
        let outcome = &self.past.outcome;
        let count = self.blocked.len();
        let steps: Vec<_> = self.steps.values().copied().collect();
        // Somebody else's file that the session took from a new directory goes back into it.
        let refilled: HashSet<_> = steps
            .iter()
            .filter(|change| change.before.is_some() && change.after.is_none())
            .filter(|change| !change.ignored || change.content != Content::Nothing)
            .flat_map(|change| change.path.ancestors())
            .collect();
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
            if change.before.is_none() && refilled.contains(change.path.as_path())
                || !children.is_ok_and(|children| children.iter().all(|child| goes(&child.name)))
            {
                self.block(change, Obstacle::NotEmpty);
            }
        }
        for change in steps
            .iter()
            .filter(|change| change.before.is_some() && change.after.is_none())
        {
            if !self.can_have_folder(&change.path) {
                self.block(change, Obstacle::NoFolder);
            }
        }
        let taken = self.steps.keys().filter_map(|path| self.places.get(path));
        let taken: HashSet<_> = taken.copied().collect();
        for change in &outcome.changes {
            if let Some(place) = change.place().filter(|place| !taken.contains(place))
                && let Some(&holder) = self.steps.get(place)
                && self.past.backup(change).is_err()
            {
                self.block(holder, Obstacle::OnlyCopy);
            }
        }
        let mut stuck = HashMap::new();
        for &(change, _) in self.blocked.values() {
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

    /// Whether the folder of `path` will be there, or can be made. A part of a git directory cannot.
    fn can_have_folder(&mut self, path: &Path) -> bool {
        let git_dir = self.past.outcome.git_dir_of(path);
        let may_make = git_dir.is_none_or(|git_dir| git_dir == path);
        for dir in path.ancestors().skip(1) {
            if let Some(step) = self.steps.get(dir) {
                return is_dir(&step.before);
            }
            match self.tree.state(dir) {
                Ok(None) if may_make && !self.blocked.contains_key(dir) => {}
                state => return state.is_ok_and(|state| is_dir(&state)),
            }
        }
        false
    }

    /// Blocks the removals in those of `trees` whose git directories stay. Says whether there were any.
    fn keep_working_trees(&mut self, trees: &[(&'a Path, PathBuf)]) -> bool {
        let count = self.blocked.len();
        for (tree, git_dir) in trees {
            if self.blocked.contains_key(git_dir.as_path()) && self.kept_trees.insert(tree) {
                let steps = self.steps.range(*tree..).map(|(_, &change)| change);
                let inside = steps.take_while(|change| change.path.starts_with(tree));
                let new: Vec<_> = inside.filter(|change| change.before.is_none()).collect();
                for change in new {
                    self.block(change, Obstacle::WorkingTree);
                }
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
        self.past.outcome.is_object(path)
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
