//! Judges a repository as git finds it from a working tree, by way of its `.git`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_files::read_regular;

use super::Scrub;
use super::hazards::{Hazard, Kind};
use crate::discover::{is_submodule_of, is_worktree_of};
use crate::git::layout::{GitDir, MAX_POINTER, pointer_target};
use crate::git::names::in_dot_git;
use crate::git::paths::Route;

impl Scrub<'_> {
    pub(super) fn work_tree(&mut self, dir: &Path) {
        let dot_git = dir.join(".git");
        if fs::symlink_metadata(&dot_git).is_ok_and(|node| node.is_dir()) {
            let standing = self.standing_in_tree(&dot_git, dir).0;
            if let Some(piece) = self.blame.new_piece(self.tree, &dot_git) {
                self.undo_completion(&piece, dir, &standing);
            }
            return;
        }
        let mut route = Route::default();
        let target = self.follow_pointer(dir, &mut route);
        self.watch(dir, route.steps);
        let mut culprit = route.turns.iter().find(|turn| self.is_to_blame(turn));
        let mut why = None;
        match target {
            Ok(None) => {}
            Ok(Some(target)) => {
                let (standing, is_armed) = self.standing_in_tree(&target, dir);
                if !self.around.bounds.holds(&target) {
                    why = Some("it points git to a directory outside the workspace");
                } else if self.around.bounds.check_git_dir(&target).is_err() {
                    why = Some("it points git among references or their logs");
                } else if is_armed && !self.is_at_home(dir, &target) {
                    why = Some("it points git to a repository that runs programs");
                    // The repository may have been moved to where the pointer was waiting.
                    let has_met = self.blame.arrived(&target)
                        && !self.blame.arrived(&dot_git)
                        && self.tree.covers(dir);
                    culprit = culprit
                        .or(Some(&dot_git).filter(|_| has_met && !self.blame.is_guarded(&dot_git)));
                } else if let Some(culprit) = culprit {
                    self.undo_completion(culprit, dir, &standing);
                }
            }
            Err(fault) => why = Some(fault),
        }
        if let Some((culprit, why)) = culprit.zip(why) {
            self.take(culprit, why);
        }
    }

    /// Disarms a repository as git sees it from the working tree `dir`. Returns the hazards left that
    /// are there only for that tree, and whether any at all are left.
    fn standing_in_tree(&mut self, git_dir: &Path, dir: &Path) -> (Vec<Hazard>, bool) {
        let mut standing = self.repository(git_dir, dir);
        let is_armed = !standing.is_empty();
        standing.retain(|hazard| match hazard.kind {
            Kind::Path { is_relative } => is_relative,
            _ => hazard.file.starts_with(dir) && !hazard.file.starts_with(git_dir),
        });
        (standing, is_armed)
    }

    /// Where the link or the pointer file that is the `.git` of `dir` leads. `None` if it is neither.
    fn follow_pointer(
        &self,
        dir: &Path,
        route: &mut Route,
    ) -> Result<Option<PathBuf>, &'static str> {
        const UNCLEAR: &str = "it may point git somewhere, and cannot be inspected";
        let walk = |path: &Path, route: &mut Route| {
            let end = self.around.bounds.walk(path, route);
            end.map_err(|_| "it points git to a directory outside the workspace")
        };
        let file = walk(&dir.join(".git"), route)?;
        let is_link = !route.turns.is_empty();
        if file.is_dir() || !file.exists() {
            return Ok(is_link.then_some(file));
        }
        route.turns.push(file.clone());
        match pointer_target(&read_regular(&file, MAX_POINTER).map_err(|_| UNCLEAR)?) {
            Some(target) => walk(&dir.join(target), route).map(Some),
            None if is_link || fs::metadata(&file).is_ok_and(|node| node.nlink() > 1) => {
                Err(UNCLEAR)
            }
            None => Ok(None),
        }
    }

    /// Whether `dir` is a worktree or a submodule of one of the user's repositories, as git makes them.
    fn is_at_home(&self, dir: &Path, git_dir: &Path) -> bool {
        GitDir::assume(git_dir).is_ok_and(|git| {
            let is_users = self.header.own.contains(&git.common) || in_dot_git(&git.common);
            is_users && (is_worktree_of(dir, &git) || is_submodule_of(dir, &git, self.around.host))
        })
    }
}
