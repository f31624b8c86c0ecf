//! Makes one session of several parts.
//!
//! Each command of a live session has a journal of its own, named `SESSION.N`, and the agent has
//! `SESSION.0`. They overlap in time, so the order of two changes at one path is read from the states
//! that they began and ended with. An undo that was interrupted is joined to its session in the same
//! way, which leaves what is still to do.
//!
//! Content is followed from part to part, and gets a number of its own in place of its inode's,
//! since those are used again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::outcome::{Change, Content, Digest, Outcome, Version, digest, version, whole};
use crate::journal::Loss;
use crate::state::{Inode, Node, State, Time, look_alike};

pub struct Part {
    pub dir: PathBuf,
    pub outcome: Outcome,
    pub is_undo: bool,
}

/// A file at one moment. No program can forge the time of change, and any write moves it.
type Moment = (Version, Time);

fn moment(node: &Node) -> Moment {
    (version(node), node.changed)
}

/// What the parts know of each content.
#[derive(Default)]
struct Contents {
    ids: HashMap<Moment, Inode>,
    /// Where parts have left old content. A `chmod` or a link there does not make it another.
    held: HashMap<(PathBuf, Version), Inode>,
    saved: HashMap<Inode, PathBuf>,
    /// Where the time of change has moved unrecorded, as in a part that overlaps, these may help.
    saved_alike: HashMap<Version, PathBuf>,
    /// Copies of what had only been moved.
    spares: HashMap<Inode, PathBuf>,
    lost: HashMap<Inode, Loss>,
    digests: HashMap<Inode, Digest>,
}

impl Contents {
    fn id(&mut self, node: &Node) -> Inode {
        let (device, number) = (u64::MAX, self.ids.len() as u64);
        *self
            .ids
            .entry(moment(node))
            .or_insert(Inode { device, number })
    }

    fn learn(&mut self, Part { dir, outcome, .. }: &Part) {
        let (count, mut held) = (outcome.changes.len(), Vec::new());
        for (index, change) in outcome
            .changes
            .iter()
            .chain(&outcome.bystanders)
            .enumerate()
        {
            let Some(old) = file(&change.before) else {
                continue;
            };
            if let Some(id) = self.held.remove(&(change.path.clone(), version(old))) {
                self.ids.entry(moment(old)).or_insert(id);
            }
            let (id, backup) = (self.id(old), dir.join(old.inode.backup_name()));
            let holder = match &change.content {
                _ if index >= count => Some(change).filter(|change| change.stays()),
                Content::At(place) => outcome.change_at(place),
                _ => None,
            };
            if let Some(holder) = holder
                && let Some(new) = file(&holder.after)
                && new.size == old.size
            {
                self.ids.entry(moment(new)).or_insert(id);
                held.push(((holder.path.clone(), version(new)), id));
            }
            match change.content {
                Content::Saved => {
                    self.saved_alike
                        .entry(version(old))
                        .or_insert(backup.clone());
                    self.saved.entry(id).or_insert(backup);
                }
                Content::Lost(loss) => drop(self.lost.insert(id, loss)),
                _ if holder.is_some_and(|holder| holder.ignored && !change.ignored) => {
                    self.spares.entry(id).or_insert(backup);
                }
                _ => {}
            }
        }
        self.held.extend(held);
        for (path, digest) in &outcome.notes.digests {
            let change = outcome.change_at(Path::new(path));
            if let Some(new) = change.and_then(|change| file(&change.after)) {
                let id = self.id(new);
                self.digests.insert(id, *digest);
            }
        }
    }

    /// Where the content `id` is now, and its backup if it may have one.
    fn locate(
        &self,
        id: Inode,
        old: &Node,
        holder: Option<&(PathBuf, Time)>,
    ) -> (Content, Option<&PathBuf>) {
        let (alike, spare) = (self.saved_alike.get(&version(old)), self.spares.get(&id));
        if let Some(backup) = self.saved.get(&id) {
            return (Content::Saved, Some(backup));
        }
        match (holder, spare.filter(|spare| spare.exists()).or(alike)) {
            (Some((place, modified)), _) if *modified == old.modified || alike.is_none() => {
                (Content::At(place.clone()), spare)
            }
            (_, Some(backup)) => (Content::Saved, Some(backup)),
            _ => (
                Content::Lost(*self.lost.get(&id).unwrap_or(&Loss::CopyFailed)),
                None,
            ),
        }
    }
}

fn file(state: &State) -> Option<&Node> {
    state.as_ref().filter(|node| node.is_file())
}

/// What has happened at one path so far.
struct Chain {
    net: Change,
    /// Each state that a part has left.
    left: Vec<State>,
    ended: Time,
    /// Some part did more than touch it.
    is_changed: bool,
    has_overlap: bool,
    /// It changed between two parts.
    gap: Option<Time>,
}

impl Chain {
    fn extend(&mut self, change: &Change, part: &Part) {
        let started = part.outcome.header.started;
        let overlaps = !part.is_undo && !self.left.is_empty() && started < self.ended;
        let follows_another = self
            .left
            .iter()
            .any(|state| look_alike(state, &change.before));
        let is_recent = |node: &Node| node.changed.min(node.modified) >= started;
        let made_it = change.before.is_none() && self.net.before.as_ref().is_some_and(is_recent);
        if overlaps && (!follows_another || made_it) {
            self.net.before = change.before.clone();
        }
        if let (Some(left), Some(found)) = (self.left.last(), &change.before)
            && !part.is_undo
        {
            let left = left.as_ref().map_or((0, 0), |node| node.changed);
            self.gap = self.gap.or(found.changed_after(left));
        }
        self.has_overlap |= overlaps;
        self.left.push(change.after.clone());
        self.net.ignored &= change.ignored;
        (self.net.after, self.net.doubtful) = (change.after.clone(), change.doubtful);
        self.ended = part.outcome.ended;
    }
}

