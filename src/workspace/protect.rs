//! Lists the files that tell the user's git what to run in this workspace.
//!
//! Name patterns cover the usual places. This list adds what only the repository can tell: where
//! its git directory really is, and what its configuration and hooks lead to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cordon_files::{resolve, resolve_noting};
use cordon_policy::{Effect, FileRules, Rule};

use super::git::content::{Meaning, Source};
use super::git::keys::Danger;
use super::git::layout::{GitDir, dot_git_target};
use super::git::{HostGit, Inspected, names};
use super::{Doing, Error, Workspace};

/// The setting under which these files are refused.
pub const GIT_CONTROL: &str = "cordon.gitControl";

const CONFIGURATION: &str = "the repository's git configuration";
const HOOKS: &str = "the repository's git hooks";
const NAMED_HOOKS: &str = "the hooks that core.hooksPath names";
const MONITOR: &str = "the program that core.fsmonitor names";

/// Whether this is a rule from here on what git runs or includes, which a repository may track.
pub fn may_be_held(rule: &Rule) -> bool {
    let mut kinds = [CONFIGURATION, HOOKS, NAMED_HOOKS, MONITOR].into_iter();
    kinds.any(|why| *rule == Rule::built_in(GIT_CONTROL, why))
}

impl Workspace {
    /// The real paths that no command may change as it likes, whether or not they exist. Each is
    /// meant for the `cordon.gitControl` list, and covers whatever lies beneath it. Fails if git
    /// can read a file that Cordon cannot, since that may name any place.
    pub fn protected(&self) -> Result<Vec<(PathBuf, Rule)>, Error> {
        let host = &self.host;
        let mut list = List::new(host, &self.root);
        let user = host
            .user_config()
            .doing("read git's files in", &host.home)?;
        list.configuration(user, "the user's git configuration");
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
        if let Some(git_dir) = git_dir.filter(|dir| dir.exists()) {
            list.repository(&git_dir)
                .doing("read git's files in", &git_dir)?;
        }
        match list.unreadable.take() {
            Some((file, why)) => Err(io::Error::other(format!(
                "{why}; repair or remove that file"
            )))
            .doing("tell what git would run, because of", &file),
            None => Ok(list.into_rules()),
        }
    }
}

/// The paths among `files` that came from here or from a survey, and not from a name pattern.
pub fn guarded(files: &FileRules) -> Vec<PathBuf> {
    let built_in = Rule::built_in(GIT_CONTROL, "").origin;
    let rules = files
        .rules()
        .filter(|rule| rule.effect == Effect::GitControl && rule.rule.origin == built_in);
    rules.map(|rule| rule.base.to_owned()).collect()
}

pub(super) struct List<'a> {
    host: &'a HostGit,
    /// The directory in which hooks run.
    tree: &'a Path,
    paths: BTreeMap<PathBuf, &'static str>,
    /// The first file that git can read and Cordon cannot, and why.
    pub unreadable: Option<(PathBuf, String)>,
    /// The first reason to think that the configuration runs programs or redirects git.
    pub danger: Option<String>,
}

impl<'a> List<'a> {
    pub(super) fn new(host: &'a HostGit, tree: &'a Path) -> Self {
        Self {
            host,
            tree,
            paths: BTreeMap::new(),
            unreadable: None,
            danger: None,
        }
    }

    pub(super) fn into_rules(self) -> Vec<(PathBuf, Rule)> {
        let rule = |(path, why)| (path, Rule::built_in(GIT_CONTROL, why));
        self.paths.into_iter().map(rule).collect()
    }

    pub(super) fn repository(&mut self, git_dir: &Path) -> io::Result<GitDir> {
        let git = GitDir::assume(git_dir).unwrap_or_else(|error| {
            let why = format!("it cannot be inspected: {error}");
            self.unreadable
                .get_or_insert((git_dir.join("commondir"), why));
            GitDir::alone(git_dir)
        });
        let files = [
            git.common.join("config.worktree"),
            git.path.join("config.worktree"),
            git.common.join("config"),
        ];
        self.configuration(self.host.config(files)?, CONFIGURATION);
        let why = "the pointer to the git directory";
        self.add(&git.path.join("commondir"), why);
        if git.path != git.common {
            self.add(&git.path.join("gitdir"), why);
            self.add(&git.common.join("commondir"), why);
        }
        self.hooks(&git.common.join("hooks"), HOOKS);
        Ok(git)
    }

    /// Adds the real path, and each link on the way to it.
    fn add(&mut self, path: &Path, why: &'static str) {
        let real = resolve_noting(path, &mut |link| {
            // A rule on a link covers the link alone: no real path leads through one.
            if link.starts_with(self.tree) {
                self.paths.entry(link.to_owned()).or_insert(why);
            }
        });
        // With `core.hooksPath=.` the whole tree would be unwritable. `/dev/null` turns hooks off.
        if !self.tree.starts_with(&real) && !real.starts_with("/dev/null") {
            self.paths.entry(real).or_insert(why);
        }
    }

    fn configuration(&mut self, files: Vec<Inspected>, why: &'static str) {
        for (file, lines) in files {
            if file.is_absolute() {
                self.add(&file, why);
            }
            for line in &lines {
                match line.meaning {
                    Meaning::Danger(Danger::Unreadable) => {
                        self.unreadable
                            .get_or_insert((file.clone(), line.text.clone()));
                    }
                    Meaning::Danger(Danger::Runs | Danger::Redirects) => {
                        self.danger.get_or_insert(line.text.clone());
                    }
                    _ => {}
                }
            }
            for (source, path) in self.host.sources(&lines) {
                let in_tree = self.tree.join(&path);
                match source {
                    Source::Hooks => self.hooks(&in_tree, NAMED_HOOKS),
                    Source::Monitor => self.add(&in_tree, MONITOR),
                    Source::Template if path.is_absolute() => {
                        self.add(&path, "the template that init.templateDir names")
                    }
                    Source::Template | Source::Include => {}
                }
            }
        }
    }

    fn hooks(&mut self, dir: &Path, why: &'static str) {
        if self.tree.starts_with(resolve(dir)) {
            for name in names::hooks() {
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
            if names::is_hook(&entry.file_name()) {
                self.add(&entry.path(), why);
            }
        }
    }
}
