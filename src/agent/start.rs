//! What `--agent` and `--worktree` make of the main agent.

use std::sync::Arc;

use anyhow::Context as _;
use cordon_protocol::agent::new_id;
use serde_json::json;

use crate::agent::Agent;
use crate::context::subagents::Kind;
use crate::lock;
use crate::message::Block;
use crate::session::Session;
use crate::team::record::Isolation;

impl Session {
    /// The definition as which the main agent runs.
    pub fn main_kind(&self) -> anyhow::Result<Option<&Kind>> {
        let find = |name: &String| {
            let known = json!(self.subagents.keys().collect::<Vec<_>>());
            let missing = || {
                format!(
                    "--agent: there is no agent {}: choose from {known}",
                    json!(name)
                )
            };
            self.subagents.get(name).with_context(missing)
        };
        self.setup.options.agent.as_ref().map(find).transpose()
    }
}

impl Agent<'_> {
    /// Takes on the restrictions and the model of `kind`. Its sub-agents inherit them.
    pub fn run_as(&mut self, kind: &Kind) -> anyhow::Result<()> {
        let (session, options) = (self.session, &self.session.setup.options);
        let name = options.agent.as_deref().unwrap_or_default();
        anyhow::ensure!(
            kind.isolation != Some(Isolation::Draft),
            "--agent: {name} must run in a draft of its own: run it as a sub-agent"
        );
        kind.name_unfollowed(name, &session.frontend);
        let (kept, before) = (kind.clone(), Arc::clone(&self.keeps));
        self.keeps = Arc::new(move |tool| {
            before(tool) && (kept.has(tool) || tool.name == crate::structured::TOOL)
        });
        self.max_turns = self.max_turns.into_iter().chain(kind.max_turns).min();
        lock(&self.state).mode = kind.mode;
        if !options.names_model {
            let model = kind
                .model
                .clone()
                .filter(|name| session.may_switch_to(name));
            lock(&session.current).model = model;
        }
        Ok(())
    }

    /// Moves to the worktree that the session is to run in, and gives what the model should know.
    pub fn enter_first_worktree(&self) -> anyhow::Result<Option<Block>> {
        let kind = self.session.main_kind()?;
        let by_kind = kind.and_then(|kind| kind.isolation).map(|_| "");
        let Some(name) = self.session.setup.options.worktree.as_deref().or(by_kind) else {
            return Ok(None);
        };
        let known = lock(&self.state).worktree.clone();
        let worktree = match (known, name) {
            (Some(worktree), _) => Ok(worktree),
            (None, "") => self.make_worktree(&new_id()[..8]),
            (None, name) => self
                .reuse_worktree(name)
                .unwrap_or_else(|| self.make_worktree(name)),
        };
        let worktree = worktree.context("cannot start in a worktree")?;
        Ok(Some(Block::note(format!(
            "You work in {}, a git worktree on the branch {}. Change nothing in the checkout around it.",
            worktree.path.display(),
            worktree.branch
        ))))
    }

    /// Removes the worktree of `--worktree` if this run has made it and it holds no work.
    pub fn leave_first_worktree(&self) {
        let worktree = lock(&self.state).worktree.clone();
        if let Some(worktree) = worktree.filter(|_| self.session.setup.options.worktree.is_some())
            && (worktree.was_there || self.remove_worktree(&worktree, false).is_err())
        {
            let (path, branch) = (worktree.path.display(), &worktree.branch);
            self.session
                .frontend
                .notice(format!("the work is in {path}, on the branch {branch}"));
        }
    }
}
