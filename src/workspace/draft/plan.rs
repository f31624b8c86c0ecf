//! What an apply would do to the checkout as it is now. It looks only at the paths that the draft
//! has touched.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cordon_policy::View;
use rustix::fs::FileType;

use super::applied::Applied;
use super::contents::Contents;
use super::merge::{Committed, Conflict, Outcome, Versions};
use super::repositories::{self, Part, is_configuration};
use super::store::Problem;
use crate::journal::ignored::Ignored;
use crate::state::{Inode, Node, State, look_alike};
use crate::{Doing, Error, Workspace};

/// What the user has said is to become of conflicts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    Draft,
    Checkout,
    /// Text gets both versions, between git's markers.
    Markers,
}

pub struct Request<'a> {
    pub workspace: &'a Workspace,
    /// The rules of an ordinary run.
    pub view: &'a View,
    /// Only these and what lies beneath them, unless there are none.
    pub paths: &'a [PathBuf],
    pub settlement: Option<Settlement>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub path: PathBuf,
    /// What the checkout has.
    pub before: State,
    /// What the draft has, with the mode that is to be set.
    pub after: State,
    /// The content, where that is not the draft's.
    pub merged: Option<Vec<u8>>,
    pub conflict: Option<Conflict>,
    /// Why the policy is going to refuse it. Fit for a terminal.
    pub refusal: Option<String>,
    /// The outermost path at or above it that git ignores.
    pub ignored: Option<PathBuf>,
    /// The outermost git directory that it is or lies in.
    pub git_dir: Option<PathBuf>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Parents come first.
    pub changes: Vec<Change>,
    /// Conflicts in which the checkout's version stays, by the user's word.
    pub declined: Vec<PathBuf>,
    /// Build output that both sides have changed. The checkout's stays.
    pub outdated: Vec<PathBuf>,
    /// Files of the checkout that equal one which has several names in the draft.
    pub twins: HashMap<Inode, PathBuf>,
    /// The folders above the changes that their owner may not write in, with their modes.
    pub locked: BTreeMap<PathBuf, u32>,
}

type Changes = BTreeMap<OsString, Change>;

fn is_dir(state: &State) -> bool {
    state.as_ref().is_some_and(Node::is_dir)
}

impl Change {
    /// Whether what stands there has to go before anything else can.
    pub fn removes(&self) -> bool {
        self.before.is_some() && (self.after.is_none() || is_dir(&self.before) != self.is_dir())
    }

    pub fn is_dir(&self) -> bool {
        is_dir(&self.after)
    }

    /// Whether it destroys a file in an ignored folder, of which the journal keeps no copy.
    pub fn is_for_good(&self) -> bool {
        let is_file = self.before.as_ref().is_some_and(Node::is_file);
        is_file && self.ignored.as_ref().is_some_and(|top| *top != self.path)
    }
}

impl Contents {
    pub fn plan(&mut self, request: &Request<'_>, committed: Committed<'_>) -> Result<Plan, Error> {
        let mut plan = Plan::default();
        let mut changes = self.weigh_all(request, committed, &mut plan)?;
        drop_lone_indexes(&mut changes);
        for wanted in request.paths {
            let found = changes.values().map(|change| &change.path);
            if !found.chain(&plan.declined).any(|it| it.starts_with(wanted)) {
                let name = self.dir.file_name().unwrap_or_default().to_string_lossy();
                return Err(Problem::Untouched(name.into(), wanted.clone()).into());
            }
        }
        self.add_parents(request, &mut changes, &mut plan)?;
        for change in changes.values_mut() {
            let part = repositories::locate(request.workspace, &change.path).0;
            let judges = (request.view, &request.workspace.host);
            change.refusal = self.refusal(judges, (&change.path, part), &change.after);
        }
        self.keep_full_folders(request, &mut changes, &mut plan)?;
        plan.changes = changes.into_values().collect();
        self.checkout.relock();
        Ok(plan)
    }

