//! Chooses the changes that an undo is about.

use std::path::Path;

use crate::history::{Content, Outcome};
use crate::packed::PathSet;
use crate::state::{Node, State};

pub fn is_dir(state: &State) -> bool {
    state.as_ref().is_some_and(Node::is_dir)
}

/// An ignored change is among them if it has a backup, if its directory appears or disappears, or
/// if its file has moved, other than within ignored directories that stay.
pub fn select(outcome: &Outcome) -> PathSet {
    if outcome.changes.iter().all(|change| !change.ignored) {
        return outcome.changes.iter().map(|change| change.path).collect();
    }
    let mut chosen = PathSet::default();
    let gone = outcome.ignored_losses().filter(|it| it.removal.is_some());
    let gone: PathSet = gone.map(|loss| loss.path).collect();
    let arrivals: PathSet = outcome.ignored_arrivals().map(|it| it.path).collect();
    let has = |set: &PathSet, path: &Path| set.contains_key(path.as_os_str());
    loop {
        let mut has_grown = false;
        for change in outcome.changes.iter() {
            let path = change.path.as_path();
            let goes_along = || {
                let parent = path.parent().filter(|parent| has(&chosen, parent));
                let parent = parent.and_then(|parent| outcome.change_at(parent));
                parent.is_some_and(|parent| is_dir(&parent.before) != is_dir(&parent.after))
            };
            let is_next = match &change.content {
                _ if has(&chosen, path) => false,
                _ if !change.ignored => true,
                Content::Lost(_) => false,
                Content::At(place) => {
                    has(&chosen, place)
                        || has(&arrivals, place)
                        || goes_along()
                        || path.ancestors().any(|top| has(&gone, top))
                }
                Content::Saved => outcome.git_dir_of(path).is_none() || goes_along(),
                Content::Nothing => goes_along(),
            };
            if !is_next {
                continue;
            }
            has_grown = true;
            chosen.insert(path.as_os_str(), ());
            if change.before.is_some() {
                let dirs = path.ancestors().skip(1);
                let dirs = dirs.map_while(|dir| outcome.change_at(dir));
                for dir in dirs.take_while(|dir| dir.ignored && !is_dir(&dir.after)) {
                    chosen.insert(dir.path.as_os_str(), ());
                }
            }
        }
        if !has_grown {
            return chosen;
        }
    }
}
