//! Makes one session of several parts.
//!
//! Each command of a live session has a journal of its own, named `SESSION.N`, and the agent has
//! `SESSION.0`. They overlap in time, so the order of two changes at one path is read from the states
//! that they began and ended with. An undo that was interrupted is joined to its session in the same
//! way, which leaves what is still to do.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::PathBuf;

use cordon_text::progress;
use serde::{Deserialize, Serialize};

use super::changes::{Change, Content};
use super::contents::{Contents, file};
use super::outcome::{Outcome, digest, whole};
use crate::packed::PackedMap;
use crate::state::{Inode, Node, State, Time, look_alike};

pub struct Part {
    pub dir: PathBuf,
    pub outcome: Outcome,
    pub is_undo: bool,
}

/// What has happened at one path so far.
#[derive(Clone, Serialize, Deserialize)]
struct Chain {
    ended: Time,
    ignored: bool,
    doubtful: bool,
    /// Some part did more than touch it.
    is_changed: bool,
    has_overlap: bool,
    before: State,
    after: State,
    /// The states that the parts before the last have left.
    earlier: Vec<State>,
    /// It changed between two parts.
    gap: Option<Time>,
}

impl Chain {
    fn new(change: &Change, part: &Part, is_changed: bool) -> Self {
        Self {
            ended: part.outcome.ended,
            ignored: change.ignored,
            doubtful: change.doubtful,
            is_changed,
            has_overlap: false,
            before: change.before.clone(),
            after: change.after.clone(),
            earlier: Vec::new(),
            gap: None,
        }
    }

    /// Each state that a part has left.
    fn left(&self) -> impl Iterator<Item = &State> {
        self.earlier.iter().chain([&self.after])
    }

    fn extend(&mut self, change: Change, part: &Part, is_changed: bool) {
        let started = part.outcome.header.started;
        let overlaps = !part.is_undo && started < self.ended;
        let follows_another = self.left().any(|state| look_alike(state, &change.before));
        let is_recent = |node: &Node| node.changed.min(node.modified) >= started;
        let made_it = change.before.is_none() && self.before.as_ref().is_some_and(is_recent);
        if let Some(found) = change.before.as_ref().filter(|_| !part.is_undo) {
            let left = self.after.as_ref().map_or((0, 0), |node| node.changed);
            self.gap = self.gap.or(found.changed_after(left));
        }
        if overlaps && (!follows_another || made_it) {
            self.before = change.before;
        }
        self.is_changed |= is_changed;
        self.has_overlap |= overlaps;
        self.ignored &= change.ignored;
        let left = std::mem::replace(&mut self.after, change.after);
        self.earlier.push(left);
        (self.doubtful, self.ended) = (change.doubtful, part.outcome.ended);
    }
}

type Chains = PackedMap<OsStr, Chain>;
/// For each old content, the time of modification and the path of the file that has it in the end.
type Holders = PackedMap<Inode, (Time, OsString)>;