    fn weigh_all(
        &mut self,
        request: &Request<'_>,
        committed: Committed<'_>,
        plan: &mut Plan,
    ) -> Result<Changes, Error> {
        let (workspace, wanted) = (request.workspace, request.paths);
        let own = workspace.git_dir.iter().chain(&workspace.common_dir);
        let parser = workspace.host.parser.clone();
        // By the checkout's rules, so that a draft cannot hide its work by ignoring it.
        let mut ignored = Ignored::new(workspace.root.clone(), own.cloned().collect(), parser);
        let mut changes = Changes::new();
        let applied = Applied::read(&self.dir)?;
        for (path, base) in self.bases.paths.clone() {
            let path = Path::new(&path);
            let (part, git_dir) = repositories::locate(workspace, path);
            let is_wanted = wanted.is_empty() || wanted.iter().any(|top| path.starts_with(top));
            if part == Part::State || !is_wanted {
                continue;
            }
            let (drafted, present) = (self.drafted(path)?, self.present(path)?);
            let is_file = drafted.as_ref().is_some_and(Node::is_file);
            let is_left_out = match part {
                Part::Object => !is_file || present.is_some(),
                Part::Setting => drafted.is_none(),
                _ => drafted.as_ref().map(Node::kind) == Some(FileType::Socket),
            };
            if is_left_out {
                continue;
            }
            let base = applied.base_if_undone(path, &present).unwrap_or(base);
            let is_folder = is_dir(&drafted) || drafted.is_none() && is_dir(&present);
            let is_ignored = ignored.check(&mut self.checkout, path, is_folder, present.is_some());
            let is_output = is_ignored && ignored.is_in_ignored_dir(path);
            let versions = Versions {
                path,
                base: &base,
                drafted: &drafted,
                present: &present,
            };
            let may_merge = !is_output && (git_dir.is_none() || is_configuration(path));
            let outcome = match part {
                Part::Object => Outcome::Take,
                Part::WorkTree if !is_ignored => self.weigh(&versions, may_merge, committed)?,
                _ => self.weigh(&versions, may_merge, &mut |_, _| None)?,
            };
            let mut above = path.ancestors().skip(1);
            let top = above.find(|dir| is_output && !ignored.is_in_ignored_dir(dir));
            let mut change = Change {
                path: path.to_owned(),
                before: present,
                after: drafted,
                merged: None,
                conflict: None,
                refusal: None,
                ignored: top.or(is_ignored.then_some(path)).map(Path::to_owned),
                git_dir,
            };
            let mut merged = None;
            match outcome {
                Outcome::Same => {
                    let linked = change.after.filter(|it| it.is_file() && it.links > 1);
                    plan.twins.extend(linked.map(|it| (it.inode, change.path)));
                    continue;
                }
                Outcome::Keep => continue,
                Outcome::Take => {}
                Outcome::Merge(mode, bytes) => merged = Some((mode, bytes)),
                Outcome::Conflict(_, None) if is_ignored && self.is_product(path, is_output) => {
                    plan.outdated.push(change.path);
                    continue;
                }
                Outcome::Conflict(conflict, marked) => match request.settlement {
                    Some(Settlement::Draft) => {}
                    Some(Settlement::Checkout) => {
                        plan.declined.push(change.path);
                        continue;
                    }
                    Some(Settlement::Markers) if marked.is_some() && part == Part::WorkTree => {
                        merged = marked
                    }
                    _ => (merged, change.conflict) = (marked, Some(conflict)),
                },
            }
            if let (Some((mode, bytes)), Some(after)) = (merged, &mut change.after) {
                let is_kept = change.before.as_ref().is_some_and(|it| it.mode == mode)
                    && super::contents::read(&mut self.checkout, path).as_ref() == Some(&bytes);
                if is_kept {
                    continue;
                }
                (after.mode, after.size) = (mode, bytes.len() as u64);
                change.merged = Some(bytes);
            }
            changes.insert(path.into(), change);
        }
        Ok(changes)
    }

    /// Whether an ignored file is one that a build makes: it lies in an ignored folder, or is no text.
    fn is_product(&mut self, path: &Path, is_in_ignored_folder: bool) -> bool {
        let mut text =
            || super::contents::read(&mut self.upper, path).filter(|it| !it.contains(&0));
        is_in_ignored_folder || text().is_none()
    }

