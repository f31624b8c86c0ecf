//! The sessions that are not in the history yet.

use std::path::{Path, PathBuf};

use super::journal::record::{Header, JOURNAL, Recorded};
use super::packed::PathSet;
use super::stored;

pub struct Running {
    pub header: Header,
    /// What it has touched so far, less what git ignores.
    pub paths: PathSet,
}

/// Those of the workspace at `root`, oldest first.
pub fn running(state_dir: &Path, root: &Path) -> Vec<Running> {
    let dirs = stored::entries(&state_dir.join("running")).unwrap_or_default();
    let read = |dir: PathBuf| {
        let journal = dir.join(JOURNAL);
        Header::read(&journal).filter(|header| header.root == root)?;
        let Recorded { header, before, .. } = Recorded::read(&journal).ok()??;
        let listed = before.into_entries().filter(|(_, before)| !before.ignored);
        let paths = listed.map(|(path, _)| path).collect();
        Some(Running { header, paths })
    };
    dirs.into_iter().filter_map(read).collect()
}
