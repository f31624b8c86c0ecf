//! `CLAUDE.md` and `AGENTS.md`, and the files that they import with `@path`.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use cordon_protocol::agent::Setup;

use crate::frontend::Frontend;

const NAMES: [&str; 4] = [
    "AGENTS.md",
    "CLAUDE.md",
    ".claude/CLAUDE.md",
    "CLAUDE.local.md",
];
/// How many imports may lie between a file and one of [`NAMES`].
const DEEPEST: usize = 5;
/// Files in one look.
const MOST: usize = 100;

#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    /// `Managed`, `User` or `Project`.
    pub owner: &'static str,
    text: String,
}

/// Reads each file once.
pub struct Finder<'a> {
    pub setup: &'a Setup,
    pub frontend: &'a Frontend,
    /// Those in the system prompt.
    pub known: &'a [File],
    /// Real paths.
    pub seen: &'a mut HashSet<PathBuf>,
    pub found: Vec<File>,
}

impl Finder<'_> {
    /// All that holds in the start directory, the most general first.
    pub fn at_start(mut self) -> Vec<File> {
        let setup = self.setup;
        self.add(&setup.managed_dir.join("CLAUDE.md"), "Managed", 0);
        self.add(&setup.user_dir.join("CLAUDE.md"), "User", 0);
        self.add_rules(&setup.user_dir.join("rules"), "User", 0);
        self.add_rules(&setup.root.join(".claude/rules"), "Project", 0);
        self.down_to(&setup.root, &setup.cwd)
    }

    /// Each Markdown file in `dir`, at any depth.
    fn add_rules(&mut self, dir: &Path, owner: &'static str, depth: usize) {
        let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        for path in paths {
            if path.extension().is_some_and(|end| end == "md") {
                self.add(&path, owner, 0);
            } else if depth < DEEPEST && (depth == 0 || !path.is_symlink()) {
                self.add_rules(&path, owner, depth + 1);
            }
        }
    }

    /// The project's files in `top`, in `dir` and between them.
    pub fn down_to(mut self, top: &Path, dir: &Path) -> Vec<File> {
        let dirs: Vec<_> = dir
            .ancestors()
            .take_while(|dir| dir.starts_with(top))
            .collect();
        for path in dirs
            .into_iter()
            .rev()
            .flat_map(|dir| NAMES.map(|name| dir.join(name)))
        {
            self.add(&path, "Project", 0);
        }
        self.found
    }

    fn add(&mut self, named: &Path, owner: &'static str, depth: usize) {
        let source = match owner {
            "User" => "user",
            _ if named.ends_with("CLAUDE.local.md") => "local",
            _ => "project",
        };
        // What a file imports goes with that file.
        if owner != "Managed" && depth == 0 && !self.setup.options.reads(source) {
            return;
        }
        let Some(path) = named.canonicalize().ok().filter(|path| !path.is_dir()) else {
            return;
        };
        if self.known.iter().any(|file| file.path == path) || !self.seen.insert(path.clone()) {
            return;
        }
        // Or a repository could have any file of the user's sent to the model, unasked.
        let text = if owner == "Project" && !path.starts_with(&self.setup.root) {
            Err("a project's instructions must lie in the workspace".to_owned())
        } else if depth > DEEPEST || self.found.len() >= MOST {
            Err(format!(
                "imports go {DEEPEST} deep and take in {MOST} files at most"
            ))
        } else {
            super::read_small(&path).map_err(|error| error.to_string())
        };
        let text = match text {
            Ok(text) => text,
            Err(why) => {
                return self
                    .frontend
                    .notice(format!("{} is left out: {why}", named.display()));
            }
        };
        let dir = path.parent().unwrap_or(&path);
        let imported: Vec<_> = imports(&text)
            .map(|name| super::locate(self.setup, dir, name))
            .collect();
        self.found.push(File { path, owner, text });
        imported
            .iter()
            .for_each(|path| self.add(path, owner, depth + 1));
    }
}

/// The words that start with `@`, outside code.
fn imports(text: &str) -> impl Iterator<Item = &str> {
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    let words = prose
        .flat_map(|line| line.split('`').step_by(2))
        .flat_map(str::split_whitespace);
    words.filter_map(|word| {
        Some(
            word.strip_prefix('@')?
                .trim_end_matches(['.', ',', ';', ':', ')']),
        )
    })
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} instructions, from {}:\n{}",
            self.owner,
            self.path.display(),
            self.text.trim()
        )
    }
}
