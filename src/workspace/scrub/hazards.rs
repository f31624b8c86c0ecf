//! Finds the files by which one repository would make git run something.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_files::{read_regular, resolve};

use crate::git::config::{self, Entry, MAX_SIZE};
use crate::git::content::{self, Mark, ORDERS, Risk};
use crate::git::keys::Place;
use crate::git::layout::GitDir;
use crate::git::{HOOKS, is_hook};
use crate::protect::{MAX_INCLUDE_DEPTH, in_home};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Force {
    /// Git would run something now.
    Armed,
    /// Through it, a later command could arm the repository without touching the repository.
    Latent,
}

#[derive(Debug)]
pub struct Hazard {
    /// As git would spell it, which may be through symbolic links.
    pub file: PathBuf,
    pub force: Force,
    /// Each dangerous line and its reason. Empty where the file is a danger as a whole.
    pub risks: Vec<Risk>,
    pub why: String,
}

impl Hazard {
    /// The reason, leaving aside the lines that have these marks. `None` if that leaves none.
    pub fn beyond(&self, known: &[Mark]) -> Option<&str> {
        if self.risks.is_empty() {
            return Some(&self.why);
        }
        let known: HashSet<_> = known.iter().collect();
        let new = self.risks.iter().find(|risk| !known.contains(&risk.mark));
        new.map(|risk| risk.why.as_str())
    }
}

/// What holds for every repository that one scrub inspects.
pub struct Surroundings<'a> {
    pub home: &'a Path,
    pub trees: &'a [PathBuf],
    /// The user's own configuration, which applies in each.
    pub user_config: &'a [Entry],
}

struct Search<'a> {
    around: &'a Surroundings<'a>,
    place: Place<'a>,
    /// Where git runs hooks: the working tree or, without one, the git directory.
    base: &'a Path,
    visited: HashSet<PathBuf>,
    found: Vec<Hazard>,
}

pub fn find(git: &GitDir, base: &Path, around: &Surroundings<'_>) -> Vec<Hazard> {
    let mut search = Search {
        around,
        place: Place {
            git_dir: &git.path,
            trees: around.trees,
        },
        base,
        visited: HashSet::new(),
        found: Vec::new(),
    };
    search.config(&git.common.join("config"), 0);
    search.config(&git.path.join("config.worktree"), 0);
    search.hooks(&git.common.join("hooks"));
    for entry in around
        .user_config
        .iter()
        .filter(|entry| entry.path().is_relative())
    {
        search.programs(entry);
    }
    for name in ["commondir", "rebase-merge", "rebase-apply", "sequencer"] {
        search.link(&git.path.join(name));
    }
    for file in ORDERS.map(|name| git.path.join(name)) {
        if let Some(bytes) = search.read(&file) {
            search.risks(&file, content::in_orders(&file, &bytes));
        }
    }
    search.found
}

impl Search<'_> {
    fn add(&mut self, file: &Path, force: Force, why: impl Into<String>) {
        let (file, why) = (file.to_owned(), why.into());
        self.found.push(Hazard {
            file,
            force,
            risks: Vec::new(),
            why,
        });
    }

    fn risks(&mut self, file: &Path, risks: Vec<Risk>) {
        if let Some(first) = risks.first() {
            let (file, why) = (file.to_owned(), first.why.clone());
            self.found.push(Hazard {
                file,
                force: Force::Armed,
                risks,
                why,
            });
        }
    }

    fn link(&mut self, path: &Path) {
        let is_link = |node: fs::Metadata| node.is_symlink() || node.is_file() && node.nlink() > 1;
        if fs::symlink_metadata(path).is_ok_and(is_link) {
            self.add(
                path,
                Force::Latent,
                "it is a link, so what git reads there could be changed from elsewhere",
            );
        }
    }

    /// What cannot be read is taken to be armed.
    fn unreadable(&mut self, path: &Path, error: &io::Error) {
        if !matches!(
            error.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
        ) {
            self.add(
                path,
                Force::Armed,
                format!("it cannot be inspected: {error}"),
            );
        }
    }

    fn read(&mut self, file: &Path) -> Option<Vec<u8>> {
        self.link(file);
        let bytes = read_regular(file, MAX_SIZE);
        bytes
            .inspect_err(|error| {
                if !file.is_dir() {
                    self.unreadable(file, error)
                }
            })
            .ok()
    }

    fn config(&mut self, file: &Path, depth: u32) {
        if depth > MAX_INCLUDE_DEPTH || !self.visited.insert(resolve(file)) {
            return;
        }
        let Some(bytes) = self.read(file) else { return };
        self.risks(file, content::in_config(&bytes, self.place));
        for entry in config::parse(&bytes).unwrap_or_default() {
            if entry.is_include() {
                let included = file
                    .with_file_name("")
                    .join(in_home(entry.path(), self.around.home));
                self.config(&included, depth + 1);
            }
            self.programs(&entry);
        }
    }

    /// Follows an entry to the programs that it names.
    fn programs(&mut self, entry: &Entry) {
        let path = || self.base.join(in_home(entry.path(), self.around.home));
        if entry.is("core", "hookspath") && !entry.bytes().is_empty() {
            self.hooks(&path());
        } else if entry.is("core", "fsmonitor") && entry.bytes().contains(&b'/') && path().exists()
        {
            self.add(&path(), Force::Armed, "core.fsmonitor names it");
        }
    }

    fn hooks(&mut self, dir: &Path) {
        const WHY: &str = "git would run it as a hook";
        let real = resolve(dir);
        let holds_other_files = self.base.starts_with(&real);
        if !self.visited.insert(real) {
            return;
        }
        self.link(dir);
        let is_program = |path: &Path| {
            fs::metadata(path).is_ok_and(|node| node.is_file() && node.mode() & 0o111 != 0)
        };
        // Husky runs the scripts one level up through a shell, whatever their modes.
        let husky = dir.ends_with(".husky/_");
        let listing = match fs::read_dir(dir) {
            Ok(listing) => listing,
            Err(error) => return self.unreadable(dir, &error),
        };
        for entry in listing.flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            if HOOKS.iter().any(|hook| name.eq_ignore_ascii_case(hook)) {
                self.link(&path);
                if is_program(&path) {
                    self.add(&path, Force::Armed, WHY);
                }
                if husky && dir.with_file_name(&name).exists() {
                    self.add(&dir.with_file_name(&name), Force::Armed, WHY);
                }
            } else if is_hook(&name) && !holds_other_files && (husky || is_program(&path)) {
                self.add(&path, Force::Latent, "it is a program among git's hooks");
            }
        }
    }
}
