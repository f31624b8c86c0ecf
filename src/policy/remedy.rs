//! Says how a refused read or write could be allowed.

use std::path::Path;

use cordon_text::printable;

use super::{Access, Layer, Policy, Rule, presets};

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
        let grant = |flag: &str, key: &str, lock: &Option<Rule>| match lock {
            Some(lock) => format!(
                "an administrator must add it to sandbox.filesystem.{key}, which {} locks",
                lock.origin
            ),
            None => format!(
                "{flag} {}, or add it to sandbox.filesystem.{key}",
                argument(path)
            ),
        };
        let grant_write = || grant("--allow-write", "allowWrite", &self.limitations.on_writes);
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
            return match presets::for_cache(&self.home, path) {
                Some(name) => format!("--policy {name}, which keeps a cache apart from this one"),
                None => grant_write(),
            };
        }
        if rule.origin.layer != Layer::Default || read.allowed || rule.key == "protected" {
            return change(rule);
        }
        let grant_read = grant("--allow-read", "allowRead", &self.limitations.on_reads);
        match access {
            Access::Write if self.files.write_allow(path).is_none() => {
                format!("{grant_read}; and {}", grant_write())
            }
            _ => grant_read,
        }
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
            match rule.key.ends_with("denyRead") {
                true => format!("add --allow-read for it, or leave out --policy {name}"),
                false => format!("leave out --policy {name}"),
            }
        }
        _ if origin.line.is_none() => format!("leave out {origin} {}", printable(&rule.text)),
        _ => format!("change or remove \"{}\" in {origin}", printable(&rule.text)),
    }
}

/// The path as one shell word, with its glob characters escaped.
fn argument(path: &Path) -> String {
    let text = printable(path).replace('*', "\\*");
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@%,:=".contains(c);
    match text.chars().all(is_plain) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
