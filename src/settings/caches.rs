//! Reads `cordon.caches`: the folders in which a command's changes stay private.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::finding::Error;
use super::merge::Merged;
use super::paths;
use super::places::Places;

/// Each may cost a mount at every start.
const MOST_FOLDERS: usize = 256;

/// Variables that move a cache, besides those that [`Places`] follows for the sake of the denies. Each
/// has the cache's usual place in the home directory, and its place in what the variable names.
const MOVERS: &[(&str, &str, &str)] = &[
    ("BUN_INSTALL", ".bun", ""),
    ("DENO_DIR", ".cache/deno", ""),
    ("GOCACHE", ".cache/go-build", ""),
    ("GOMODCACHE", "go/pkg/mod", ""),
    ("GOPATH", "go/bin", "bin"),
    ("GOPATH", "go/pkg", "pkg"),
    ("PIP_CACHE_DIR", ".cache/pip", ""),
    ("PNPM_HOME", ".local/share/pnpm", ""),
    ("POETRY_CACHE_DIR", ".cache/pypoetry", ""),
    ("PRE_COMMIT_HOME", ".cache/pre-commit", ""),
    ("RUSTUP_HOME", ".rustup", ""),
    ("UV_CACHE_DIR", ".cache/uv", ""),
    ("YARN_CACHE_FOLDER", ".cache/yarn", ""),
    ("npm_config_cache", ".npm", ""),
];

pub fn read(merged: &Merged, places: &Places) -> Result<Vec<PathBuf>, Error> {
    let (mut folders, mut excepted) = (Vec::new(), Vec::new());
    for (index, setting) in merged.list("cordon.caches").enumerate() {
        let (list, text) = match setting.text().strip_prefix('!') {
            Some(text) => (&mut excepted, text),
            None => (&mut folders, setting.text()),
        };
        if index == MOST_FOLDERS {
            let message = format!("all layers together may have at most {MOST_FOLDERS} entries");
            return Err(setting.error(&setting.node, message));
        } else if text.contains(['*', '\0']) {
            return Err(setting.error(&setting.node, "a cache is one folder, and not a pattern"));
        }
        list.push(setting.path(text, places));
        if let Some(in_home) = paths::home_relative(text) {
            let moved = paths::moved(in_home, places).chain(moved(in_home, places));
            let moved = moved.map(|(to, rest)| to.join(rest.trim_start_matches('/')));
            list.extend(moved.map(|path| paths::without_dots(&path)));
        }
    }
    folders.retain(|folder| !excepted.iter().any(|outer| folder.starts_with(outer)));
    Ok(folders)
}

/// Where variables have moved the caches in `folder`, which is relative to the home directory.
fn moved<'a>(folder: &'a str, places: &'a Places) -> impl Iterator<Item = (&'a Path, &'a str)> {
    MOVERS.iter().filter_map(move |&(variable, usual, inside)| {
        let to = Path::new(places.env.get(OsStr::new(variable))?);
        (to.is_absolute() && Path::new(usual).starts_with(folder)).then_some((to, inside))
    })
}