/// `parts` are in the order in which they ended, and there is at least one. Gives each content's
/// backup too.
pub fn join(mut parts: Vec<Part>) -> (Outcome, PackedMap<Inode, OsString>) {
    let _task = progress::begin("joining the session's commands", 0);
    let (mut chains, mut contents) = (Chains::default(), Contents::default());
    for part in &mut parts {
        contents.learn(&part.dir, &part.outcome);
        part.outcome.notes.digests = PackedMap::default();
        let changes = part.outcome.changes.drain().map(|it| (it, true));
        let bystanders = part.outcome.bystanders.drain().map(|it| (it, false));
        for (change, is_changed) in changes.chain(bystanders) {
            progress::advance(1);
            let path = change.path.as_os_str();
            match chains.get_mut(path) {
                Some(chain) => chain.extend(change, part, is_changed),
                None => chains.insert(path, Chain::new(&change, part, is_changed)),
            }
        }
    }
    contents.stop_learning();
    let mut joined = describe(parts);
    // What one part took for somebody else's change may be another's.
    joined.notes.foreign.retain(|(path, time)| {
        let is_left = |chain: Chain| {
            let mut earlier = chain.earlier.iter().flatten();
            chain.has_overlap && earlier.any(|node| node.changed == *time)
        };
        !chains.get(path).is_some_and(is_left)
    });
    let mut olds = PackedMap::default();
    for (_, chain) in chains.iter() {
        if let Some(old) = file(&chain.before) {
            olds.insert(&contents.id(old), ());
        }
    }
    let holders = find_holders(&mut joined, &chains, &mut contents, &olds);
    let mut backups = PackedMap::default();
    for (path, chain) in chains.into_entries() {
        progress::advance(1);
        let mut net = Change {
            path,
            before: chain.before,
            after: chain.after,
            content: Content::Nothing,
            ignored: chain.ignored,
            doubtful: chain.doubtful,
        };
        if let Some(new) = net.after.as_mut().filter(|new| new.is_file())
            && let id = contents.id(new)
            && olds.contains_key(&id)
        {
            new.inode = id;
        }
        if let Some(old) = net.before.as_mut().filter(|old| old.is_file()) {
            let id = contents.id(old);
            let (content, backup) = contents.locate(id, old, holders.get(&id));
            if let Some(backup) = backup {
                backups.insert(&id, backup);
            }
            (old.inode, net.content) = (id, content);
        }
        let is_same = match (file(&net.before), file(&net.after)) {
            (Some(old), Some(new)) if (old.mode, old.size) == (new.mode, new.size) => {
                let has_its_bytes = || {
                    let old = File::open(backups.get(&old.inode)?).and_then(digest).ok()?;
                    Some(old == joined.notes.digests.get(net.path.as_os_str())?)
                };
                net.stays() || old.links.max(new.links) == 1 && has_its_bytes() == Some(true)
            }
            _ => look_alike(&net.before, &net.after),
        };
        if chain.is_changed && !is_same {
            joined.changes.insert(net);
        } else if net.stays() && net.content != Content::Nothing {
            joined.bystanders.insert(net);
        }
    }
    (joined, backups)
}

/// Finds where the contents `olds` are in the end, and adds what the chains tell to the notes.
fn find_holders(
    joined: &mut Outcome,
    chains: &Chains,
    contents: &mut Contents,
    olds: &PackedMap<Inode, ()>,
) -> Holders {
    let (notes, mut holders) = (&mut joined.notes, Holders::default());
    for (path, chain) in chains.iter() {
        // A command that changed nothing but ignored output has left no part.
        let is_output = || {
            let mut dirs = path.ancestors();
            dirs.any(|dir| notes.ignored_dirs.contains(dir.as_os_str()))
        };
        let gap = chain.gap;
        let gap = gap.filter(|_| !(chain.has_overlap || chain.ignored && is_output()));
        let path = path.into_os_string();
        notes.foreign.extend(gap.map(|time| (path.clone(), time)));
        let Some(new) = file(&chain.after) else {
            continue;
        };
        let old = file(&chain.before).map(|old| contents.id(old));
        let id = contents.id(new);
        if let Some(digest) = contents.digests.get(&id) {
            notes.digests.insert(&path, digest);
        }
        if old == Some(id) || olds.contains_key(&id) && !holders.contains_key(&id) {
            holders.insert(&id, (new.modified, path));
        }
    }
    holders
}

/// The parts' headers and notes as one, once their changes and digests have been taken.
fn describe(mut parts: Vec<Part>) -> Outcome {
    parts.sort_by_key(|part| part.outcome.header.started);
    let commands = parts.iter().filter(|part| !part.is_undo).count();
    let mut joined = parts.remove(0).outcome;
    let Outcome {
        header,
        ended,
        crashed,
        staged,
        notes,
        ..
    } = &mut joined;
    for Part {
        outcome: part,
        is_undo,
        ..
    } in parts
    {
        if !is_undo {
            (*ended, *crashed) = (part.ended.max(*ended), *crashed || part.crashed);
            notes.code_trees.extend(part.notes.code_trees);
            notes.has_held |= part.notes.has_held;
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
