//! Says what the sandbox would do with a path as a command spells it, links and all.

use std::path::{Component, Path, PathBuf};

use cordon_policy::{Access, Reads, Verdict, View};

use super::Context;

/// The kernel gives up after as many.
const MOST_LINKS: usize = 40;

impl Context {
    /// The verdict on an absolute path, and the path that it is about: the real one, or else a
    /// spelling on the way there that a deny names.
    pub fn decide_path<'a>(
        &self,
        view: &'a View,
        access: Access,
        path: &Path,
    ) -> (PathBuf, Verdict<'a>) {
        let real = self.resolve(path);
        let verdict = view.decide(access, &real);
        // Masks know a file only by where it is.
        let sees_spelling = access == Access::Write || self.policy.reads != Reads::Walls;
        let refusal = |alias: PathBuf| Some((alias.clone(), view.refuses_alias(access, &alias)?));
        let aliases = (verdict.allowed && sees_spelling).then(|| aliases(path));
        aliases
            .into_iter()
            .flatten()
            .find_map(refusal)
            .unwrap_or((real, verdict))
    }
}

/// For each link that `path` passes, the link's own path with what then remains to be walked.
fn aliases(path: &Path) -> Vec<PathBuf> {
    let (mut path, mut aliases) = (path.to_owned(), Vec::new());
    for _ in 0..MOST_LINKS {
        let (mut at, mut rest) = (PathBuf::new(), path.components());
        let target = rest.find_map(|component| {
            match component {
                Component::ParentDir => drop(at.pop()),
                _ => at.push(component),
            }
            at.read_link().ok()
        });
        let Some(target) = target else { break };
        if !rest
            .clone()
            .any(|component| component == Component::ParentDir)
        {
            aliases.push(at.components().chain(rest.clone()).collect());
        }
        at.pop();
        path = at.join(target).join(rest);
    }
    aliases
}
