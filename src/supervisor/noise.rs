//! Refusals that stay in the log and out of what a person or a model is told.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use cordon_audit::{Kind, Record};
use cordon_policy::Layer;

use crate::context::Context;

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

pub struct Noise<'a> {
    context: &'a Context,
    command: String,
}

impl<'a> Noise<'a> {
    pub fn new(context: &'a Context, command: &[OsString]) -> Self {
        let command = command.join(OsStr::new(" ")).to_string_lossy().into_owned();
        Self { context, command }
    }

    /// Whether `sandbox.ignoreViolations` names it.
    pub fn is_ignored(&self, record: &Record) -> bool {
        let Some(target) = record.target() else {
            return false;
        };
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

    /// Whether it is what a tool tries on every run. A rule that somebody wrote is never routine.
    pub fn is_routine(&self, record: &Record) -> bool {
        let Some(path) = record.exact_path() else {
            return false;
        };
        if record.layer != Layer::Default || path.starts_with(&self.context.workspace.root) {
            return false;
        }
        match (record.kind, &record.process) {
            (Kind::FsWrite, _) => is_convenience(&path),
            (Kind::FsRead, Some(process)) => OPTIONAL_CREDENTIALS.iter().any(|(file, programs)| {
                path.ends_with(file) && programs.iter().any(|name| process.starts_with(name))
            }),
            _ => false,
        }
    }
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
