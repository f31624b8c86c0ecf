//! What, inside one file of a git directory, would make git run something.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use cordon_files::read_limited;
use sha2::{Digest, Sha256};

use super::config::{self, MAX_SIZE};
use super::keys::{Danger, Place, danger};
use super::layout::names_a_head;
use crate::state::Node;
use crate::tree::Tree;

/// Stands for one dangerous line, so that the scrub can tell the user's from a command's.
pub type Mark = [u8; 16];

/// The mark of a `HEAD` that git accepts.
pub const VALID_HEAD: Mark = [0; 16];

/// The files of an interrupted rebase, cherry-pick or `am` that `--continue` takes orders from.
pub const ORDERS: [&str; 5] = [
    "rebase-merge/git-rebase-todo",
    "rebase-merge/strategy",
    "rebase-apply/apply-opt",
    "sequencer/opts",
    "sequencer/todo",
];

#[derive(Debug, Clone)]
pub struct Risk {
    pub mark: Mark,
    pub danger: Danger,
    /// Completes "quarantined FILE: …".
    pub why: String,
}

impl Risk {
    fn new(line: &[u8], danger: Danger, why: String) -> Self {
        let mut mark = Mark::default();
        mark.copy_from_slice(&Sha256::digest(line)[..16]);
        Self { mark, danger, why }
    }
}

/// Whether a file of this name could be one that git takes orders from.
pub fn is_control(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_order = |order: &&str| order.as_bytes().ends_with(name) && path.ends_with(order);
    matches!(
        name,
        b"HEAD" | b"config" | b"config.worktree" | b"commondir" | b".git"
    ) || ORDERS.iter().any(is_order)
}

/// What the control file at `path` holds now.
pub fn marks(tree: &mut Tree, path: &Path, node: &Node) -> Vec<Mark> {
    if path.ends_with("HEAD") {
        let valid = match &node.target {
            Some(target) => target.as_bytes().starts_with(b"refs/"),
            None => tree.open_file(path).is_ok_and(names_a_head),
        };
        return Vec::from_iter(valid.then_some(VALID_HEAD));
    }
    let Ok(bytes) = tree
        .open_file(path)
        .and_then(|file| read_limited(file, MAX_SIZE))
    else {
        return Vec::new();
    };
    let risks = if ORDERS.iter().any(|order| path.ends_with(order)) {
        in_orders(path, &bytes)
    } else {
        // With no trees, every `core.worktree` gets a mark.
        in_config(
            &bytes,
            Place {
                git_dir: path,
                trees: &[],
            },
        )
    };
    risks.iter().map(|risk| risk.mark).collect()
}

pub fn in_config(bytes: &[u8], place: Place<'_>) -> Vec<Risk> {
    let entries = match config::parse(bytes) {
        Ok(entries) => entries,
        Err(error) => return vec![Risk::new(bytes, Danger::Unknown, error.to_string())],
    };
    let risk = |entry: &config::Entry| {
        let danger = danger(entry, place)?;
        let subsection = entry.subsection.as_deref().unwrap_or_default();
        let parts = [
            entry.section.as_bytes(),
            subsection,
            entry.name.as_bytes(),
            entry.bytes(),
        ];
        Some(Risk::new(
            &parts.join(&0),
            danger,
            format!("{entry} {danger}"),
        ))
    };
    entries.iter().filter_map(risk).collect()
}

/// The risks in one of the [`ORDERS`].
pub fn in_orders(path: &Path, bytes: &[u8]) -> Vec<Risk> {
    let runs = |line: &[u8], why: &str| Risk::new(line, Danger::Runs, why.to_owned());
    // For a strategy that it does not know, git runs `git-merge-NAME`, slashes and all.
    let strategy = |name: &[u8]| {
        let known = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];
        let is_known = known.iter().any(|known| known.as_bytes() == name);
        (!is_known).then(|| {
            runs(
                name,
                "it names a merge strategy that git would run as a program",
            )
        })
    };
    match path.file_name().and_then(OsStr::to_str) {
        Some("strategy") => Vec::from_iter(strategy(bytes.trim_ascii_end())),
        Some("opts") => match config::parse(bytes) {
            Ok(entries) => {
                let entries = entries
                    .iter()
                    .filter(|entry| entry.is("options", "strategy"));
                entries
                    .filter_map(|entry| strategy(entry.bytes()))
                    .collect()
            }
            Err(error) => vec![runs(bytes, &error.to_string())],
        },
        Some("apply-opt") => {
            let options = bytes.split(|&byte| byte == b'\'').map(<[u8]>::trim_ascii);
            let known = [
                "-C",
                "-p",
                "-v",
                "--whitespace=",
                "--ignore-",
                "--exclude=",
                "--include=",
                "--directory=",
                "--reject",
                "--quiet",
            ];
            let is_known = |option: &[u8]| known.iter().any(|known| option.starts_with_str(known));
            let unknown = options.filter(|option| !option.is_empty() && !is_known(option));
            unknown
                .map(|option| runs(option, "it has an option that `git am` never passes on"))
                .collect()
        }
        _ => {
            let lines = bytes
                .split(|&byte| byte == b'\n')
                .filter(|line| is_exec(line));
            lines
                .map(|line| {
                    runs(
                        line.trim_ascii(),
                        "`git rebase --continue` would run its exec lines",
                    )
                })
                .collect()
        }
    }
}

/// No other command of a todo list starts with either.
fn is_exec(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    line.starts_with(b"exec") || line.starts_with(b"x")
}

/// A todo list less its exec lines, with which the user can still finish the rebase.
pub fn without_exec(todo: &[u8]) -> Vec<u8> {
    let lines = todo.split_inclusive(|&byte| byte == b'\n');
    lines
        .filter(|line| !is_exec(line))
        .flatten()
        .copied()
        .collect()
}