    /// Adds the folders that the changes need and the checkout lacks, and notes the locked ones.
    fn add_parents(
        &mut self,
        request: &Request<'_>,
        changes: &mut Changes,
        plan: &mut Plan,
    ) -> Result<(), Error> {
        // Each folder above a change, and whether something is to be put beneath it.
        let mut parents = BTreeMap::<PathBuf, bool>::new();
        for change in changes.values() {
            let fills = change.after.is_some();
            let above = change.path.ancestors().skip(1);
            for dir in above.take_while(|dir| self.checkout.covers(dir)) {
                if parents.get(dir).is_some_and(|known| *known || !fills) {
                    break;
                }
                parents.insert(dir.to_owned(), fills);
            }
        }
        let mut declined = BTreeSet::from_iter(plan.declined.iter().chain(&plan.outdated).cloned());
        for (path, is_filled) in parents {
            let before = self.present(&path)?;
            if let Some(dir) = before.as_ref().filter(|node| node.is_dir()) {
                let is_locked = dir.mode & 0o300 != 0o300;
                plan.locked
                    .extend(is_locked.then_some((path, dir.permissions())));
                continue;
            } else if !is_filled || changes.contains_key(path.as_os_str()) {
                continue;
            }
            let base = self.bases.get(&path);
            let is_free = before.is_none()
                || base.is_some_and(|it| it.is_certain && super::bases::is_as(&it.node, &before))
                || request.settlement == Some(Settlement::Draft);
            if !is_free && request.settlement == Some(Settlement::Checkout) {
                declined.insert(path.clone());
            }
            let change = Change {
                after: self.drafted(&path)?,
                before,
                merged: None,
                conflict: (!is_free).then_some(Conflict::FileForFolder),
                refusal: None,
                ignored: None,
                git_dir: repositories::locate(request.workspace, &path).1,
                path: path.clone(),
            };
            changes.insert(path.into(), change);
        }
        changes.retain(|path, _| {
            let is_declined = Path::new(path).ancestors().any(|it| declined.contains(it));
            plan.declined.extend(is_declined.then(|| path.into()));
            !is_declined
        });
        Ok(())
    }

    /// A folder is removed only if all that it holds is.
    fn keep_full_folders(
        &mut self,
        request: &Request<'_>,
        changes: &mut Changes,
        plan: &mut Plan,
    ) -> Result<(), Error> {
        let doomed = changes
            .values()
            .filter(|it| is_dir(&it.before) && it.removes());
        for path in Vec::from_iter(doomed.rev().map(|change| change.path.clone())) {
            let goes = |name: &OsStr| {
                let change = changes.get(path.join(name).as_os_str());
                change.is_some_and(|it| it.after.is_none() && it.refusal.is_none())
            };
            let children = self.checkout.list(&path).doing("list", &path)?;
            if children.iter().all(|child| goes(&child.name)) {
                continue;
            }
            match changes.remove(path.as_os_str()) {
                Some(change) if change.after.is_none() => {}
                _ if request.settlement == Some(Settlement::Checkout) => plan.declined.push(path),
                change => changes.extend(change.map(|change| {
                    let conflict = Some(Conflict::FileForFolder);
                    (path.into(), Change { conflict, ..change })
                })),
            }
        }
        Ok(())
    }

    /// Takes what has been `applied` of `plan` out of the draft's changes.
    pub fn note_applied(&mut self, plan: &Plan, applied: &[&Change]) -> Result<(), Error> {
        let mut earlier = Applied::read(&self.dir)?;
        for change in applied {
            let (path, before) = (&change.path, &change.before);
            let base = earlier.base_if_undone(path, before);
            let base = base.or_else(|| self.bases.get(path).cloned());
            // What is held has left the checkout as it was.
            let has_arrived = !look_alike(before, &self.present(path)?);
            if let Some(base) = base.filter(|_| has_arrived) {
                earlier.note(path, before.clone(), base);
            }
            self.rebase(path, change.merged.is_none())?;
        }
        earlier.write(&self.dir)?;
        for path in &plan.declined {
            self.rebase(path, false)?;
        }
        self.write_bases()
    }
}

/// `git status` rewrites an index. One that is all that has changed in its git directory is no work.
fn drop_lone_indexes(changes: &mut Changes) {
    let is_index = |change: &&Change| change.git_dir.is_some() && change.path.ends_with("index");
    let is_lone = |index: &&Change| {
        let dir = index.path.parent().unwrap_or(&index.path).join("");
        let after = changes.range(dir.clone().into_os_string()..);
        let inside = after.take_while(|(_, other)| other.path.starts_with(&dir));
        index.before.is_some() && index.after.is_some() && inside.take(2).count() == 1
    };
    let lone = changes.values().filter(is_index).filter(is_lone);
    for path in Vec::from_iter(lone.map(|index| index.path.clone())) {
        changes.remove(path.as_os_str());
    }
}
