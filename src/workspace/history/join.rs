//! Makes one session of a live one's parts.
//!
//! Each command of a live session has a journal of its own, named `SESSION.N`, and the agent has
//! `SESSION.0`. They overlap in time, so the order of two changes at one path is read from the states
//! that they began and ended with.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;

use super::{Change, Content, Outcome, Past};
use crate::journal::Loss;
use crate::state::{Inode, Node, State, Time, look_alike};

/// The name of the session that `part` belongs to.
pub fn whole(part: &str) -> &str {
    part.split('.').next().unwrap_or(part)
}

pub fn is_part(name: &str) -> bool {
    name.contains('.')
}

/// One content of one file.
pub type Version = (Inode, u64, Time);

pub fn version(node: &Node) -> Version {
    (node.inode, node.size, node.modified)
}

/// What has happened at one path so far.
struct Chain {
    net: Change,
    /// Each state that a part has left.
    left: Vec<State>,
    ended: Time,
    /// Some part did more than touch it.
    is_changed: bool,
}

/// `parts` are in the order in which they ended, and there is at least one.
pub fn join(mut parts: Vec<Past>) -> Past {
    let mut chains = BTreeMap::<OsString, Chain>::new();
    let (mut backups, mut lost) = (HashMap::new(), HashMap::new());
    for Past { outcome, dir, .. } in &mut parts {
        let count = outcome.changes.len();
        let changes = std::mem::take(&mut outcome.changes).into_iter();
        for (index, change) in changes
            .chain(std::mem::take(&mut outcome.bystanders))
            .enumerate()
        {
            match (&change.before, &change.content) {
                (Some(old), Content::Saved) => drop(backups.insert(version(old), dir.clone())),
                (Some(old), Content::Lost(loss)) => drop(lost.insert(version(old), *loss)),
                _ => {}
            }
            let start = || Chain {
                net: change.clone(),
                left: Vec::new(),
                ended: outcome.ended,
                is_changed: false,
            };
            let chain = chains
                .entry(change.path.clone().into())
                .or_insert_with(start);
            chain.is_changed |= index < count;
            chain.extend(change, outcome);
        }
    }
    let mut places = HashMap::<_, PathBuf>::new();
    for Chain { net, .. } in chains.values() {
        if let Some(node) = net.after.as_ref().filter(|node| node.is_file())
            && (stays(net) || !places.contains_key(&version(node)))
        {
            places.insert(version(node), net.path.clone());
        }
    }
    let (mut changes, mut bystanders) = (Vec::new(), Vec::new());
    let mut first_of_inode = HashMap::new();
    for Chain {
        mut net,
        is_changed,
        ..
    } in chains.into_values()
    {
        if let Some(old) = net.before.as_ref().filter(|old| old.is_file()).map(version) {
            // Undo takes two names of one inode for links. A number can be used again, though.
            let is_another = *first_of_inode.entry(old.0).or_insert(old) != old;
            net.content = match places.get(&old) {
                _ if is_another => Content::Lost(Loss::CopyFailed),
                _ if backups.contains_key(&old) => Content::Saved,
                Some(place) => Content::At(place.clone()),
                None => Content::Lost(lost.get(&old).copied().unwrap_or(Loss::CopyFailed)),
            };
        }
        let is_file = net.content != Content::Nothing;
        if is_changed && (!look_alike(&net.before, &net.after) || is_file && !stays(&net)) {
            changes.push(net);
        } else if is_file && stays(&net) {
            bystanders.push(net);
        }
    }
    let mut joined = describe(parts);
    (
        joined.outcome.changes,
        joined.outcome.bystanders,
        joined.backups,
    ) = (changes, bystanders, backups);
    joined
}

fn stays(change: &Change) -> bool {
    let both = change.before.as_ref().zip(change.after.as_ref());
    both.is_some_and(|(old, new)| old.inode == new.inode)
}

impl Chain {
    fn extend(&mut self, change: Change, part: &Outcome) {
        let overlaps = part.header.started < self.ended;
        let follows_another = self
            .left
            .iter()
            .any(|state| look_alike(state, &change.before));
        let is_recent = |node: &Node| node.changed.min(node.modified) >= part.header.started;
        let made_it = change.before.is_none() && self.net.before.as_ref().is_some_and(is_recent);
        if overlaps && (!follows_another || made_it) {
            (self.net.before, self.net.content) = (change.before, change.content);
        }
        self.left.push(change.after.clone());
        self.net.ignored &= change.ignored;
        (self.net.after, self.net.doubtful, self.ended) =
            (change.after, change.doubtful, part.ended);
    }
}

/// The parts' headers as one.
fn describe(mut parts: Vec<Past>) -> Past {
    let count = parts.len();
    parts.sort_by_key(|part| part.outcome.header.started);
    let mut joined = parts.remove(0);
    let Outcome {
        header,
        ended,
        crashed,
        staged,
        ..
    } = &mut joined.outcome;
    for Past { outcome: part, .. } in parts {
        (*ended, *crashed) = (part.ended.max(*ended), *crashed || part.crashed);
        header.settled = header.settled.min(part.header.settled);
        header.trees.extend(part.header.trees);
        header.grants.extend(part.header.grants);
        staged.extend(part.staged);
    }
    header.trees.sort();
    header
        .trees
        .dedup_by(|inner, outer| inner.starts_with(outer));
    header.grants.sort();
    header.grants.dedup();
    if count > 1 && !header.session.ends_with(".0") {
        header.command = format!("{}, and {} more", header.command, count - 1);
    }
    header.session = whole(&header.session).to_owned();
    joined
}
