//! `EnterWorktree` and `ExitWorktree`. Git runs as a confined command, and the worktree lies inside
//! the workspace, so moving there changes nobody's rights.

use std::path::Path;

use anyhow::{Context as _, ensure};
use cordon_protocol::agent::new_id;
use cordon_protocol::control::{Ran, Run};
use serde_json::json;

use super::{Call, Output};
use crate::agent::{Agent, Worktree};
use crate::context::git::is_branch_name;
use crate::lock;

/// How long git may take, in milliseconds.
const GIT_TIME: u64 = 600_000;

impl Agent<'_> {
    pub(super) fn enter_worktree(&self, call: &Call) -> anyhow::Result<Output> {
        ensure!(
            lock(&self.state).worktree.is_none(),
            "you are in a worktree already"
        );
        let name = call.input["name"]
            .as_str()
            .map_or_else(|| new_id()[..8].to_owned(), str::to_owned);
        let Worktree { path, branch, .. } = self.make_worktree(&name)?;
        let said = format!("You are in {}, on the new branch {branch}.", path.display());
        Ok(Output::text(&said)
            .with(json!({"worktreePath": path, "worktreeBranch": branch, "message": said})))
    }

    /// The worktree of this name, as it would be if it were made now.
    fn plan_worktree(&self, name: &str) -> anyhow::Result<Worktree> {
        ensure!(
            is_branch_name(name) && !name.contains('/'),
            "\"{name}\" cannot name a worktree"
        );
        Ok(Worktree {
            path: self.session.setup.root.join(".claude/worktrees").join(name),
            branch: format!("worktree-{name}"),
            base: self.git(&self.cwd(), &["rev-parse", "--verify", "HEAD"])?,
            came_from: self.cwd(),
            was_there: false,
        })
    }

    /// Makes a worktree at the present commit, and moves there.
    pub fn make_worktree(&self, name: &str) -> anyhow::Result<Worktree> {
        let worktree = self.plan_worktree(name)?;
        let hooked = self.hooks("WorktreeCreate", json!({"name": name}))?;
        ensure!(!hooked.blocked, "a hook has blocked it: {}", hooked.why());
        let path = worktree.path.to_string_lossy();
        self.git(
            &self.session.setup.root,
            &[
                "worktree",
                "add",
                "-b",
                &worktree.branch,
                &path,
                &worktree.base,
            ],
        )?;
        Ok(self.move_into(worktree))
    }

    /// Moves to the worktree of this name, if an earlier run has left one.
    pub fn reuse_worktree(&self, name: &str) -> Option<anyhow::Result<Worktree>> {
        let reuse = |worktree: Worktree| {
            let is_there = worktree.path.join(".git").is_file()
                && worktree
                    .path
                    .canonicalize()
                    .is_ok_and(|real| real == worktree.path);
            is_there.then(|| {
                self.move_into(Worktree {
                    was_there: true,
                    ..worktree
                })
            })
        };
        self.plan_worktree(name).map(reuse).transpose()
    }

    fn move_into(&self, worktree: Worktree) -> Worktree {
        lock(&self.state).worktree = Some(worktree.clone());
        self.change_directory(worktree.path.clone());
        worktree
    }

    fn move_out_of(&self, worktree: &Worktree) {
        lock(&self.state).worktree = None;
        self.change_directory(worktree.came_from.clone());
    }

    /// Fails if that would lose work, unless it `discards` that.
    pub fn remove_worktree(&self, worktree: &Worktree, discards: bool) -> anyhow::Result<()> {
        let (root, path) = (&self.session.setup.root, worktree.path.to_string_lossy());
        if !discards {
            let tips = [
                "rev-list",
                "HEAD",
                &worktree.branch,
                "--not",
                &worktree.base,
                "--",
            ];
            let status = ["status", "--porcelain", "--untracked-files=normal"];
            let work = self.git(&worktree.path, &status)? + &self.git(&worktree.path, &tips)?;
            ensure!(
                work.is_empty(),
                "it has changes or commits that would be lost: keep it, or set discard_changes"
            );
        }
        self.announce("WorktreeRemove", json!({"worktree_path": path}));
        self.git(root, &["worktree", "remove", "--force", &path])?;
        self.move_out_of(worktree);
        self.git(root, &["branch", "-D", &worktree.branch])
            .map(drop)
    }

    pub(super) fn exit_worktree(&self, call: &Call) -> anyhow::Result<Output> {
        let worktree = lock(&self.state)
            .worktree
            .clone()
            .context("you are in no worktree")?;
        let removes = call.text("action") == "remove";
        match removes {
            true => self.remove_worktree(&worktree, call.input["discard_changes"] == true)?,
            false => self.move_out_of(&worktree),
        }
        let fate = if removes { "is removed" } else { "is kept" };
        let said = format!(
            "{} {fate}. You are in {} again.",
            worktree.path.display(),
            worktree.came_from.display()
        );
        Ok(Output::text(&said).with(json!({
            "action": call.input["action"], "originalCwd": worktree.came_from,
            "worktreePath": worktree.path, "worktreeBranch": worktree.branch, "message": said,
        })))
    }

    fn git(&self, dir: &Path, arguments: &[&str]) -> anyhow::Result<String> {
        let argv = ["git"].iter().chain(arguments).map(|&word| word.to_owned());
        let run = Run {
            argv: Some(argv.collect()),
            cwd: Some(dir.to_owned()),
            timeout_ms: Some(GIT_TIME),
            ..Run::default()
        };
        let ran: Ran = self.supervisor().call("command.run", run, &self.cancel)?;
        ensure!(
            ran.status == Some(0),
            "git {} failed: {}",
            arguments[0],
            crate::clip(&ran.stderr, 4000)
        );
        Ok(ran.stdout.trim().to_owned())
    }
}
