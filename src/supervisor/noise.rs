//! Refusals that stay in the log and out of what a person or a model is told.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cordon_audit::{Kind, Record};
use cordon_policy::{Layer, breadth, presets};

use crate::context::Context;

/// The key of the rules that refuse what an agent tries on each start, and does without.
pub(crate) const CHORE: &str = "the agent's adapter";

/// Files that tools keep for their own convenience, and do without when they cannot write them.
const CONVENIENCES: &[&str] = &[
    ".bash_history",
    ".global-cache",
    ".lesshst",
    ".node_repl_history",
    ".package-cache",
    ".package-cache-mutate",
    ".python_history",
    ".sqlite_history",
    ".viminfo",
    ".wget-hsts",
];

/// Credential files that these programs open whether or not they need them.
const OPTIONAL_CREDENTIALS: &[(&str, &[&str])] = &[
    (".bash_history", &["bash"]),
    (".node_repl_history", &["node"]),
    (".python_history", &["python"]),
    (".sqlite_history", &["sqlite3"]),
    (".zsh_history", &["zsh"]),
    (
        ".netrc",
        &["git-remote-http", "go", "pip", "python", "uv", "wget"],
    ),
];

/// Programs that touch only what they were told to, so that no refusal of theirs is a side effect.
#[rustfmt::skip]
const UTILITIES: &[&str] = &[
    "bash", "cat", "cp", "curl", "dash", "dd", "fish", "git", "install", "ln", "mkdir", "mktemp", "mv",
    "nc", "rm", "rsync", "sed", "sh", "tar", "tee", "touch", "wget", "zsh",
];

/// Parts of the names of hosts to which tools report, or at which they look for a newer version.
#[rustfmt::skip]
const CALLS_HOME: &[&str] = &[
    "analytics", "checkpoint", "metrics", "posthog", "scarf.sh", "segment.io", "sentry.io",
    "statsig", "telemetry", "update",
];

pub struct Noise<'a> {
    context: &'a Context,
    command: String,
}

impl<'a> Noise<'a> {
    pub fn new(context: &'a Context, command: &[OsString]) -> Self {
        let command = command.join(OsStr::new(" ")).to_string_lossy().into_owned();
        Self { context, command }
    }

    /// Whether `sandbox.ignoreViolations` names it, or an agent's adapter expects it.
    pub fn is_ignored(&self, record: &Record) -> bool {
        let Some(target) = record.target() else {
            return false;
        };
        if record.layer == Layer::Default && record.rule.starts_with(CHORE) {
            return true;
        }
        let entries = self.context.policy.ignored_violations.iter();
        entries
            .filter(|(command, _)| {
                *command == "*"
                    || self.command.contains(*command)
                    || record.process.as_ref() == Some(command)
            })
            .flat_map(|(_, targets)| targets)
            .any(|part| match part.trim_matches('*').strip_prefix("~/") {
                Some(rest) => target.starts_with(&*self.context.home.join(rest).to_string_lossy()),
                None => target.contains(part.trim_matches('*')),
            })
    }

    /// Whether `sandbox.ignoreViolations` makes it routine in the log. It cannot do that to a
    /// finding, and to a managed rule's refusal only if all its entries are managed too.
    pub fn is_waived(&self, record: &Record) -> bool {
        let merged = &self.context.settings.merged;
        let mut entries = merged.list("sandbox.ignoreViolations");
        record.finding.is_none()
            && self.is_ignored(record)
            && (record.layer != Layer::Managed || entries.all(|it| it.layer() == Layer::Managed))
    }

