//! Disarms the repositories that a session planted or tampered with.
//!
//! Each is judged as it now is, whichever run made each piece. Blame only decides what is taken:
//!
//! 1. What the session did goes to quarantine if it is a hazard, and what it replaced is put back.
//! 2. If hazards are left and the directory was a repository before, they are the user's own, since
//!    every earlier run was scrubbed too. If the session completed the repository around them, the
//!    piece that it added goes.
//! 3. A `.git` pointer goes if the session made it lead to something still armed.
//! 4. Last, when all else is disarmed, so does an address that leads to something still armed.

mod blame;
mod entries;
mod find;
mod hazards;
mod take;
pub(crate) mod watched;
mod work_tree;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use cordon_files::read_regular;
use cordon_text::printable;

use self::blame::Blame;
use self::entries::Fault;
use self::hazards::{Hazard, Kind, Surroundings};
use self::watched::Watched;
use super::git::HostGit;
use super::git::config::MAX_SIZE;
use super::git::layout::{GitDir, dot_git_target};
use super::git::names::is_dot_git;
use super::git::paths::Bounds;
use super::journal::record::{Header, Recorded};
use super::quarantine::{Item, Quarantine};
use super::tree::{Tree, is_absent};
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
    backups: &'a Path,
    tree: &'a mut Tree,
    blame: Blame<'a>,
    around: Surroundings<'a>,
    quarantine: Quarantine,
    work_trees: BTreeSet<PathBuf>,
    /// The git directories and bases that are left for the last step. `None` in that step.
    clients: Option<BTreeSet<(PathBuf, PathBuf)>>,
    watched: Watched,
    /// The linked worktrees of each git directory, as far as they were asked for.
    linked: HashMap<PathBuf, Vec<PathBuf>>,
    done: Scrubbed,
}

/// `backups` is the session's folder. For `distrusted` and `vouched`, see [`Blame`].
pub fn scrub(
    recorded: &Recorded,
    backups: &Path,
    tree: &mut Tree,
    (state_dir, host): (&Path, &HostGit),
    distrusted: &[PathBuf],
    vouched: HashSet<PathBuf>,
) -> Scrubbed {
    let header = &recorded.header;
    let store = super::store_of(&header.root, state_dir);
    let mut scrub = Scrub {
        header,
        backups,
        tree,
        blame: Blame::new(recorded, backups, distrusted, vouched),
        around: Surroundings {
            host,
            bounds: Bounds {
                trees: &header.grants,
                state_dir,
                home: &header.home,
            },
            own: &header.own,
            user_sources: Vec::new(),
        },
        quarantine: Quarantine::new(&store),
        work_trees: BTreeSet::new(),
        clients: Some(BTreeSet::new()),
        watched: Watched::new(),
        linked: HashMap::new(),
        done: Scrubbed::default(),
    };
    let user_config = scrub.or_fail(host.user_config().doing("inspect", &host.home));
    let sources = user_config
        .iter()
        .flat_map(|(_, lines)| host.sources(lines));
    scrub.around.user_sources = sources.filter(|(_, path)| path.is_relative()).collect();

    let is_touched =
        |step: &Path| recorded.before.contains_key(step) || scrub.blame.is_distrusted(step);
    let affected = watched::affected(state_dir, is_touched);
    let affected = scrub.or_fail(affected);
    let known = distrusted.iter().chain(&header.nested).chain(&affected);
    let found = find::find(
        recorded,
        known.map(PathBuf::as_path),
        scrub.tree,
        &scrub.blame,
    );
    scrub.done.failures.extend(found.failures);
    scrub.work_trees = found.work_trees;
    for marker in found.too_deep {
        if scrub.blame.changed(scrub.tree, &marker) {
            scrub.take(
                &marker,
                "it makes a repository that lies too deep to inspect",
            );
        }
    }
    let moved: HashSet<_> = recorded.moved.iter().map(PathBuf::as_path).collect();
    for (git_dir, touched) in found.git_dirs {
        let was_vetted =
            is_dot_git(&git_dir) && !git_dir.ancestors().any(|dir| moved.contains(dir));
        let taken = scrub.done.items.len();
        let is_new = scrub.git_dir(&git_dir, touched);
        if is_new && !was_vetted || scrub.done.items.len() > taken {
            scrub.done.suspects.push(git_dir);
        }
    }
    for work_tree in std::mem::take(&mut scrub.work_trees) {
        scrub.work_tree(&work_tree);
    }
    for (git_dir, base) in scrub.clients.take().unwrap_or_default() {
        scrub.repository(&git_dir, &base);
    }
    let updated = watched::update(state_dir, &store, std::mem::take(&mut scrub.watched));
    scrub.or_fail(updated);
    scrub.done
}

