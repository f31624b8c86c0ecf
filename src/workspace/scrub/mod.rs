//! Disarms the repositories that a session planted or tampered with.
//!
//! 1. Every directory above a path in the journal is asked whether it is a git directory or has a
//!    `.git`. Nothing else is looked at, so the cost follows the changes.
//! 2. In each repository, a hazard that is the session's doing goes to quarantine, and what it
//!    replaced is put back.
//! 3. If hazards that were there before are left, and the session completed the repository around
//!    them, the piece that it added goes instead.
//! 4. Last, a `.git` pointer goes if the session made it lead to something still armed.

mod blame;
mod hazards;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cordon_files::{read_limited, read_regular, resolve_noting};

use self::blame::Blame;
use self::hazards::{Force, Hazard, Surroundings};
use super::discover::{is_submodule_of, is_worktree_of};
use super::git::config::MAX_SIZE;
use super::git::content::{VALID_HEAD, without_exec};
use super::git::layout::{self, GitDir, MAX_POINTER};
use super::journal::record::{Header, Recorded};
use super::protect::user_config;
use super::quarantine::{Item, Quarantine};
use super::tree::{CHANGE, LIST, MAX_PATH, Tree, create_at, is_absent, state_at};
use super::{Doing, Error};

#[derive(Debug, Default)]
pub struct Scrubbed {
    pub items: Vec<Item>,
    /// What may still be armed.
    pub failures: Vec<Error>,
    /// The git directories that sessions which are still running must look at again.
    pub suspects: Vec<PathBuf>,
}

struct Scrub<'a> {
    header: &'a Header,
    kept: &'a Path,
    tree: &'a mut Tree,
    blame: Blame<'a>,
    around: Surroundings<'a>,
    quarantine: &'a Quarantine,
    done: Scrubbed,
}

#[derive(Default)]
struct Found {
    git_dirs: BTreeSet<PathBuf>,
    /// Directories that have a `.git`.
    work_trees: BTreeSet<PathBuf>,
}

/// `kept` is the session's folder. For `distrusted` and `vouched`, see [`Blame`].
pub fn scrub(
    recorded: &Recorded,
    kept: &Path,
    tree: &mut Tree,
    quarantine: &Quarantine,
    distrusted: &[PathBuf],
    vouched: HashSet<PathBuf>,
) -> Scrubbed {
    let header = &recorded.header;
    let user_config = user_config(&header.home);
    let mut scrub = Scrub {
        header,
        kept,
        tree,
        blame: Blame::new(recorded, kept, distrusted, vouched),
        around: Surroundings {
            home: &header.home,
            trees: &header.grants,
            user_config: &user_config,
        },
        quarantine,
        done: Scrubbed::default(),
    };
    let found = scrub.find(recorded, distrusted);
    let moved: HashSet<_> = recorded.moved.iter().map(PathBuf::as_path).collect();
    for git_dir in &found.git_dirs {
        let was_vetted =
            git_dir.ends_with(".git") && !git_dir.ancestors().any(|dir| moved.contains(dir));
        let is_new = !was_vetted && scrub.blame.new_piece(scrub.tree, git_dir).is_some();
        let taken = scrub.done.items.len();
        scrub.common_pointer(git_dir);
        scrub.repository(git_dir, git_dir);
        if is_new || scrub.done.items.len() > taken {
            scrub.done.suspects.push(git_dir.clone());
        }
    }
    for work_tree in &found.work_trees {
        scrub.work_tree(work_tree);
    }
    scrub.done
}

