//! Holds a running command to what a git directory may contain, wherever a directory is known to be
//! one by its name, and makes the exceptions to `cordon.gitControl` that git's ordinary work needs.
//!
//! The workspace's own control files rest on this guard alone, so they get almost none. In any
//! other repository the scrub has the last word, and here a command may also remove and move.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cordon_files::{TEMPORARY_PREFIX, read_limited, replace_at};
use cordon_policy::{Backing, Effect, FileRules, Place, Rule, View};
use rustix::fs::{AtFlags, FileType};

use super::config::{Entry, MAX_SIZE};
use super::content::{self, Line, Meaning};
use super::held_keys;
use super::keys::Danger;
use super::names::{Class, Syntax, classify, in_dot_git, is_dot_git};
use super::paths::{Bounds, Route, Site};
use crate::journal::{Header, Journal};
use crate::tree::{open_file_at, state_at};

/// What a command wants to do to a path on the list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Act {
    MakeDir,
    /// Create a regular file by opening it, with or without `O_EXCL`.
    Create {
        exclusive: bool,
    },
    /// Put anything else there: a link of either kind, a special file, or something renamed.
    Place,
    Write,
    /// Change the permission bits that are set in `flipped`.
    Chmod {
        flipped: u32,
    },
    /// Change its times, owner or attributes.
    Retouch,
    /// Remove it, or rename it or a directory above it away.
    Leave,
    /// Arrive with a directory above it, from a path that is on the list too.
    Ride,
}

