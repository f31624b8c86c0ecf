//! Lists the names that `@` completes.

use super::Found;
use super::walk::Scope;

const MOST: usize = 100_000;

/// What git ignores is left out, and a folder ends with a slash.
pub fn run(scope: Scope) -> anyhow::Result<Found> {
    let walk = scope.walk()?;
    let entries = walk
        .builder
        .build()
        .flatten()
        .filter(|entry| entry.depth() > 0);
    let entries =
        entries.filter(|entry| !entry.path_is_symlink() || walk.shows_target(entry.path()));
    let name = |entry: ignore::DirEntry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        walk.name(entry.path()) + if is_folder { "/" } else { "" }
    };
    let lines: Vec<_> = entries.take(MOST).map(name).collect();
    Ok(Found {
        is_cut: lines.len() == MOST,
        lines,
        remarks: Vec::new(),
    })
}