impl Scrub<'_> {
    fn find(&mut self, recorded: &Recorded, distrusted: &[PathBuf]) -> Found {
        let mut dirs = HashSet::<&OsStr>::new();
        let touched = recorded
            .before
            .keys()
            .chain(&recorded.unknown)
            .filter_map(|path| path.parent());
        let known = distrusted
            .iter()
            .chain(&self.header.nested)
            .map(PathBuf::as_path);
        for lowest in touched.chain(known) {
            for dir in lowest.ancestors() {
                if !self.tree.covers(dir) || !dirs.insert(dir.as_os_str()) {
                    break;
                }
            }
        }
        let mut found = Found::default();
        for dir in dirs {
            self.examine(Path::new(dir), &mut found);
        }
        let mut walked = HashSet::new();
        let mut unknown = recorded.unknown.clone();
        while let Some(dir) = unknown.pop() {
            if walked.insert(dir.clone()) {
                self.examine(&dir, &mut found);
                let children = self.tree.list(&dir).unwrap_or_default().into_iter();
                unknown.extend(
                    children
                        .filter(|child| child.is_dir)
                        .map(|child| dir.join(child.name)),
                );
            }
        }
        found
    }

    /// Takes a little more for a repository than git does: whatever a change of mode or a change
    /// elsewhere could turn into one.
    fn examine(&mut self, dir: &Path, found: &mut Found) {
        let handle = match self.tree.dir(dir, LIST) {
            Ok(handle) => handle,
            Err(error) if is_absent(&error) => return,
            Err(error) => {
                return self
                    .done
                    .failures
                    .extend(Err::<(), _>(error).doing("inspect", dir).err());
            }
        };
        let state = |name: &str| state_at(handle.as_fd(), name.as_ref()).ok().flatten();
        let has = |name| state(name).is_some();
        let has_body = || has("commondir") || has("objects") && has("refs");
        let head = state("HEAD").filter(|head| !head.is_dir() && has_body());
        if dir.as_os_str().len() > MAX_PATH {
            let markers = [has(".git").then_some(".git"), head.map(|_| "HEAD")];
            for marker in markers.into_iter().flatten().map(|name| dir.join(name)) {
                if self.blame.changed(self.tree, &marker) {
                    self.take(
                        &marker,
                        "it makes a repository that lies too deep to inspect",
                    );
                }
            }
            return;
        }
        if has(".git") {
            found.work_trees.insert(dir.to_owned());
        }
        let is_head =
            |head: super::state::Node| head.mode & 0o400 == 0 || layout::is_head(&dir.join("HEAD"));
        // One that has lost its `HEAD` may be mended, and its linked worktrees go on using it.
        let had_head = || {
            self.blame
                .original(&dir.join("HEAD"))
                .is_some_and(|(_, marks)| marks.contains(&VALID_HEAD))
        };
        if head.is_some_and(is_head)
            || dir.ends_with(".git")
            || has_body() && (has("worktrees") || had_head())
        {
            found.git_dirs.insert(dir.to_owned());
        }
    }

    /// Lets `commondir` lead only where `git worktree add` would have it lead.
    fn common_pointer(&mut self, git_dir: &Path) {
        let pointer = git_dir.join("commondir");
        if pointer.is_dir() || !self.blame.changed(self.tree, &pointer) {
            return;
        }
        let is_usual = read_regular(&pointer, MAX_POINTER)
            .is_ok_and(|text| layout::line(&text) == Path::new("../.."));
        if !is_usual || !GitDir::assume(git_dir).is_some_and(|git| git.is_linked()) {
            self.take(
                &pointer,
                "it sends git to another directory's configuration and hooks",
            );
        }
    }

    /// Disarms one repository as far as the session armed it. Says whether it is still armed.
    fn repository(&mut self, git_dir: &Path, base: &Path) -> bool {
        let Some(git) = GitDir::assume(git_dir) else {
            return false;
        };
        let mut tried = HashSet::new();
        let standing = loop {
            let hazards = hazards::find(&git, base, &self.around);
            let before = tried.len();
            for hazard in &hazards {
                if let Some((culprit, why)) = self.culprit(hazard, &git, base)
                    && tried.insert(culprit.clone())
                {
                    self.take(&culprit, &why);
                    // What this file led to is no longer the repository's.
                    if !hazard.risks.is_empty() {
                        break;
                    }
                }
            }
            if tried.len() == before {
                break hazards;
            }
        };
        let mut armed = standing
            .iter()
            .filter(|hazard| hazard.force == Force::Armed);
        // A new worktree shares the hooks of a repository that is judged for itself.
        let is_own = |hazard: &&Hazard| !git.is_linked() || hazard.file.starts_with(&git.path);
        if let Some(hazard) = armed.clone().find(is_own)
            && git_dir == base
            && let Some(piece) = self.blame.new_piece(self.tree, git_dir)
        {
            let name =
                cordon_text::printable(hazard.file.strip_prefix(git_dir).unwrap_or(&hazard.file));
            self.take(
                &piece,
                &format!(
                    "it completes a repository around {name}, where {}",
                    hazard.why
                ),
            );
        }
        armed.next().is_some()
    }

    /// The first thing on git's way to a hazard that the session changed, and what is wrong.
    fn culprit(&mut self, hazard: &Hazard, git: &GitDir, base: &Path) -> Option<(PathBuf, String)> {
        let mut way = Vec::new();
        let real = resolve_noting(&hazard.file, &mut |link| way.push(link.to_owned()));
        if hazard.force == Force::Armed || way.is_empty() {
            way.push(real);
        }
        let culprit = way
            .into_iter()
            .find(|path| self.blame.changed(self.tree, path))?;
        let known = self
            .blame
            .original(&culprit)
            .map_or(&[][..], |(_, marks)| marks);
        let why = hazard.beyond(known)?.to_owned();
        (!self.is_checked_out_hook(&culprit, git, base)).then_some((culprit, why))
    }

    /// Whether `file` is a new worktree's copy of a hook that the workspace itself has.
    fn is_checked_out_hook(&self, file: &Path, git: &GitDir, base: &Path) -> bool {
        let twin = file
            .strip_prefix(base)
            .map(|rest| self.header.root.join(rest));
        let read = |path: &Path| read_regular(path, MAX_SIZE).ok();
        self.header.own.last() == Some(&git.common)
            && !file.is_symlink()
            && twin.is_ok_and(|twin| {
                self.header
                    .guarded
                    .iter()
                    .any(|guarded| twin.starts_with(guarded))
                    && read(file).is_some_and(|bytes| Some(bytes) == read(&twin))
            })
    }

    fn work_tree(&mut self, dir: &Path) {
        let dot_git = dir.join(".git");
        let mut way = Vec::new();
        let mut target = resolve_noting(&dot_git, &mut |link| way.push(link.to_owned()));
        let is_plain = way.is_empty();
        if is_plain && target.is_dir() {
            self.repository(&target, dir);
            return;
        }
        let mut fault = None;
        if !target.is_dir() && target.exists() {
            way.push(target.clone());
            match read_regular(&target, MAX_POINTER)
                .as_deref()
                .map(layout::pointer_target)
            {
                Ok(Some(path)) => {
                    target = resolve_noting(&dir.join(path), &mut |link| way.push(link.to_owned()))
                }
                Ok(None) if is_plain => return,
                _ => fault = Some("it may point git somewhere, and cannot be inspected"),
            }
        }
        // A link such as `/proc/self/cwd` leads elsewhere for git than it does here.
        let is_elsewhere = |path: &PathBuf| {
            !self
                .header
                .grants
                .iter()
                .any(|grant| path.starts_with(grant))
                || path.as_os_str().len() > MAX_PATH
        };
        if is_elsewhere(&target)
            || way
                .iter()
                .any(|link| link.starts_with("/proc") || link.as_os_str().len() > MAX_PATH)
        {
            fault = fault.or(Some("it points git to a directory outside the workspace"));
        }
        if self.repository(&target, dir) && !self.is_at_home(dir, &target) {
            fault = fault.or(Some("it points git to a repository that runs programs"));
        }
        if let Some(why) = fault
            && let Some(culprit) = way.iter().find(|path| self.blame.changed(self.tree, path))
        {
            self.take(culprit, why);
        }
    }

    /// Whether `dir` is a worktree or a submodule of one of the user's repositories, as git makes them.
    fn is_at_home(&self, dir: &Path, git_dir: &Path) -> bool {
        GitDir::assume(git_dir).is_some_and(|git| {
            let is_users = self.header.own.contains(&git.common)
                || git.common.iter().any(|name| name == ".git");
            is_users && (is_worktree_of(dir, &git) || is_submodule_of(dir, &git))
        })
    }

    /// Moves `path` to quarantine, and leaves in its place what git needs there.
    fn take(&mut self, path: &Path, why: &str) {
        let stand_in = self.stand_in(path);
        let bytes = stand_in.as_ref().map(|(bytes, _)| bytes.as_slice());
        let taken = self
            .quarantine
            .take(self.tree, path, why, &self.header.session, bytes);
        let placed = taken.and_then(|item| {
            self.done.items.push(item);
            self.put_back(path, stand_in).doing("put back", path)
        });
        self.done.failures.extend(placed.err());
    }

    /// The content and mode of a todo list less its exec lines, or else of the user's own file.
    fn stand_in(&mut self, path: &Path) -> Option<(Vec<u8>, u32)> {
        if path.ends_with("rebase-merge/git-rebase-todo") {
            let todo = read_limited(self.tree.open_file(path).ok()?, MAX_SIZE).ok()?;
            return Some((without_exec(&todo), 0o644));
        }
        let (old, _) = self
            .blame
            .original(path)
            .filter(|(old, _)| old.is_file() && old.size <= MAX_SIZE)?;
        let bytes = match fs::read(self.kept.join(old.inode.backup_name())) {
            Ok(bytes) => bytes,
            // A file that was only made executable has no other content.
            Err(_) if self.blame.is_unwritten(self.tree, path, old) => {
                read_limited(self.tree.open_file(path).ok()?, MAX_SIZE).ok()?
            }
            Err(_) => return None,
        };
        Some((bytes, old.permissions()))
    }

    fn put_back(&mut self, path: &Path, stand_in: Option<(Vec<u8>, u32)>) -> io::Result<()> {
        let (dir, name) = self.tree.parent(path, CHANGE)?;
        let old = self.blame.original(path).map(|(old, _)| old);
        if let Some((bytes, mode)) = stand_in {
            let mut file = create_at(dir.as_fd(), name)?;
            file.write_all(&bytes)?;
            file.set_permissions(Permissions::from_mode(mode))?;
        } else if let Some(target) = old.and_then(|old| old.target.as_ref()) {
            rustix::fs::symlinkat(target, &dir, name)?;
        }
        self.blame.vouch_for(path);
        Ok(())
    }
}
