//! What a session did to paths that git ignores, told by the tree and not by the file.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::journal::record::Recorded;
use crate::packed::PackedMap;
use crate::state::State;
use crate::tree::{Tree, beneath};

/// Where package managers install what a project then runs.
const CODE_TREES: [&str; 16] = [
    ".bundle",
    ".direnv",
    ".nox",
    ".pixi",
    ".terraform",
    ".tox",
    ".venv",
    ".yarn",
    "Pods",
    "__pypackages__",
    "bower_components",
    "deps",
    "node_modules",
    "site-packages",
    "vendor",
    "venv",
];

/// These mark a Python or conda environment, whatever its name.
const ENVIRONMENT_MARKS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];

/// The ignored trees that hold code, and in which something now differs.
pub fn code_trees(recorded: &Recorded, tree: &mut Tree) -> Vec<PathBuf> {
    // An environment may ignore its own contents, and not be ignored itself.
    let dirs = recorded.ignored_dirs.iter();
    let dirs: HashSet<_> = dirs.flat_map(|dir| dir.ancestors().take(2)).collect();
    let root = &recorded.header.root;
    let mut is_environment = |dir: &&Path| {
        let is_there = |mark: &&str| matches!(tree.state(&dir.join(mark)), Ok(Some(_)));
        dir != root && ENVIRONMENT_MARKS.iter().any(is_there)
    };
    let environments: Vec<_> = dirs.into_iter().filter(&mut is_environment).collect();
    let mut changed = BTreeSet::new();
    for (path, before) in recorded.before.iter().filter(|(_, before)| before.ignored) {
        let path = path.as_path();
        let is_code = |name: &OsStr| CODE_TREES.iter().any(|known| name == *known);
        let by_name = || {
            let rest = beneath(root, path)?;
            let depth = rest.iter().position(is_code)?;
            path.ancestors().nth(rest.iter().count() - depth - 1)
        };
        let by_mark = environments.iter().find(|dir| beneath(dir, path).is_some());
        let Some(top) = by_mark.copied().or_else(by_name) else {
            continue;
        };
        if changed.contains(top) {
            continue;
        }
        let is_same = match (&before.state, tree.state(path)) {
            (Some(old), Ok(Some(new))) => old.is_untouched(&new),
            (old, new) => old.is_none() && matches!(new, Ok(None)),
        };
        if !is_same {
            changed.insert(top.to_owned());
        }
    }
    let is_there = |top: &PathBuf| matches!(tree.state(top), Ok(Some(_)));
    changed.into_iter().filter(is_there).collect()
}

/// Whether an ignored file or tree as a whole has left its place or come to one, as after `git clean`
/// or `mv`. What a build does inside its folder then need not be looked at.
pub fn has_any_left(recorded: &Recorded, tree: &mut Tree) -> bool {
    let dirs: HashSet<_> = recorded
        .ignored_dirs
        .iter()
        .map(|dir| dir.as_os_str())
        .collect();
    let mut olds = PackedMap::default();
    for old in recorded
        .before
        .iter()
        .filter_map(|(_, before)| before.state)
    {
        olds.insert(&old.inode, ());
    }
    recorded.before.iter().any(|(path, before)| {
        let has_moved = |new: State| match (&before.state, new) {
            (Some(old), new) => new.is_none_or(|new| new.inode != old.inode),
            (None, new) => new.is_some_and(|new| olds.contains_key(&new.inode)),
        };
        let is_inside = |dir: &Path| dirs.contains(dir.as_os_str());
        !path.ancestors().skip(1).any(is_inside) && tree.state(&path).is_ok_and(has_moved)
    })
}