impl Scrub<'_> {
    fn or_fail<T: Default>(&mut self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| {
            self.done.failures.push(error);
            T::default()
        })
    }

    /// Says whether the session made a repository of it.
    fn git_dir(&mut self, git_dir: &Path, mut paths: Vec<PathBuf>) -> bool {
        let is_new = self.blame.new_piece(self.tree, git_dir).is_some();
        let has_new_config = self.blame.touched(&git_dir.join("config"));
        if is_new || self.blame.is_distrusted(git_dir) {
            paths.extend(entries::walk(git_dir, self.tree));
        } else if has_new_config {
            // The configuration says how git reads the index.
            paths.push(git_dir.join("index"));
        }
        paths.sort();
        paths.dedup();
        let mut standing = Vec::new();
        for path in paths {
            match self.entry(git_dir, &path, is_new, has_new_config) {
                // Git renames and removes such files all the time, and other commands may be running.
                Err(error) if is_absent(&error) => {}
                hazard => standing.extend(self.or_fail(hazard.doing("inspect", &path))),
            }
        }
        standing.extend(self.repository(git_dir, git_dir));
        // A new worktree shares the hooks of a repository that is judged for itself.
        let is_linked = GitDir::assume(git_dir).is_ok_and(|git| git.is_linked());
        standing.retain(|hazard| !is_linked || hazard.file.starts_with(git_dir));
        if let Some(piece) = self.blame.new_piece(self.tree, git_dir) {
            self.undo_completion(&piece, git_dir, &standing);
        }
        // Each of its worktrees follows a relative path from a place of its own.
        if has_new_config {
            self.work_trees.extend(linked_trees(git_dir));
        }
        is_new
    }

    /// Deals with what stands at `path`. Returns a hazard that is not the session's doing.
    fn entry(
        &mut self,
        git_dir: &Path,
        path: &Path,
        is_new: bool,
        has_new_config: bool,
    ) -> io::Result<Option<Hazard>> {
        let Some(node) = self.tree.state(path)? else {
            return Ok(None);
        };
        let why = match entries::fault(git_dir, path, &node, self.tree, self.around.host)? {
            Some(Fault::Refused(why)) => why,
            Some(Fault::Unknown) if !self.is_not_gits(git_dir, path) => {
                let was_a_folder = self
                    .blame
                    .original(path)
                    .is_some_and(|(old, _)| old.is_dir());
                if node.is_dir() && was_a_folder {
                    return Ok(None);
                }
                "nothing of its name or kind is known to be harmless in a git directory (an allowWrite of that name lets it stay)".to_owned()
            }
            Some(Fault::Shared)
                if !self.blame.is_guarded(path)
                    && (is_new || self.blame.changed(self.tree, path)) =>
            {
                return entries::unshare(path, self.tree).map(|()| None);
            }
            _ => return Ok(None),
        };
        if self.is_to_blame(path) || has_new_config && path == git_dir.join("index") {
            self.take(path, &why);
            return Ok(None);
        }
        Ok(Some(Hazard::new(path, Kind::Armed, why)))
    }

    /// Whether a name that the table lacks is somebody else's business: a rule names it, it lies in a
    /// worktree that is kept there, or the directory is no repository yet.
    fn is_not_gits(&mut self, git_dir: &Path, path: &Path) -> bool {
        let Header {
            grants, root, own, ..
        } = self.header;
        let is_named = |grant: &PathBuf| {
            grant.starts_with(git_dir)
                && (grant != git_dir || grant == root && !own.contains(grant))
                && path.starts_with(grant)
        };
        let is_empty = !own.iter().any(|own| own == git_dir)
            && fs::symlink_metadata(git_dir.join("HEAD")).is_err();
        let mut dirs = path.ancestors().take_while(|dir| *dir != git_dir);
        let is_in_work_tree = if entries::is_gits_alone(git_dir) {
            let trees = self
                .linked
                .entry(git_dir.to_owned())
                .or_insert_with(|| linked_trees(git_dir));
            trees.iter().any(|tree| {
                tree.starts_with(git_dir) && (path.starts_with(tree) || tree.starts_with(path))
            })
        } else {
            dirs.any(|dir| dir.join(".git").is_file())
        };
        grants.iter().any(is_named) || is_empty || is_in_work_tree
    }

    /// Disarms one repository as far as the session armed it. Returns the hazards that are left.
    fn repository(&mut self, git_dir: &Path, base: &Path) -> Vec<Hazard> {
        let mut tried = HashSet::new();
        loop {
            // A `commondir` that cannot be read is among the hazards.
            let git = GitDir::assume(git_dir).unwrap_or_else(|_| GitDir::alone(git_dir));
            let found = hazards::find(&git, base, &self.around).doing("inspect", git_dir);
            let mut found = self.or_fail(found);
            if let Some(clients) = &mut self.clients
                && found
                    .hazards
                    .extract_if(.., |hazard| hazard.kind == Kind::Server)
                    .count()
                    > 0
            {
                clients.insert((git_dir.to_owned(), base.to_owned()));
            }
            // A fixture may be moved, with whatever keys it has that run nothing that we know of.
            found.hazards.retain(|hazard| {
                let line = hazard.line.filter(|_| hazard.kind == Kind::Unlisted);
                !line.is_some_and(|mark| self.blame.brought(self.tree, &hazard.file, mark))
            });
            let before = tried.len();
            for hazard in &found.hazards {
                if let Some(culprit) = self.culprit(hazard, &git, base)
                    && tried.insert(culprit.clone())
                {
                    self.take(&culprit, &reason(hazard, &culprit));
                    // What this file led to is no longer the repository's.
                    if hazard.line.is_some() || hazard.file.ends_with("commondir") {
                        break;
                    }
                }
            }
            if tried.len() == before {
                self.watch(base, found.steps);
                self.work_trees.extend(found.work_trees);
                found.hazards.retain(|hazard| {
                    hazard.kind != Kind::Idle && !self.is_checked_out_hook(&hazard.file, &git, base)
                });
                return found.hazards;
            }
        }
    }

    fn watch(&mut self, dir: &Path, steps: Vec<PathBuf>) {
        // Whatever happens to the directories above it happens to the repository too.
        let steps = steps.into_iter().filter(|step| !dir.starts_with(step));
        self.watched
            .entry(dir.into())
            .or_default()
            .extend(steps.map(Into::into));
    }

    /// Takes the piece with which the session put hazards that were there before into git's way.
    fn undo_completion(&mut self, piece: &Path, dir: &Path, standing: &[Hazard]) {
        if let Some(Hazard { file, why, .. }) = standing.first() {
            let name = printable(file.strip_prefix(dir).unwrap_or(file));
            self.take(
                piece,
                &format!("it completes a repository around {name}, where {why}"),
            );
        }
    }

    /// The first thing on git's way to a hazard that is the session's doing.
    fn culprit(&mut self, hazard: &Hazard, git: &GitDir, base: &Path) -> Option<PathBuf> {
        if let Some(turn) = hazard.turns.iter().find(|turn| self.is_to_blame(turn)) {
            return Some(turn.clone());
        }
        let is_path = matches!(hazard.kind, Kind::Path { .. } | Kind::Server);
        let culprit = hazard.way.iter().find(|path| {
            self.is_to_blame(path)
                // The broker cannot see from within the sandbox where every path leads.
                || is_path && self.blame.is_guarded(path) && self.blame.touched(path)
                || hazard.kind == Kind::Path { is_relative: true } && self.blame.arrived(path)
        })?;
        let is_users = hazard
            .line
            .is_some_and(|mark| self.blame.had(culprit, mark));
        (!is_users && !self.is_checked_out_hook(culprit, git, base)).then(|| culprit.clone())
    }

    /// Whether the session changed `path`, and no earlier scrub of it has put the user's file back.
    fn is_to_blame(&mut self, path: &Path) -> bool {
        if !self.blame.changed(self.tree, path) {
            return false;
        }
        let Some(((old, _), now)) = self
            .blame
            .original(path)
            .zip(self.tree.state(path).ok().flatten())
        else {
            return true;
        };
        let is_alike =
            (old.mode, old.size, &old.target, 1) == (now.mode, now.size, &now.target, now.links);
        let is_restored = is_alike
            && (now.target.is_some() || {
                let saved = read_regular(&self.backups.join(old.inode.backup_name()), MAX_SIZE);
                saved.is_ok_and(|saved| read_regular(path, MAX_SIZE).is_ok_and(|now| now == saved))
            });
        !is_restored
    }

    /// Whether `file` is a new worktree's copy of a hook that the workspace itself has.
    fn is_checked_out_hook(&self, file: &Path, git: &GitDir, base: &Path) -> bool {
        let twin = file
            .strip_prefix(base)
            .map(|rest| self.header.root.join(rest));
        let read = |path: &Path| read_regular(path, MAX_SIZE).ok();
        self.header.own.last() == Some(&git.common)
            && base != self.header.root
            && !file.is_symlink()
            && twin.is_ok_and(|twin| {
                self.blame.is_guarded(&twin)
                    && read(file).is_some_and(|bytes| Some(bytes) == read(&twin))
            })
    }
}

/// The worktrees that `git_dir` names, and that name it in return.
fn linked_trees(git_dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(git_dir.join("worktrees"))
        .into_iter()
        .flatten()
        .flatten();
    let tree = |entry: fs::DirEntry| {
        let git = GitDir::assume(&entry.path()).ok()?;
        git.linked_tree()
            .filter(|tree| dot_git_target(tree).is_some_and(|dir| dir == git.path))
    };
    entries.filter_map(tree).collect()
}

/// Completes "quarantined FILE, since …".
fn reason(hazard: &Hazard, culprit: &Path) -> String {
    match hazard.turns.iter().any(|turn| turn == culprit) {
        true => format!(
            "by way of it, in {}, {}",
            printable(&hazard.file),
            hazard.why
        ),
        false => hazard.why.clone(),
    }
}
