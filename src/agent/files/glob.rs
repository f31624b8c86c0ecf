//! Finds files by name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Found;
use super::walk::Scope;

const MOST: usize = 100;

/// The latest changed come first. Ignored files count too.
pub fn run(scope: Scope, pattern: &str) -> anyhow::Result<Found> {
    let mut walk = scope.walk()?;
    let globs = walk.globs([pattern])?;
    let entries = walk
        .builder
        .standard_filters(false)
        .overrides(globs)
        .build()
        .flatten();
    let (mut latest, mut count) = (BinaryHeap::new(), 0);
    for entry in entries.filter(|entry| !entry.path_is_symlink() || walk.shows_target(entry.path()))
    {
        if let Some(file) = entry.path().metadata().ok().filter(|file| file.is_file()) {
            count += 1;
            latest.push((Reverse(file.modified()?), entry.into_path()));
            if latest.len() > MOST {
                latest.pop();
            }
        }
    }
    let lines: Vec<_> = latest
        .into_sorted_vec()
        .iter()
        .map(|(_, path)| walk.name(path))
        .collect();
    let remarks = match count {
        0 => vec!["No file matches.".to_owned()],
        1..=MOST => Vec::new(),
        _ => vec![format!(
            "[These are {MOST} of {count} files: narrow the pattern or the path.]"
        )],
    };
    Ok(Found {
        lines,
        is_cut: count > MOST,
        remarks,
    })
}
