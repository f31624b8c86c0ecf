//! Says how a refused read or write could be allowed.

use std::path::Path;

use cordon_text::printable;

use super::{Access, Layer, Policy, Rule, breadth, presets};

/// The locks that keep the user from granting what the default withholds.
#[derive(Debug, Clone, Default)]
pub struct Limitations {
    pub on_reads: Option<Rule>,
    pub on_writes: Option<Rule>,
}

impl Policy {
    /// The flag or setting that would allow it, or why none can.
    pub fn remedy(&self, access: Access, path: &Path) -> String {
        let read = self.files.read(path);
        let verdict = match access {
            Access::Read => read,
            Access::Write => self.files.write(path),
        };
        let rule = verdict.rule;
        let grant = |flag: &str, key: &str, lock: &Option<Rule>, path: &Path| match lock {
            Some(lock) => format!(
                "an administrator must add it to sandbox.filesystem.{key}, which {} locks",
                lock.origin
            ),
            None => format!(
                "{flag} {}, or add it to sandbox.filesystem.{key}",
                argument(path)
            ),
        };
        let lock = &self.limitations.on_writes;
        let grant_write = || match self.path_to_grant(path) {
            Some(path) => grant("--allow-write", "allowWrite", lock, path),
            None => too_wide(path),
        };
        if verdict.allowed {
            // A link or a move was refused here for the sake of what lies beneath.
            return match self
                .files
                .guards_beneath(path)
                .filter(|_| access == Access::Write)
            {
                Some(guard) => change(guard.rule),
                None => "no rule forbids it".to_owned(),
            };
        }
        if rule.key == Rule::WIDE_WORKSPACE {
            return grant_write();
        }
        if verdict.by_default {
            return match self.preset_to_add(path) {
                Some(name) => format!("--policy {name}, which keeps a cache apart from this one"),
                None => grant_write(),
            };
        }
        // A narrower allow reopens what the policies that come with Cordon hide.
        let is_built_in = rule.origin.layer == Layer::Default
            || rule.origin.layer == Layer::Flag && rule.origin.file.starts_with("built-in");
        if !is_built_in || read.allowed || rule.key == "protected" {
            return change(rule);
        }
        let is_ssh = path.starts_with(self.home.join(".ssh"));
        if breadth::is_private_key(path) {
            return match is_ssh {
                true => format!("none, since it is a private key; {BY_THE_AGENT}"),
                false => "none, since it is a private key: do this outside the sandbox".to_owned(),
            };
        }
        let shown = match access {
            Access::Read => Some(path).filter(|path| !breadth::is_shared(&self.home, path)),
            Access::Write => self.path_to_grant(path),
        };
        // What the default hides are credential stores, and none is offered whole.
        let is_whole_store = |shown: &Path| shown != path && rule.origin.layer == Layer::Default;
        let Some(shown) = shown.filter(|shown| !is_whole_store(shown)) else {
            return change(rule);
        };
        let grant_read = grant(
            "--allow-read",
            "allowRead",
            &self.limitations.on_reads,
            shown,
        );
        match access {
            Access::Write if self.files.write_allow(path).is_none() => {
                format!("{grant_read}; and {}", grant_write())
            }
            Access::Read if is_ssh => format!("{grant_read}; {BY_THE_AGENT}"),
            _ => grant_read,
        }
    }

