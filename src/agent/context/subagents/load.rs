//! Finds the definitions of sub-agents.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cordon_protocol::agent::Setup;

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
    let mut folders = vec![
        ("userSettings", "user", setup.user_dir.clone()),
        ("projectSettings", "project", setup.root.join(".claude")),
        ("projectSettings", "project", setup.cwd.join(".claude")),
    ];
    folders.dedup_by(|a, b| a.2 == b.2);
    folders.retain(|folder| setup.options.reads(folder.1));
    for (source, _, folder) in folders {
        for path in files_in(&folder.join("agents")) {
            add(source, &path.display().to_string(), read(&path));
        }
    }
    for (name, definition) in &setup.options.agents {
        add(
            "flagSettings",
            &format!("the sub-agent {name}"),
            from_json(name, definition),
        );
    }
    for path in files_in(&setup.managed_dir.join(".claude/agents")) {
        add("policySettings", &path.display().to_string(), read(&path));
    }
    kinds
}

fn read(path: &Path) -> Result<(String, Kind), String> {
    parse(&read_small(path).map_err(|error| error.to_string())?)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("md"))
    });
    paths.sort();
    paths
}
