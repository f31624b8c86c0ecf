//! Git LFS uploads from its `pre-push` hook. Without that, a push succeeds and leaves the data behind.

use std::path::{Path, PathBuf};

use cordon_text::printable;

use crate::journal::Header;

pub const HOOK: &str = "pre-push";

/// What to say of each repository that has such data and no such hook. The command sees the held
/// files at `shown` too.
pub fn warnings(header: &Header, shown: &[PathBuf]) -> Vec<String> {
    let own = header.own.last().map(|dir| (&header.root, dir.clone()));
    let nested = header.nested.iter().map(|dir| (dir, dir.join(".git")));
    let lacks_hook = |(tree, git_dir): &(&PathBuf, PathBuf)| {
        let hook = git_dir.join("hooks").join(HOOK);
        // These are the hooks that `core.hooksPath` names, too.
        let mut guarded = header.guarded.iter().filter(|path| path.ends_with(HOOK));
        let is_its = |path: &Path| {
            let mut trees = header.nested.iter().filter(|dir| path.starts_with(dir));
            trees.next_back().unwrap_or(&header.root) == *tree
        };
        git_dir.join("lfs/objects").is_dir()
            && !hook.exists()
            && !shown.contains(&hook)
            && !guarded.any(|path| is_its(path) && path.exists())
    };
    let warning = |(tree, _): (&PathBuf, PathBuf)| {
        format!(
            "WARNING: {} uses Git LFS and has no pre-push hook, so `git push` does not upload its \
             large files: run `git lfs push --all REMOTE` too, or `git lfs install` outside Cordon",
            printable(tree)
        )
    };
    let all = own.into_iter().chain(nested);
    all.filter(lacks_hook).map(warning).collect()
}
