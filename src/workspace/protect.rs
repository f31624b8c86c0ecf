//! Lists the files that tell the user's git what to run in this workspace.
//!
//! Name patterns cover the usual places. This list adds what only the repository can tell: where
//! its git directory really is, and what its configuration and hooks lead to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use cordon_files::{resolve, resolve_noting};
use cordon_policy::{Effect, Environment, FileRules, Rule};

use super::Workspace;
use super::git::config;
use super::git::layout::{GitDir, dot_git_target};

/// The setting under which these files are refused.
pub(super) const KEY: &str = "cordon.gitControl";

/// How deep git follows includes.
pub(super) const MAX_INCLUDE_DEPTH: u32 = 10;

impl Workspace {
    /// The real paths that no command may change as it likes, whether or not they exist. Each is
    /// meant for the `cordon.gitControl` list, and covers whatever lies beneath it.
    pub fn protected(&self, home: &Path, env: &Environment) -> Vec<(PathBuf, Rule)> {
        let mut list = List::new(home, &self.root);
        for file in user_files(home, env) {
            list.configuration(&file, "the user's git configuration", 0);
        }
        let dot_git = self.root.join(".git");
        if fs::symlink_metadata(&dot_git).is_ok_and(|metadata| !metadata.is_dir()) {
            let why = "the pointer to the git directory";
            list.paths.insert(dot_git.clone(), why);
            if dot_git.is_file() {
                list.add(&dot_git, why);
            }
        }
        // A git directory that could not be verified is still the one that git will use.
        let git_dir = self.git_dir.clone().or_else(|| dot_git_target(&self.root));
        if let Some(git) = git_dir.as_deref().and_then(GitDir::assume) {
            list.repository(&git);
        }
        list.into_rules()
    }
}

/// The paths among `files` that came from here or from a survey, and not from a name pattern.
pub fn guarded(files: &FileRules) -> Vec<PathBuf> {
    let built_in = Rule::built_in(KEY, "").origin;
    let rules = files
        .rules()
        .filter(|rule| rule.effect == Effect::GitControl && rule.rule.origin == built_in);
    rules.map(|rule| rule.base.to_owned()).collect()
}

/// The files that configure git for all of the user's repositories.
fn user_files(home: &Path, env: &Environment) -> impl Iterator<Item = PathBuf> {
    let variable = |name: &str| env.get(std::ffi::OsStr::new(name));
    let config_home = variable("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty());
    let config_home = config_home.map_or_else(|| home.join(".config"), PathBuf::from);
    let chosen = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].map(variable);
    let usual = [
        PathBuf::from("/etc/gitconfig"),
        config_home.join("git/config"),
        home.join(".gitconfig"),
    ];
    let files = chosen.into_iter().flatten().map(PathBuf::from).chain(usual);
    files.filter(|file| file.is_absolute())
}

/// The entries of those files, and of what they include.
pub(super) fn user_config(home: &Path) -> Vec<config::Entry> {
    let mut files: Vec<_> = user_files(home, &env::vars_os().collect()).collect();
    let mut read = std::collections::HashSet::new();
    let mut entries = Vec::new();
    while let Some(file) = files.pop() {
        let loaded = config::load(&file);
        if !loaded.is_empty() && read.insert(resolve(&file)) {
            let includes = loaded.iter().filter(|entry| entry.is_include());
            files.extend(
                includes.map(|entry| file.with_file_name("").join(in_home(entry.path(), home))),
            );
            entries.extend(loaded);
        }
    }
    entries
}

/// Expands a leading `~`, as git does in a path.
pub(super) fn in_home(path: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~")
        .map_or_else(|_| path.to_owned(), |rest| home.join(rest))
}

pub(super) struct List<'a> {
    home: &'a Path,
    /// The directory in which hooks run.
    tree: &'a Path,
    paths: BTreeMap<PathBuf, &'static str>,
}

impl<'a> List<'a> {
    pub(super) fn new(home: &'a Path, tree: &'a Path) -> Self {
        Self {
            home,
            tree,
            paths: BTreeMap::new(),
        }
    }

    pub(super) fn into_rules(self) -> Vec<(PathBuf, Rule)> {
        let rule = |(path, why)| (path, Rule::built_in(KEY, why));
        self.paths.into_iter().map(rule).collect()
    }

    pub(super) fn repository(&mut self, git: &GitDir) {
        let why = "the repository's git configuration";
        self.configuration(&git.common.join("config"), why, 0);
        self.configuration(&git.path.join("config.worktree"), why, 0);
        let why = "the pointer to the git directory";
        self.add(&git.path.join("commondir"), why);
        if git.path != git.common {
            self.add(&git.path.join("gitdir"), why);
            self.add(&git.common.join("commondir"), why);
            let main = git.common.join("config.worktree");
            self.configuration(&main, "the main worktree's git configuration", 0);
        }
        self.hooks(&git.common.join("hooks"), "the repository's git hooks");
    }

    /// Adds the real path, and each link on the way to it. Says whether the path is new.
    fn add(&mut self, path: &Path, why: &'static str) -> bool {
        let real = resolve_noting(path, &mut |link| {
            // A rule on a link covers the link alone: no real path leads through one.
            if link.starts_with(self.tree) {
                self.paths.entry(link.to_owned()).or_insert(why);
            }
        });
        // With `core.hooksPath=.` the whole tree would be unwritable. `/dev/null` turns hooks off.
        if self.tree.starts_with(&real) || real.starts_with("/dev") {
            return false;
        }
        let new = !self.paths.contains_key(&real);
        self.paths.entry(real).or_insert(why);
        new
    }

    fn configuration(&mut self, file: &Path, why: &'static str, depth: u32) {
        if !self.add(file, why) || depth > MAX_INCLUDE_DEPTH {
            return;
        }
        for entry in config::load(file) {
            if entry.bytes().is_empty() {
                continue;
            }
            let path = in_home(entry.path(), self.home);
            // A command can make a condition true, by changing the branch, so none is weighed.
            if entry.is_include() {
                let included = file.with_file_name("").join(path);
                self.configuration(
                    &included,
                    "a file that git configuration includes",
                    depth + 1,
                );
            } else if entry.is("core", "hookspath") {
                self.hooks(&self.tree.join(path), "the hooks that core.hooksPath names");
            } else if entry.is("init", "templatedir") && path.is_absolute() {
                self.add(&path, "the template that init.templateDir names");
            } else if entry.is("core", "fsmonitor") && entry.bytes().contains(&b'/') {
                self.add(
                    &self.tree.join(path),
                    "the program that core.fsmonitor names",
                );
            }
        }
    }

    fn hooks(&mut self, dir: &Path, why: &'static str) {
        if self.tree.starts_with(resolve(dir)) {
            for name in super::git::HOOKS {
                self.add(&dir.join(name), why);
            }
            return;
        }
        self.add(dir, why);
        // Husky's hooks in `.husky/_` only hand over to the scripts one level up.
        if dir.ends_with(".husky/_") {
            self.add(&dir.with_file_name(""), why);
        }
        // Each hook is listed too, for the sake of those that are links, soft or hard.
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            if super::git::is_hook(&entry.file_name()) {
                self.add(&entry.path(), why);
            }
        }
    }
}
