//! What a session changed, in brief, for the log.

use std::path::PathBuf;

use super::history::Outcome;
use super::notable::why_notable;

const MOST_FLAGGED: usize = 20;

/// Counts files. Those that git ignores are left out, and those in a git directory can only be flagged.
#[derive(Debug, Default)]
pub struct Changed {
    pub added: u64,
    pub modified: u64,
    pub removed: u64,
    /// The first of the files that something will run later, from the workspace's root.
    pub flagged: Vec<PathBuf>,
}

impl Changed {
    pub(super) fn by(outcome: &Outcome) -> Self {
        let mut changed = Self::default();
        for change in outcome.changes.iter().filter(|change| !change.ignored) {
            let is_file = [&change.before, &change.after]
                .map(|state| state.as_ref().is_some_and(|node| !node.is_dir()));
            let count = match is_file {
                [false, false] => continue,
                [false, true] => &mut changed.added,
                [true, true] => &mut changed.modified,
                [true, false] => &mut changed.removed,
            };
            *count += u64::from(outcome.git_dir_of(&change.path).is_none());
            let path = change.path.strip_prefix(&outcome.header.root);
            let path = path.unwrap_or(&change.path);
            if changed.flagged.len() < MOST_FLAGGED && why_notable(path).is_some() {
                changed.flagged.push(path.to_owned());
            }
        }
        changed
    }
}
