//! What `diff` and `apply` have in common: a draft, and what it would do to the checkout.

use std::path::{Path, PathBuf};

use cordon_files::resolve;
use cordon_supervisor::Context;
use cordon_workspace::draft::{Claim, Contents, Draft, Plan, Request, Settlement};

use super::commits::Commits;
use super::confined::Confined;
use crate::flags::PolicyFlags;
use crate::run::{become_supervisor, recovered_places};

#[derive(clap::Args)]
pub struct Subject {
    /// The draft
    name: String,
    /// Only these files and folders, and no commits
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub struct Review {
    /// That of an ordinary run.
    pub context: Context,
    /// It comes first, so that the folders it has opened up are shut while the draft is still held.
    pub contents: Contents,
    pub claim: Claim,
    /// Empty for the whole draft.
    pub paths: Vec<PathBuf>,
    pub json: bool,
}

pub struct Proposal {
    pub plan: Plan,
    pub commits: Commits,
}

impl Proposal {
    pub fn is_empty(&self) -> bool {
        self.plan.changes.is_empty() && self.commits.is_empty()
    }
}

impl Review {
    pub fn open(subject: Subject) -> anyhow::Result<Self> {
        become_supervisor()?;
        let mut context =
            Context::load(&subject.policy.into_flags(), recovered_places()?)?.in_place();
        context.notices.iter().for_each(|notice| say!("{notice}"));
        let workspace = &context.workspace;
        let claim = Draft::named(&subject.name, workspace, &context.state_dir)?.claim(workspace)?;
        // A link that is named is itself meant, and not its target.
        let real = |path: &PathBuf| {
            let path = context.cwd.join(path);
            match path.parent().zip(path.file_name()) {
                Some((parent, name)) => resolve(parent).join(name),
                None => resolve(&path),
            }
        };
        let mut paths: Vec<_> = subject.paths.iter().map(real).collect();
        if paths.contains(&workspace.root) {
            paths.clear();
        }
        context.cwd = context.workspace.root.clone();
        Ok(Self {
            contents: claim.contents()?,
            context,
            claim,
            paths,
            json: subject.json,
        })
    }

    /// A sandbox is started only if git has to be asked.
    pub fn propose(&mut self, settlement: Option<Settlement>) -> anyhow::Result<Proposal> {
        let workspace = &self.context.workspace;
        let objects = workspace.common_dir.as_ref().map(|dir| dir.join("objects"));
        let objects = objects.and_then(|objects| self.contents.stored_at(&objects));
        let objects = objects.filter(|(_, node)| node.is_dir()).map(|it| it.0);
        let name = &self.claim.draft.name;
        let mut confined = Confined::new(&self.context, name, objects)?;
        let request = Request {
            workspace,
            view: &self.context.view(),
            paths: &self.paths,
            settlement,
        };
        let mut committed = |commit: &str, path: &Path| {
            confined.committed(commit, path.strip_prefix(&workspace.root).ok()?)
        };
        let plan = self.contents.plan(&request, &mut committed);
        let references = match self.paths.is_empty() {
            true => self.contents.references(workspace),
            false => Default::default(),
        };
        self.contents.checkout.relock();
        let commits = Commits::plan(&mut confined, workspace, name, references);
        confined.finish()?;
        Ok(Proposal {
            plan: plan?,
            commits: commits?,
        })
    }
}
