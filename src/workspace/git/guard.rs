//! The exceptions to `cordon.gitControl` that git's ordinary work needs.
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
use cordon_policy::{Effect, FileRules, Rule};
use rustix::fs::AtFlags;

use super::config::{self, Entry, MAX_SIZE};
use super::keys::{Place, danger};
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
    /// A hook, or `commondir`.
    Other,
    /// It only has such a name, as a branch or a submodule called `config` has.
    Namesake,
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
    guarded: Vec<PathBuf>,
    /// `guarded` as the policy matches it, in any letter case.
    rules: OnceLock<FileRules>,
}

impl Guard {
    pub fn new(header: &Header) -> Self {
        Self {
            own: header.own.clone(),
            trees: header.grants.clone(),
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
            (Role::Namesake, _) | (_, Act::Leave | Act::Ride) => true,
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

    /// Whether this rename is git saving a configuration, and so a case for [`Guard::install`].
    pub fn vets(&self, from: &Path, to: &Path) -> bool {
        from.as_os_str().as_bytes().strip_suffix(b".lock") == Some(to.as_os_str().as_bytes())
            && matches!(self.role(to), Some((_, Role::Config)))
    }

    /// Stands in for the rename of `lock` to `path`, both in `dir`. The lock is read once, and
    /// those bytes go to a new file, which no descriptor that the command holds can reach.
    pub fn install(&self, dir: BorrowedFd<'_>, lock: &OsStr, path: &Path) -> Result<(), Refusal> {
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
        let place = Place {
            git_dir: path.parent().unwrap_or(path),
            trees: &self.trees,
        };
        vet(&old, &new, place).map_err(Refusal::Content)?;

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
        Ok(())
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

    /// The git directory that holds `path`, and what `path` is to it.
    fn role<'a>(&self, path: &'a Path) -> Option<(&'a Path, Role)> {
        let is_top = |dir: &&Path| dir.ends_with(".git") || self.own.iter().any(|own| own == dir);
        let mut git_dir = path.ancestors().skip(1).find(is_top)?;
        let mut is_inner = false;
        loop {
            let mut names = path.strip_prefix(git_dir).ok()?.iter().map(OsStr::as_bytes);
            let role = match (names.next()?, names.next(), names.next()) {
                (b"config" | b"config.worktree", None, _) => Role::Config,
                (b"hooks", None, _) => Role::HooksDir,
                (b"hooks", Some(name), None) if name.ends_with(b".sample") => Role::Sample,
                (b"hooks" | b"commondir", ..) => Role::Other,

                (b"modules" | b"worktrees", ..) => {
                    // A submodule's name may have slashes, so only `HEAD` shows where it ends.
                    let inner = path.ancestors().skip(1).take_while(|dir| *dir != git_dir);
                    let has_head = |dir: &&Path| {
                        fs::symlink_metadata(dir.join("HEAD")).is_ok_and(|head| !head.is_dir())
                    };
                    match inner.filter(has_head).last() {
                        Some(inner) => {
                            (git_dir, is_inner) = (inner, true);
                            continue;
                        }
                        None => Role::Namesake,
                    }
                }
                _ if is_inner => Role::Namesake,
                _ => return None,
            };
            return Some((git_dir, role));
        }
    }
}

/// Passes a change that leaves every entry off the allow list as it was, and in its order.
fn vet(old: &[u8], new: &[u8], place: Place<'_>) -> Result<(), String> {
    let risky = |bytes| -> Result<Vec<Entry>, String> {
        let mut entries =
            config::parse(bytes).map_err(|error| format!("it cannot be vetted: {error}"))?;
        entries.retain(|entry| danger(entry, place).is_some());
        Ok(entries)
    };
    let (old, new) = (risky(old)?, risky(new)?);
    let known: std::collections::HashSet<_> = old.iter().collect();
    let added = new.iter().find(|entry| !known.contains(entry));
    let at = old
        .iter()
        .zip(&new)
        .take_while(|(old, new)| old == new)
        .count();
    match added.or(old.get(at)).or(new.get(at)) {
        Some(entry) => {
            Err(danger(entry, place).map_or_else(String::new, |danger| format!("{entry} {danger}")))
        }
        None => Ok(()),
    }
}