    /// The preset that would lead a tool away from the cache at `path`, unless one is in force.
    fn preset_to_add(&self, path: &Path) -> Option<&'static str> {
        let variables = self.env.cache_variables().iter();
        let led_away =
            variables.filter_map(|(name, value)| presets::caches_behind(name.to_str()?, value));
        let mut caches = led_away.flatten().map(|cache| self.home.join(cache));
        let is_in_force = caches.any(|cache| path.starts_with(&cache) || cache.starts_with(path));
        presets::for_cache(&self.home, path).filter(|_| !is_in_force)
    }

    /// As [`Self::remedy`], for a write that would make `path`. Only what exists can be shown
    /// inside a hidden folder.
    pub fn remedy_for_new(&self, path: &Path, is_folder: bool) -> String {
        let remedy = self.remedy(Access::Write, path);
        let folder = path.parent().unwrap_or(path);
        let hiding = self.files.read(folder);
        if hiding.allowed || !remedy.starts_with("--") || self.path_to_grant(path) != Some(path) {
            remedy
        } else if hiding.rule.origin.layer == Layer::Default
            || breadth::is_shared(&self.home, folder)
        {
            let make = if is_folder { "mkdir -p" } else { "touch" };
            let path = quoted(printable(path));
            format!("its folder is hidden, so make it yourself: {make} {path}; and {remedy}")
        } else {
            self.remedy(Access::Write, folder)
        }
    }

    /// Likewise for a new symbolic link. No link may stand at the top of a writable tree.
    pub fn remedy_for_link(&self, path: &Path) -> String {
        let remedy = self.remedy(Access::Write, path);
        match path.parent().filter(|_| remedy.starts_with("--allow")) {
            Some(folder) if breadth::is_shared(&self.home, folder) => format!(
                "none, since a link needs all of {}: make it outside the sandbox",
                quoted(printable(folder))
            ),
            Some(folder) => self.remedy(Access::Write, folder),
            None => remedy,
        }
    }

    /// What to make writable so that this write and its like succeed in later runs. There is
    /// nothing where that would be a folder which many programs share.
    pub fn path_to_grant<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_narrow = |path: &&Path| !breadth::is_shared(&self.home, path);
        let folder = path.parent().filter(is_narrow);
        if breadth::looks_temporary(path) || path.to_str() != Some(&printable(path)) {
            return folder;
        }
        let is_top = path.components().count() == 2 && !self.home.starts_with(path);
        folder
            .filter(|_| breadth::is_companion(path))
            .or(Some(path).filter(|path| is_top || is_narrow(path)))
    }
}

const BY_THE_AGENT: &str = "with --policy ssh, ssh and git use your agent's keys";

fn too_wide(path: &Path) -> String {
    let folder = argument(path.parent().unwrap_or(path));
    if breadth::looks_temporary(path) {
        format!("none, since the name changes each time, and all of {folder} would be too much")
    } else if path.to_str() != Some(&printable(path)) {
        format!("none, since the name cannot be typed, and all of {folder} would be too much")
    } else {
        format!(
            "many programs share this folder, so if it is missing, make it yourself: mkdir -p {}",
            quoted(printable(path))
        )
    }
}

/// How the variable `name`, which `rule` drops, could be inherited.
pub fn variable_remedy(name: &str, rule: &Rule) -> String {
    match rule.origin.layer {
        Layer::Default => format!("--pass-env {name}, or add it to cordon.passEnv"),
        Layer::Managed => format!("only an administrator can change {}", rule.origin),
        _ => format!("change or remove the rule in {}", rule.origin),
    }
}

fn change(rule: &Rule) -> String {
    let origin = &rule.origin;
    match origin.layer {
        Layer::Managed => format!("only an administrator can change {origin}"),
        Layer::Default if rule.key == "protected" => {
            "no setting allows this: do it outside the sandbox".to_owned()
        }
        Layer::Default => {
            "no setting allows this, since it could run code on the host: do it outside the sandbox"
                .to_owned()
        }
        Layer::Flag if origin.file.starts_with("built-in") => {
            let name = origin
                .file
                .trim_start_matches("built-in ")
                .trim_end_matches(".toml");
            format!("leave out --policy {name}")
        }
        _ if origin.line.is_none() => format!("leave out {origin} {}", printable(&rule.text)),
        _ => format!("change or remove \"{}\" in {origin}", printable(&rule.text)),
    }
}

/// The path as one shell word, with its glob characters escaped.
fn argument(path: &Path) -> String {
    let mut text = String::new();
    for c in printable(path).chars() {
        text.extend("*?[\\".contains(c).then_some('\\'));
        text.push(c);
    }
    quoted(text)
}

fn quoted(text: String) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@%,:=".contains(c);
    match text.chars().all(is_plain) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