/// What a path is to the git directory that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Config,
    HooksDir,
    Sample,
    /// A hook, a legacy remote, or the `commondir` of anything but a linked worktree.
    Refused,
    /// Anything else, be it a branch or a submodule called `config`.
    Free,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Content(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Guard {
    own: Vec<PathBuf>,
    trees: Vec<PathBuf>,
    state_dir: PathBuf,
    home: PathBuf,
    guarded: Vec<PathBuf>,
    /// `guarded` as the policy matches it, in any letter case.
    rules: OnceLock<FileRules>,
}

impl Guard {
    pub fn new(header: &Header, view: &View) -> Self {
        // The sandbox's cache lies in Cordon's state.
        let cache = view
            .places()
            .iter()
            .find(|place| place.backing == Backing::Cache);
        let cache = cache.map_or(Path::new(""), Place::path);
        let stores = cache.ancestors().find(|dir| dir.ends_with("workspaces"));
        Self {
            own: header.own.clone(),
            trees: header.grants.clone(),
            state_dir: stores.and_then(Path::parent).unwrap_or(cache).to_owned(),
            home: header.home.clone(),
            guarded: header.guarded.clone(),
            rules: OnceLock::new(),
        }
    }

    /// Whether `act` may happen at `path`, which only `cordon.gitControl` denies.
    pub fn allows(&self, act: Act, path: &Path, journal: &Journal) -> bool {
        let Some((git_dir, role)) = self.role(path) else {
            return false;
        };
        // `git init` flips this bit of the configuration to see whether modes work.
        if role == Role::Config && matches!(act, Act::Chmod { flipped: 0 | 0o100 }) {
            return true;
        }
        if self.is_guarded(path) {
            let is_listed = self
                .guarded
                .iter()
                .any(|guarded| guarded.as_os_str().eq_ignore_ascii_case(path));
            return match role {
                Role::HooksDir => act == Act::MakeDir,
                // A sample that is listed by itself is what a hook links to.
                Role::Sample => matches!(act, Act::Create { .. }) && !is_listed,
                _ => false,
            };
        }
        match (role, act) {
            (Role::Free, _) | (_, Act::Leave | Act::Ride) => true,
            (Role::HooksDir, Act::MakeDir) => true,
            (Role::Sample, Act::Create { .. } | Act::Write) => true,
            (Role::HooksDir | Role::Sample, Act::Chmod { .. } | Act::Retouch) => true,
            // This is how `cp`, `tar` and a `mv` between file systems bring a repository in.
            // libgit2 creates the file empty, after the directories.
            (Role::Config, Act::Create { exclusive }) => {
                journal.is_new(git_dir) && (exclusive || git_dir.join("refs").is_dir())
            }
            (Role::Config, Act::Chmod { .. } | Act::Retouch) => journal.is_new(path),
            _ => false,
        }
    }

    /// Why `act` may not happen at `path`, although the policy allows it. `arrival` is the type of
    /// what is about to get that name.
    pub fn forbids(
        &self,
        act: Act,
        arrival: Option<FileType>,
        path: &Path,
        journal: &Journal,
    ) -> Option<&'static str> {
        let (git_dir, class) = self.locate(path)?;
        let is_special = matches!(arrival, Some(FileType::Symlink | FileType::Fifo));
        // People keep linked worktrees in a bare repository.
        let is_in_work_tree = || {
            let mut dirs = path.ancestors().skip(1).take_while(|dir| *dir != git_dir);
            class == Class::Unknown && dirs.any(|dir| dir.join(".git").is_file())
        };
        // A new submodule probes before it has the `HEAD` that shows where its directory is.
        let name = Path::new(path.file_name()?);
        let is_probe =
            class == Class::Probe || class == Class::Nested && classify(name) == Class::Probe;
        if is_special && !is_probe && !is_in_work_tree() {
            return Some("a symbolic link or a FIFO in a git directory");
        }
        let is_control = role(git_dir, class) != Role::Free;
        (is_control && !self.allows(act, path, journal)).then_some("a file that gives git orders")
    }

    /// Whether `path` is a git directory that is known by its name, or one of git's files in one.
    pub fn is_in_git_dir(&self, path: &Path) -> bool {
        let is_gits = |(_, class)| class != Class::Unknown;
        self.locate(path).is_some_and(is_gits)
            || is_dot_git(path)
            || self.own.iter().any(|own| own == path)
    }

    /// The `hooks` of a git directory, if `path` is that or lies in it.
    pub fn hooks_dir<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let (git_dir, _) = self.locate(path)?;
        let top = path.ancestors().find(|dir| dir.parent() == Some(git_dir))?;
        (classify(top.file_name()?.as_ref()) == Class::Hooks).then_some(top)
    }

    /// Whether this rename is git saving a configuration, and so a case for [`Guard::install`].
    pub fn vets(&self, from: &Path, to: &Path) -> bool {
        from.as_os_str().as_bytes().strip_suffix(b".lock") == Some(to.as_os_str().as_bytes())
            && matches!(self.role(to), Some((_, Role::Config)))
    }

    /// Stands in for the rename of `lock` to `path`, both in `dir`. The lock is read once, and
    /// those bytes go to a new file, which no descriptor that the command holds can reach.
    /// With `may_hold`, keys that can be held are left out of it, and returned.
    pub fn install(
        &self,
        dir: BorrowedFd<'_>,
        lock: &OsStr,
        path: &Path,
        may_hold: bool,
    ) -> Result<Vec<Entry>, Refusal> {
        let name = path.file_name().unwrap_or_default();
        let read = |name| {
            let bytes = open_file_at(dir, name).and_then(|file| read_limited(file, MAX_SIZE));
            bytes.map_err(|error| Refusal::Content(format!("it cannot be vetted: {error}")))
        };
        let new = read(lock)?;
        let present = state_at(dir, name).map_err(io::Error::from)?;
        let old = if present.is_some() {
            read(name)?
        } else {
            Vec::new()
        };
        let (new, held) = match may_hold {
            true => held_keys::split(&old, &new),
            false => (new, Vec::new()),
        };
        self.vet(&old, &new, path.parent().unwrap_or(path))
            .map_err(Refusal::Content)?;

        let mode = match present {
            Some(node) => node.permissions(),
            None => {
                state_at(dir, lock)
                    .map_err(io::Error::from)?
                    .map_or(0, |node| node.mode & 0o664)
                    | 0o600
            }
        };
        replace_at(dir, name, |file| {
            file.write_all(&new)?;
            file.set_permissions(Permissions::from_mode(mode))
        })?;
        let _ = rustix::fs::unlinkat(dir, lock, AtFlags::empty());
        Ok(held)
    }

    /// Whether `path` has a name that [`Guard::install`] keeps for itself.
    pub fn is_reserved(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_bytes();
        name.get(..TEMPORARY_PREFIX.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(TEMPORARY_PREFIX.as_bytes()))
    }

    fn is_guarded(&self, path: &Path) -> bool {
        let rules = self.rules.get_or_init(|| {
            let mut rules = FileRules::default();
            for path in &self.guarded {
                rules.deny_too(Effect::DenyWrite, path, Rule::built_in("", ""));
            }
            rules
        });
        !rules.write(path).by_default
    }

    fn role<'a>(&self, path: &'a Path) -> Option<(&'a Path, Role)> {
        let (git_dir, class) = self.locate(path)?;
        Some((git_dir, role(git_dir, class)))
    }

    /// The git directory that holds `path`, and what `path` is to it.
    fn locate<'a>(&self, path: &'a Path) -> Option<(&'a Path, Class)> {
        // Every change comes by here, so this much compares bytes alone.
        let bytes = path.as_os_str().as_bytes();
        let is_in_own = |own: &PathBuf| bytes.starts_with(own.as_os_str().as_bytes());
        if !bytes
            .windows(6)
            .any(|part| part.eq_ignore_ascii_case(b"/.git/"))
            && !self.own.iter().any(is_in_own)
        {
            return None;
        }
        let is_top = |dir: &&Path| is_dot_git(dir) || self.own.iter().any(|own| own == dir);
        let mut git_dir = path.ancestors().skip(1).find(is_top)?;
        loop {
            let class = classify(path.strip_prefix(git_dir).ok()?);
            if class != Class::Nested {
                return Some((git_dir, class));
            }
            let mut inner: Vec<_> = path
                .ancestors()
                .skip(1)
                .take_while(|dir| *dir != git_dir)
                .collect();
            let folder = inner.pop()?;
            // A submodule's name may have slashes, so only `HEAD` shows where it ends.
            let has_head = |dir: &&Path| {
                is_worktrees(folder)
                    || fs::symlink_metadata(dir.join("HEAD")).is_ok_and(|head| !head.is_dir())
            };
            match inner.into_iter().rfind(has_head) {
                Some(inner) => git_dir = inner,
                None => return Some((git_dir, class)),
            }
        }
    }

    /// Passes a change that leaves every entry that is not allowed as it was, and in its order.
    /// The scrub follows each path again, as the host sees it.
    fn vet(&self, old: &[u8], new: &[u8], git_dir: &Path) -> Result<(), String> {
        let bounds = Bounds {
            trees: &self.trees,
            state_dir: &self.state_dir,
            home: &self.home,
        };
        let base = git_dir
            .parent()
            .filter(|_| is_dot_git(git_dir))
            .unwrap_or(git_dir);
        let site = Site {
            holder: git_dir,
            git_dir,
            base,
        };
        let fault = |line: Line| match &line.meaning {
            Meaning::Danger(_) => Some((line.mark, line.text)),
            Meaning::Path(role, path) => {
                let fault = bounds
                    .follow(*role, path, site, &mut Route::default())
                    .err()?;
                Some((line.mark, format!("{} {fault}", line.text)))
            }
            Meaning::Bare if in_dot_git(git_dir) && self.own.iter().any(|own| own == git_dir) => {
                Some((line.mark, format!("{} {}", line.text, Danger::Redirects)))
            }
            Meaning::Source(..) | Meaning::Bare | Meaning::ObjectFormat { .. } => None,
        };
        let faults = |bytes| -> Vec<_> {
            let lines = content::inspect(Syntax::Config, bytes).into_iter();
            lines.filter_map(fault).collect()
        };
        let (old, new) = (faults(old), faults(new));
        let known: std::collections::HashSet<_> = old.iter().map(|(mark, _)| mark).collect();
        let added = new.iter().find(|(mark, _)| !known.contains(mark));
        let at = old
            .iter()
            .zip(&new)
            .take_while(|(old, new)| old.0 == new.0)
            .count();
        let changed = added.or(old.get(at)).or(new.get(at));
        changed.map_or(Ok(()), |(_, why)| Err(why.clone()))
    }
}

fn role(git_dir: &Path, class: Class) -> Role {
    match class {
        Class::Vetted(Syntax::Config) => Role::Config,
        Class::Hooks => Role::HooksDir,
        Class::Sample => Role::Sample,
        Class::Vetted(Syntax::CommonDir) if git_dir.parent().is_some_and(is_worktrees) => {
            Role::Free
        }
        Class::Vetted(Syntax::CommonDir) | Class::Refused => Role::Refused,
        _ => Role::Free,
    }
}

fn is_worktrees(dir: &Path) -> bool {
    dir.file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case("worktrees"))
}
