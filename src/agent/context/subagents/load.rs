//! Finds the definitions of sub-agents.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cordon_protocol::agent::Setup;
use cordon_protocol::extensions::{Folder, Owner, substitute};

use super::{Kind, from_json, parse};
use crate::context::read_small;

pub(super) const BUILT_IN: [&str; 2] = [
    include_str!("../general-purpose.md"),
    include_str!("../explore.md"),
];

/// By name. The administrator's beat those of `--agents`, then come the project's and the user's.
/// `notice` hears of each that is left out.
pub fn load(setup: &Setup, notice: &dyn Fn(String)) -> BTreeMap<String, Kind> {
    let mut kinds = BTreeMap::new();
    let mut add = |source: &str, place: &str, read: Result<(String, Kind), String>| match read {
        Ok((name, kind)) => {
            let source = source.to_owned();
            kinds.insert(name, Kind { source, ..kind });
        }
        Err(why) => notice(format!("{place} is left out: {why}")),
    };
    BUILT_IN
        .iter()
        .for_each(|text| add("built-in", "", parse(text)));
    let mut folders = setup.extensions.agents();
    folders.retain(|folder| setup.options.reads_from(&folder.owner));
    let (managed, others): (Vec<_>, Vec<_>) = folders
        .into_iter()
        .partition(|it| it.owner == Owner::Managed);
    for (folder, path) in others.into_iter().flat_map(files_in) {
        add(
            folder.owner.source(),
            &path.display().to_string(),
            read(folder, &path),
        );
    }
    for (name, definition) in &setup.options.agents {
        add(
            "flagSettings",
            &format!("the sub-agent {name}"),
            from_json(name, definition),
        );
    }
    for (folder, path) in managed.into_iter().flat_map(files_in) {
        add(
            folder.owner.source(),
            &path.display().to_string(),
            read(folder, &path),
        );
    }
    kinds
}

fn read(folder: &Folder, path: &Path) -> Result<(String, Kind), String> {
    let (name, mut kind) = parse(&read_small(path).map_err(|error| error.to_string())?)?;
    kind.prompt = substitute(&kind.prompt, &folder.variables);
    Ok((folder.owner.prefix() + &name, kind))
}

fn files_in(folder: &Folder) -> impl Iterator<Item = (&Folder, PathBuf)> {
    let entries = fs::read_dir(&folder.path).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.extend(folder.path.is_file().then(|| folder.path.clone()));
    paths.retain(|path| {
        path.extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("md"))
    });
    paths.sort();
    paths.into_iter().map(move |path| (folder, path))
}
