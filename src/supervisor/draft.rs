//! A session in a draft: which draft, on what terms, and its end.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, bail};
use cordon_policy::{Backend, Policy};
use cordon_text::printable;
use cordon_workspace::draft::{Claim, Draft, Request};

use super::context::Context;

/// Where runs go that `cordon.draft` sends to a draft, and that name none.
const USUAL: &str = "default";

impl Context {
    /// Sends the changes to the draft of this name, or to the usual one if the policy requires any.
    pub(super) fn in_draft(mut self, name: Option<&str>) -> anyhow::Result<Self> {
        let usual = self.policy.draft.required.as_ref().map(|_| USUAL);
        if let Some(name) = name.or(usual) {
            let draft = Draft::named(name, &self.workspace, &self.state_dir)?;
            self.policy.draft.trees = draft.layers(&self.workspace);
            self.resolver = Arc::new(draft.resolver(&self.workspace));
            self.draft = Some(draft);
        }
        Ok(self)
    }

    /// For applying a draft, which is the one run that may change the checkout whatever is required.
    pub fn in_place(mut self) -> Self {
        self.policy.draft = Default::default();
        self.resolver = Arc::new(cordon_files::resolve);
        self.draft = None;
        self.is_applying = true;
        self
    }

    /// No change of settings moves a session into a draft or out of one.
    pub(super) fn stay_with(&mut self, earlier: &Self) {
        let required = self.policy.draft.required.take();
        self.policy.draft = earlier.policy.draft.clone();
        self.policy.draft.required = required;
        self.resolver = Arc::clone(&earlier.resolver);
        self.draft = earlier.draft.clone();
    }

    /// The real path that `path` has for a command.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        (self.resolver)(path)
    }
}

/// Fails unless `backend` gives the draft that `policy` has or requires.
pub fn check(policy: &Policy, backend: Backend) -> anyhow::Result<()> {
    match &policy.draft.required {
        _ if policy.draft.is_on() && backend != Backend::Native => bail!(
            "a draft needs overlayfs and the native backend, and this run has the {backend} backend; \
             `cordon doctor` says why. Nothing was run"
        ),
        Some(rule) if !policy.draft.is_on() => bail!(
            "this session is in no draft, and {} now requires one",
            printable(rule.origin.to_string())
        ),
        _ => Ok(()),
    }
}

/// A session's hold on its draft, if it has one.
pub struct Hold(Mutex<Held>);

#[derive(Default)]
struct Held {
    claim: Option<Claim>,
    /// The commands' mounts, until the agent's sandbox gets them.
    mounts: Vec<OwnedFd>,
}

impl Hold {
    pub fn take(context: &Context) -> anyhow::Result<Self> {
        let begin = |draft: &Draft| draft.begin_run(&context.workspace);
        let claim = context.draft.as_ref().map(begin).transpose()?;
        let mounts = Vec::new();
        Ok(Self(Mutex::new(Held { claim, mounts })))
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn keep_mounts(&self, mounts: Vec<OwnedFd>) {
        self.held().mounts = mounts;
    }

    pub fn take_mounts(&self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.held().mounts)
    }

    /// For an agent that holds credentials and takes its orders from the project's files. The write
    /// rules hold in its draft, and no earlier run may have broken one.
    pub fn keep_rules(&self, context: &mut Context) -> anyhow::Result<()> {
        let held = self.held();
        let Some(claim) = &held.claim else {
            return Ok(());
        };
        context.policy.draft.keeps_rules = true;
        let request = Request {
            workspace: &context.workspace,
            view: &context.view(),
            paths: &[],
            settlement: None,
        };
        let plan = claim.open()?.plan(&request, &mut |_, _| None)?;
        let mut changes = plan.changes.into_iter();
        match changes.find_map(|change| Some((change.refusal?, change.path))) {
            Some((why, path)) => bail!(
                "draft {} has changed {}, which is protected by {why}, and the agent might act on \
                 it with its credentials. Use another draft, or put that file back in this one",
                claim.draft.name,
                printable(path)
            ),
            None => Ok(()),
        }
    }

    /// Ends the run, once none of its processes is left. Gives what to tell the user.
    pub fn release(&self) -> anyhow::Result<Option<String>> {
        let Held { claim, mounts } = std::mem::take(&mut *self.held());
        drop(mounts);
        let Some(claim) = claim else { return Ok(None) };
        let name = &claim.draft.name;
        let is_used = claim.settle().with_context(|| {
            format!("draft {name} is kept, but what its changes started from could not be noted")
        })?;
        Ok(is_used.then(|| format!("the changes are in draft {name}: `cordon draft diff {name}`")))
    }
}
