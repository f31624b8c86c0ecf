//! Which of git's own files an apply carries over.
//!
//! The workspace's index, references, logs and `HEAD` describe the checkout as the draft saw it, so
//! they are never copied. Git itself moves the references, and only objects are added for it.

use std::path::{Path, PathBuf};

use crate::Workspace;
use crate::git::names::{Class, classify, is_dot_git};
use crate::tree::beneath;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    WorkTree,
    /// The workspace's own state, which stays behind.
    State,
    /// One of the workspace's objects. It is added if it is missing, and never changed or removed.
    Object,
    /// The workspace's configuration or hooks. They may be added and changed.
    Setting,
    /// A file of a submodule's, another worktree's or a nested repository's git directory.
    Foreign,
}

/// What `path` is, and the outermost git directory that it is or lies in.
pub fn locate(workspace: &Workspace, path: &Path) -> (Part, Option<PathBuf>) {
    let root = &workspace.root;
    // The worktree of a bare repository may lie inside it.
    let is_nearer = |dir: &PathBuf| dir.starts_with(root) || !path.starts_with(root);
    let own = workspace.git_dir.iter().chain(&workspace.common_dir);
    let mut own = own.filter(|dir| is_nearer(dir));
    if let Some(rest) = own.find_map(|dir| beneath(dir, path)) {
        return (in_own(rest), workspace.common_dir.clone());
    }
    let inside = path.ancestors().take_while(|dir| dir != root);
    match inside.filter(|dir| is_dot_git(dir)).last() {
        Some(dir) => (Part::Foreign, Some(dir.to_owned())),
        None => (Part::WorkTree, None),
    }
}

fn in_own(rest: &Path) -> Part {
    let names: Vec<_> = rest.iter().map(|name| name.as_encoded_bytes()).collect();
    match names[..] {
        [b"modules" | b"worktrees", _, ..] => Part::Foreign,
        [b"objects", b"pack", name] if name.starts_with(b"pack-") => Part::Object,
        [b"objects", [_, _], _] | [b"lfs", b"objects", ..] => Part::Object,
        [b"config" | b"config.worktree" | b"shallow"]
        | [b"info", b"attributes" | b"exclude" | b"sparse-checkout"] => Part::Setting,
        [b"hooks", _, ..] if classify(rest) != Class::Sample => Part::Setting,
        _ => Part::State,
    }
}

pub fn is_configuration(path: &Path) -> bool {
    path.ends_with("config") || path.ends_with("config.worktree")
}
