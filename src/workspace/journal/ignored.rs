//! Tells build output from the user's work, by the ignore rules as they stood at the start.
//!
//! A directory's rules are read when something in it is first touched, which is before its
//! `.gitignore` can change. A command therefore cannot hide its work by ignoring it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_files::read_limited;
use cordon_parser::Parser;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::git::index::{self, Names};
use crate::tree::{Tree, beneath};

/// Rules in a larger file are not used, so that what they name is kept.
const MAX_RULES: u64 = 256 << 10;

pub struct Ignored {
    root: PathBuf,
    /// The workspace's git directory and common directory.
    own: Vec<PathBuf>,
    parser: Parser,
    dirs: HashMap<OsString, Dir>,
    /// Opened at the first touch. Git replaces the index by renaming, so this stays the old one.
    index: Option<File>,
    /// Sorted. Read when an ignored file that predates the session is first touched.
    tracked: Option<Vec<Vec<u8>>>,
    /// The outermost ignored directories that have been met, until the journal takes them.
    pub found: Vec<PathBuf>,
}

#[derive(Clone)]
enum Dir {
    Ignored,
    Git,
    /// The rules that apply in it, outermost first.
    Ruled(Arc<[Arc<Gitignore>]>),
}

impl Ignored {
    pub fn new(root: PathBuf, own: Vec<PathBuf>, parser: Parser) -> Self {
        Self {
            root,
            own,
            parser,
            dirs: HashMap::new(),
            index: None,
            tracked: None,
            found: Vec::new(),
        }
    }

    pub fn check(&mut self, tree: &mut Tree, path: &Path, is_dir: bool, exists: bool) -> bool {
        if self.dirs.is_empty() {
            self.start(tree);
        }
        let Some(rest) = beneath(&self.root, path) else {
            return false;
        };
        let Some((parent, name)) = path.parent().zip(rest.file_name()) else {
            return false;
        };
        let ignored = match self.dir(tree, parent) {
            Dir::Git => false,
            Dir::Ignored => true,
            Dir::Ruled(rules) => !is_personal(name) && matches(&rules, path, is_dir),
        };
        ignored && !(exists && self.is_tracked(rest, is_dir))
    }

    /// Whether `path`, which has been checked, lies in an ignored directory.
    pub fn is_in_ignored_dir(&self, path: &Path) -> bool {
        let dir = path.parent().and_then(|dir| self.dirs.get(dir.as_os_str()));
        matches!(dir, Some(Dir::Ignored))
    }

    fn start(&mut self, tree: &mut Tree) {
        let index = self.own.first().map(|git_dir| git_dir.join("index"));
        self.index = index.and_then(|index| tree.open_file(&index).ok());
        let exclude = self.own.last().map(|common| common.join("info/exclude"));
        let files = exclude.into_iter().chain([self.root.join(".gitignore")]);
        let rules = files.filter_map(|file| load(tree, &self.root, &file));
        let root = Dir::Ruled(rules.collect());
        self.dirs.insert(self.root.clone().into(), root);
    }

    fn dir(&mut self, tree: &mut Tree, path: &Path) -> Dir {
        let mut new = Vec::new();
        let mut dir = Dir::Git;
        for ancestor in path.ancestors() {
            if let Some(known) = self.dirs.get(ancestor.as_os_str()) {
                dir = known.clone();
                break;
            }
            new.push(ancestor);
        }
        for path in new.into_iter().rev() {
            if let Dir::Ruled(rules) = &dir {
                if path.ends_with(".git") {
                    dir = Dir::Git;
                } else if matches(rules, path, true) {
                    dir = Dir::Ignored;
                    self.found.push(path.to_owned());
                } else if let Some(more) = load(tree, path, &path.join(".gitignore")) {
                    dir = Dir::Ruled(rules.iter().cloned().chain([more]).collect());
                }
            }
            self.dirs.insert(path.into(), dir.clone());
        }
        dir
    }

    fn is_tracked(&mut self, path: &Path, is_dir: bool) -> bool {
        let tracked = self.tracked.get_or_insert_with(|| {
            let names = self
                .index
                .take()
                .and_then(|file| index::read::<Names>(file, &self.parser));
            names.unwrap_or_default()
        });
        let mut name = path.as_os_str().as_bytes().to_vec();
        name.extend(is_dir.then_some(b'/'));
        let next = tracked.get(tracked.partition_point(|other| *other < name));
        next.is_some_and(|next| *next == name || is_dir && next.starts_with(&name))
    }
}

/// Files that are ignored because they are private, and that no build would make again.
fn is_personal(name: &OsStr) -> bool {
    let mut parts = name.as_bytes().split(|&byte| byte == b'.').skip(1);
    parts.any(|part| matches!(part, b"env" | b"envrc" | b"local" | b"tfvars" | b"tfstate"))
}

fn matches(rules: &[Arc<Gitignore>], path: &Path, is_dir: bool) -> bool {
    let mut verdicts = rules.iter().rev().map(|rules| rules.matched(path, is_dir));
    verdicts
        .find(|verdict| !verdict.is_none())
        .is_some_and(|verdict| verdict.is_ignore())
}

fn load(tree: &mut Tree, dir: &Path, file: &Path) -> Option<Arc<Gitignore>> {
    let bytes = read_limited(tree.open_file(file).ok()?, MAX_RULES).ok()?;
    let mut builder = GitignoreBuilder::new(dir);
    for line in String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .lines()
    {
        // Git, too, passes over a pattern that it cannot read.
        let _ = builder.add_line(None, line);
    }
    builder
        .build()
        .ok()
        .filter(|rules| !rules.is_empty())
        .map(Arc::new)
}
