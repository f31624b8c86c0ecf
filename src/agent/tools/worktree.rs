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
        ensure!(
            is_branch_name(&name) && !name.contains('/'),
            "\"{name}\" cannot name a worktree"
        );
        let hooked = self.hooks("WorktreeCreate", json!({"name": name}))?;
        ensure!(!hooked.blocked, "a hook has blocked it: {}", hooked.why());
        let root = &self.session.setup.root;
        let (path, branch) = (
            root.join(".claude/worktrees").join(&name),
            format!("worktree-{name}"),
        );
        let base = self.git(root, &["rev-parse", "--verify", "HEAD"])?;
        self.git(
            root,
            &[
                "worktree",
                "add",
                "-b",
                &branch,
                &path.to_string_lossy(),
                &base,
            ],
        )?;
        let said = format!("You are in {}, on the new branch {branch}.", path.display());
        let response = json!({"worktreePath": path, "worktreeBranch": branch, "message": said});
        let worktree = Worktree {
            path: path.clone(),
            branch,
            base,
            came_from: self.cwd(),
        };
        lock(&self.state).worktree = Some(worktree);
        self.change_directory(path);
        Ok(Output::text(said).with(response))
    }

    pub(super) fn exit_worktree(&self, call: &Call) -> anyhow::Result<Output> {
        let worktree = lock(&self.state)
            .worktree
            .clone()
            .context("you are in no worktree")?;
        let (root, path) = (&self.session.setup.root, worktree.path.to_string_lossy());
        let removes = call.text("action") == "remove";
        if removes {
            if call.input["discard_changes"] != true {
                let tips = [
                    "rev-list",
                    "HEAD",
                    &worktree.branch,
                    "--not",
                    &worktree.base,
                    "--",
                ];
                let work = self.git(&worktree.path, &["status", "--porcelain"])?
                    + &self.git(&worktree.path, &tips)?;
                ensure!(
                    work.is_empty(),
                    "it has changes or commits that would be lost: keep it, or set discard_changes"
                );
            }
            self.announce("WorktreeRemove", json!({"worktree_path": path}));
            self.git(root, &["worktree", "remove", "--force", &path])?;
        }
        lock(&self.state).worktree = None;
        self.change_directory(worktree.came_from.clone());
        if removes {
            self.git(root, &["branch", "-D", &worktree.branch])?;
        }
        let fate = if removes { "is removed" } else { "is kept" };
        let said = format!(
            "{path} {fate}. You are in {} again.",
            worktree.came_from.display()
        );
        Ok(Output::text(&said).with(json!({
        "action": call.input["action"], "originalCwd": worktree.came_from,
        "worktreePath": path, "worktreeBranch": worktree.branch, "message": said,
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
        let ran: Ran = self
            .session
            .supervisor
            .call("command.run", run, &self.cancel)?;
        ensure!(
            ran.status == Some(0),
            "git {} failed: {}",
            arguments[0],
            crate::clip(&ran.stderr, 4000)
        );
        Ok(ran.stdout.trim().to_owned())
    }
}
