//! A member's own worktree or draft. It holds one only while it works, and keeps none that is unchanged.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::json;

use super::record::{Isolation, Member};
use crate::agent::Agent;
use crate::lock;
use crate::message::Block;
use crate::supervisor::Supervisor;

/// Where a member's changes are.
pub enum Kept {
    Worktree { path: PathBuf, branch: String },
    Draft(String),
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worktree { path, branch } => write!(
                f,
                "[The changes are in the worktree {}, on the branch {branch}.]",
                path.display()
            ),
            Self::Draft(name) => write!(
                f,
                "[The changes are in the draft {name}. Only the user can bring them into the checkout: `cordon draft diff {name}`, then `cordon draft apply {name}`.]"
            ),
        }
    }
}

/// Of its worktree or draft. The id keeps it apart from those of earlier runs.
fn place_name(member: &Member) -> String {
    format!(
        "{}-{:.7}",
        member.name.as_deref().unwrap_or("agent"),
        member.id
    )
}

impl Agent<'_> {
    /// The supervisor, as it serves the place where this agent works. All that reads or changes
    /// files, or is judged by them, must go through this one.
    pub fn supervisor(&self) -> Supervisor {
        self.session
            .supervisor
            .in_draft(lock(&self.state).draft.clone())
    }

    /// Gives what the member should know of the place.
    pub(super) fn enter_isolation(&self, member: &Member) -> anyhow::Result<Option<Block>> {
        let name = place_name(member);
        let has_worktree = lock(&self.state).worktree.is_some();
        Ok(match member.isolation {
            Some(Isolation::Worktree) if !has_worktree => {
                let _alone = lock(&self.session.team.making_worktrees);
                let worktree = self.make_worktree(&name)?;
                Some(Block::note(format!(
                    "You work in {}, a git worktree of your own on the branch {}. It has the last commit, and none of the uncommitted changes. Change nothing outside it.",
                    worktree.path.display(),
                    worktree.branch
                )))
            }
            Some(Isolation::Draft) => {
                self.session.supervisor.call_with(
                    "agent.openDraft",
                    json!({"name": name}),
                    &[],
                    &self.cancel,
                )?;
                lock(&self.state).draft = Some(name);
                Some(Block::note(
                    "You work in a draft of your own. Paths are as usual, but nobody else sees your changes until the user applies them.",
                ))
            }
            _ => None,
        })
    }

    pub(super) fn leave_isolation(&self, member: &Member) -> Option<Kept> {
        let name = place_name(member);
        match member.isolation? {
            Isolation::Worktree => {
                let worktree = lock(&self.state).worktree.clone()?;
                let _alone = lock(&self.session.team.making_worktrees);
                let is_kept = self.remove_worktree(&worktree, false).is_err();
                is_kept.then_some(Kept::Worktree {
                    path: worktree.path,
                    branch: worktree.branch,
                })
            }
            Isolation::Draft => {
                lock(&self.state).draft = None;
                let closed = self.session.supervisor.call(
                    "agent.closeDraft",
                    json!({"name": name}),
                    &self.cancel,
                );
                let closed =
                    closed.inspect_err(|error| self.session.frontend.notice(format!("{error:#}")));
                closed.unwrap_or(true).then_some(Kept::Draft(name))
            }
        }
    }

    /// A member that names the lead's files has mistaken its place. Its commands are not held to this.
    pub fn check_place(&self, path: &Path) -> anyhow::Result<()> {
        let worktree = lock(&self.state).worktree.clone();
        if let Some(worktree) = worktree.filter(|_| !self.role.is_main()) {
            ensure!(
                path.starts_with(&worktree.path) || !path.starts_with(&self.session.setup.root),
                "this file is in the shared checkout: change the one in your worktree, {}",
                worktree.path.display()
            );
        }
        Ok(())
    }
}
