//! Finds the files that a path with `*` stands for, as a shell would.

use std::fs;
use std::path::{Path, PathBuf};

use cordon_policy::network::wildcard;

/// In order. A path without a `*` stands for itself, whether or not it exists.
pub fn expand(path: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for part in path {
        let Some(pattern) = part.to_str().filter(|part| part.contains('*')) else {
            found.iter_mut().for_each(|path| path.push(part));
            continue;
        };
        let entries = found.iter().flat_map(fs::read_dir).flatten().flatten();
        let matching = entries.filter(|it| wildcard(pattern, &it.file_name().to_string_lossy()));
        found = matching.map(|entry| entry.path()).collect();
        found.sort();
    }
    found
}