/// `parts` are in the order in which they ended, and there is at least one. Gives each content's
/// backup too.
pub fn join(parts: Vec<Part>) -> (Outcome, HashMap<Inode, PathBuf>) {
    let (mut chains, mut contents) = (BTreeMap::<OsString, Chain>::new(), Contents::default());
    for part in &parts {
        contents.learn(part);
        let Outcome {
            changes,
            bystanders,
            ..
        } = &part.outcome;
        for (index, change) in changes.iter().chain(bystanders).enumerate() {
            let chain = chains
                .entry(change.path.clone().into())
                .or_insert_with(|| Chain {
                    net: change.clone(),
                    left: Vec::new(),
                    ended: part.outcome.ended,
                    is_changed: false,
                    has_overlap: false,
                    gap: None,
                });
            chain.is_changed |= index < changes.len();
            chain.extend(change, part);
        }
    }
    let mut joined = describe(parts);
    // What one part took for somebody else's change may be another's.
    joined.notes.foreign.retain(|(path, time)| {
        let is_left = |chain: &Chain| {
            let left = chain
                .left
                .iter()
                .flatten()
                .filter(|node| node.changed == *time);
            let last = chain
                .net
                .after
                .as_ref()
                .is_some_and(|node| node.changed == *time);
            chain.has_overlap && left.count() > usize::from(last)
        };
        !chains.get(path).is_some_and(is_left)
    });
    let olds = chains.values().filter_map(|chain| file(&chain.net.before));
    let olds: HashSet<_> = olds.map(|old| contents.id(old)).collect();
    let mut holders = HashMap::new();
    for (
        path,
        Chain {
            net,
            gap,
            has_overlap,
            ..
        },
    ) in &mut chains
    {
        // A command that changed nothing but ignored output has left no part.
        let is_output = || {
            Path::new(path)
                .ancestors()
                .any(|dir| joined.notes.ignored_dirs.contains(dir.as_os_str()))
        };
        let gap = gap.filter(|_| !(*has_overlap || net.ignored && is_output()));
        joined
            .notes
            .foreign
            .extend(gap.map(|time| (path.clone(), time)));
        let old = file(&net.before).map(|old| contents.id(old));
        let Some(new) = net.after.as_mut().filter(|new| new.is_file()) else {
            continue;
        };
        let id = contents.id(new);
        let digest = contents
            .digests
            .get(&id)
            .map(|digest| (path.clone(), *digest));
        joined.notes.digests.extend(digest);
        if olds.contains(&id) {
            new.inode = id;
            if old == Some(id) || !holders.contains_key(&id) {
                holders.insert(id, (net.path.clone(), new.modified));
            }
        }
    }
    let mut backups = HashMap::new();
    for (
        path,
        Chain {
            mut net,
            is_changed,
            ..
        },
    ) in chains
    {
        net.content = Content::Nothing;
        if let Some(old) = net.before.as_mut().filter(|old| old.is_file()) {
            let id = contents.id(old);
            let (content, backup) = contents.locate(id, old, holders.get(&id));
            backups.extend(backup.map(|backup| (id, backup.clone())));
            (old.inode, net.content) = (id, content);
        }
        let is_same = match (file(&net.before), file(&net.after)) {
            (Some(old), Some(new)) if (old.mode, old.size) == (new.mode, new.size) => {
                let has_its_bytes = || {
                    let old = File::open(backups.get(&old.inode)?).and_then(digest).ok()?;
                    Some(old == *joined.notes.digests.get(&path)?)
                };
                net.stays() || old.links.max(new.links) == 1 && has_its_bytes() == Some(true)
            }
            _ => look_alike(&net.before, &net.after),
        };
        if is_changed && !is_same {
            joined.changes.push(net);
        } else if net.stays() && net.content != Content::Nothing {
            joined.bystanders.push(net);
        }
    }
    (joined, backups)
}

/// The parts' headers and notes as one, with no changes yet.
fn describe(mut parts: Vec<Part>) -> Outcome {
    parts.sort_by_key(|part| part.outcome.header.started);
    let commands = parts.iter().filter(|part| !part.is_undo).count();
    let mut joined = parts.remove(0).outcome;
    (joined.changes, joined.bystanders) = Default::default();
    let Outcome {
        header,
        ended,
        crashed,
        staged,
        notes,
        ..
    } = &mut joined;
    notes.digests.clear();
    for Part {
        outcome: part,
        is_undo,
        ..
    } in parts
    {
        if !is_undo {
            (*ended, *crashed) = (part.ended.max(*ended), *crashed || part.crashed);
            notes.code_trees.extend(part.notes.code_trees);
        }
        header.settled = header.settled.min(part.header.settled);
        header.trees.extend(part.header.trees);
        header.grants.extend(part.header.grants);
        staged.extend(part.staged);
        notes.foreign.extend(part.notes.foreign);
        notes.ignored_dirs.extend(part.notes.ignored_dirs);
    }
    header.trees.sort();
    header
        .trees
        .dedup_by(|inner, outer| inner.starts_with(outer));
    header.grants.sort();
    header.grants.dedup();
    if commands > 1 && !header.session.ends_with(".0") {
        header.command = format!("{}, and {} more", header.command, commands - 1);
    }
    header.session = whole(&header.session).to_owned();
    joined
}
