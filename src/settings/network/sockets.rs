//! Reads the grants of the host's Unix sockets.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use cordon_files::is_socket;
use cordon_policy::{Effect, FileRules, Pattern, Policy};

use crate::files::Files;
use crate::finding::{Findings, Kind};
use crate::keys::ALLOW_READ;
use crate::keys::network::{SSH, UNIX_SOCKETS};
use crate::merge::Merged;
use crate::places::Places;
use crate::setting::Setting;
use crate::{paths, ssh, wildcards};

pub fn read<'a>(
    merged: &'a Merged,
    places: &Places,
    files: &mut Files<'a>,
    policy: &mut Policy,
    findings: &mut Findings,
) {
    let mut sockets = Vec::new();
    for setting in merged.list(UNIX_SOCKETS) {
        let named = named_by(setting, places).unwrap_or_else(|why| {
            let message = format!("\"{}\" grants nothing: {why}", setting.text());
            findings.add(Kind::Ignored, setting.place(), message);
            Vec::new()
        });
        sockets.extend(named.into_iter().map(|path| (path, setting)));
    }
    if let Some(setting) = merged.switched_on(SSH) {
        let needs = ssh::Needs::find(places);
        for path in needs.files {
            files.add(Effect::AllowRead, Pattern::literal(&path), false, setting);
        }
        sockets.extend(needs.agents.into_iter().map(|path| (path, setting)));
    }
    for (path, setting) in sockets {
        // The socket must also be there to see: the host's /tmp is not, nor is a hidden folder.
        let may_show = merged.locks.binding(setting.layer(), ALLOW_READ).is_none();
        if may_show && (path.starts_with("/tmp") || !path.is_dir()) {
            files.add(Effect::AllowRead, Pattern::literal(&path), false, setting);
        }
        let granted = &mut policy.network.options.unix_sockets;
        granted.push((path, setting.rule()));
    }
}

/// An entry may start with a variable, and its `*` matches the sockets that exist now.
fn named_by(setting: &Setting, places: &Places) -> Result<Vec<PathBuf>, String> {
    let text = setting
        .text()
        .trim_end_matches("/**")
        .trim_end_matches("/*");
    let variable = text.strip_prefix('$');
    let Some(variable) = variable.filter(|_| paths::home_relative(text).is_none()) else {
        let mut found = wildcards::expand(&setting.path(text, places));
        found.retain(|path| !text.contains('*') || is_socket(path) || path.is_dir());
        return Ok(found);
    };
    let (name, rest) = variable.split_once('/').unwrap_or((variable, ""));
    let name = name.trim_start_matches('{').trim_end_matches('}');
    let value = places.env.get(OsStr::new(name)).map(Path::new);
    let start = value.filter(|path| path.is_absolute());
    let start = start.ok_or_else(|| format!("{name} is not set to an absolute path"))?;
    // Whoever sets the variable must not get a folder or a file by it, least of all under a lock.
    let mut found = wildcards::expand(&paths::without_dots(&start.join(rest)));
    found.retain(|path| is_socket(path));
    Ok(found)
}

/// Follows the socket grants through symlinks, once it is known which a command could have planted.
pub fn settle(policy: &mut Policy) {
    for (path, _) in &mut policy.network.options.unix_sockets {
        if let Some(real) = follow_fixed_links(path, &policy.files, &mut 40) {
            *path = real;
        }
    }
}

fn follow_fixed_links(path: &Path, files: &FileRules, links_left: &mut u32) -> Option<PathBuf> {
    let mut real = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(real.pop()),
            _ => real.push(component),
        }
        if let Ok(target) = real.read_link() {
            *links_left = links_left
                .checked_sub(1)
                .filter(|_| !files.write(&real).allowed)?;
            real = follow_fixed_links(&real.parent()?.join(target), files, links_left)?;
        }
    }
    Some(real)
}
