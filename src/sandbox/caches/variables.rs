//! The variables that lead tools to a cache.
//!
//! A task starts out with them all leading to the workspace's plain cache folder, which every backend
//! has. Only the sandbox learns which mounts could be made, and it then puts the usual values back.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cordon_policy::{Environment, Policy, View, presets};
use serde::{Deserialize, Serialize};

use super::Layout;

/// The variables that are redirected with no preset, each with its folder in the workspace's plain cache and its
/// usual one in the home. Tools that follow `XDG_CACHE_HOME` need no line.
pub const GENERAL: [(&str, &str, &str); 2] = [
    ("XDG_CACHE_HOME", "", ".cache"),
    ("npm_config_cache", "npm", ".npm"),
];

/// What a variable is if the command can write in all of `folders`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Usual {
    name: OsString,
    value: Option<OsString>,
    folders: Vec<OsString>,
}

/// The usual values of the variables that Cordon or a preset redirects. `env` has the user's.
pub fn usual(policy: &Policy, layout: &Layout, env: &Environment) -> Vec<Usual> {
    let templates = policy.env.cache_variables();
    let general = GENERAL.iter().map(|(name, ..)| OsStr::new(name));
    let names = general.chain(templates.keys().map(OsString::as_os_str));
    let of = |name: &OsStr| {
        let presets_caches = match templates.get(name) {
            // One that a person wrote is meant for a folder that Cordon does not know.
            Some(template) => presets::caches_behind(name.to_str()?, template)?,
            None => &[],
        };
        let default = GENERAL.iter().find(|(general, ..)| name == *general);
        let default = default.map(|(.., folder)| policy.home.join(folder));
        let given = env.get(name).map(PathBuf::from);
        let folder = (given.clone().filter(|path| path.is_absolute())).or(default.clone());
        let wanted = match &folder {
            Some(folder) => vec![folder.clone()],
            None => Vec::from_iter(presets_caches.iter().map(|it| policy.home.join(it))),
        };
        let real = |wanted: &PathBuf| {
            layout.folders.iter().find_map(|folder| {
                let named = Path::new(&folder.named);
                match wanted.strip_prefix(named) {
                    Ok(rest) => Some(folder.path().iter().chain(rest).collect::<PathBuf>().into()),
                    // `GOPATH` names the folder that holds the caches.
                    Err(_) => (default.is_none() && named.parent() == Some(wanted))
                        .then(|| folder.path.clone()),
                }
            })
        };
        Some(Usual {
            name: name.to_owned(),
            folders: wanted.iter().map(real).collect::<Option<_>>()?,
            // Some tools, such as bun, use another folder as soon as this one is set at all.
            value: match name == "XDG_CACHE_HOME" {
                true => given,
                false => folder.or(given),
            }
            .map(OsString::from),
        })
    };
    match layout.folders.is_empty() {
        true => Vec::new(),
        false => names.filter_map(of).collect(),
    }
}

/// Gives each variable its usual value, if that works in `view`.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub fn restore(all: &[Usual], view: &View, env: &mut Environment) {
    let is_writable = |folder: &OsString| view.write(Path::new(folder)).allowed;
    for usual in all.iter().filter(|it| it.folders.iter().all(is_writable)) {
        match &usual.value {
            Some(value) => env.insert(usual.name.clone(), value.clone()),
            None => env.remove(&usual.name),
        };
    }
}