    /// Whether it is what a tool tries on every run. A rule that somebody wrote is never routine.
    pub fn is_routine(&self, record: &Record) -> bool {
        let Some(path) = record.exact_path() else {
            return false;
        };
        if record.layer != Layer::Default || path.starts_with(&self.context.workspace.root) {
            return false;
        }
        match (record.kind, &record.process) {
            // scp and sftp leave the keys to ssh, and open only what they were told to copy.
            (_, Some(process)) if path.starts_with(self.context.home.join(".ssh")) => {
                process.starts_with("ssh")
            }
            (Kind::FsWrite, _) => is_convenience(&path) || self.is_go_telemetry(record, &path),
            (Kind::FsRead, Some(process)) => OPTIONAL_CREDENTIALS.iter().any(|(file, programs)| {
                path.ends_with(file) && programs.iter().any(|name| process.starts_with(name))
            }),
            _ => false,
        }
    }

    /// Whether it is a routine probe of which no command dies.
    pub fn is_harmless(&self, record: &Record) -> bool {
        let Some(path) = record.exact_path().filter(|_| self.is_routine(record)) else {
            return false;
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_by_its_shell = || {
            let process = record.process.as_deref().unwrap_or_default();
            name.starts_with(&format!(".{process}_history"))
        };
        let is_optional = name.contains("_history")
            || [".lesshst", ".viminfo"].contains(&&*name)
            || path.iter().any(|part| part == "__pycache__");
        is_optional && (!is_utility(record) || is_by_its_shell())
            || self.is_go_telemetry(record, &path)
    }

    /// Whether it is a tool's own housekeeping, which is of no interest if the command succeeded.
    pub fn is_incidental(&self, record: &Record) -> bool {
        if self.is_routine(record) {
            return true;
        } else if record.layer != Layer::Default || is_utility(record) {
            return false;
        }
        match (record.kind, record.exact_path(), &record.domain) {
            (Kind::FsWrite, Some(path), _) => {
                let from_home = path.strip_prefix(&self.context.home);
                let is_hidden = from_home.is_ok_and(|it| it.to_string_lossy().starts_with('.'));
                let is_probe = breadth::looks_temporary(&path)
                    && self.context.policy.path_to_grant(&path).is_none();
                (is_hidden || is_probe) && self.context.policy.files.write(&path).by_default
            }
            (Kind::Network, _, Some(name)) => {
                // A package manager asks its registry for a newer version of itself.
                let is_package_manager = record.process.as_ref().is_some_and(|process| {
                    let mut names = ["npm", "npx", "pip", "pnpm", "python", "node", "yarn"].iter();
                    names.any(|name| process.starts_with(name))
                });
                let preset = name.parse().ok().and_then(|it| presets::for_host(&it, 443));
                is_package_manager && matches!(preset, Some("npm" | "pip"))
                    || CALLS_HOME.iter().any(|part| name.contains(part))
            }
            _ => false,
        }
    }

    /// Every program of Go's counts its runs there, and first makes the folders on the way.
    fn is_go_telemetry(&self, record: &Record, path: &Path) -> bool {
        let config = self.context.variable("XDG_CONFIG_HOME").map(Into::into);
        let config: PathBuf = config.unwrap_or_else(|| self.context.home.join(".config"));
        let programs = [
            "go", "asm", "cgo", "compile", "cover", "gofmt", "link", "vet",
        ];
        let is_gos = programs.contains(&record.process.as_deref().unwrap_or_default());
        let folder = config.join("go/telemetry");
        is_gos && folder.starts_with(path) || path.starts_with(folder) && !is_utility(record)
    }
}

fn is_utility(record: &Record) -> bool {
    UTILITIES.contains(&record.process.as_deref().unwrap_or_default())
}

fn is_convenience(path: &Path) -> bool {
    let has_folder = |name: &str| path.iter().any(|part| part == name);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_lock = name.ends_with(".lock") || name.ends_with(".lck");
    // Git's lock files are its way of writing, and these two hold a project's dependencies.
    let matters = has_folder(".git")
        || path.ends_with("git/config.lock")
        || [".gitconfig.lock", "Cargo.lock", "yarn.lock"].contains(&&*name);
    // Cargo makes its home only for a lock and a note of when its caches were used.
    has_folder("__pycache__")
        || name == ".cargo"
        || CONVENIENCES.iter().any(|file| name.starts_with(file))
        || (is_lock && !matters)
}
