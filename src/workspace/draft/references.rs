//! What a draft did to the workspace's branches, tags and `HEAD`.
//!
//! A reference has changed if its value in the draft differs from that in the draft's bases. So one
//! that `git gc` has only packed is unchanged, wherever the checkout has moved it since.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_files::read_regular;

use super::contents::{self, Contents, LARGEST_TEXT};
use crate::Workspace;
use crate::tree::beneath;

const PACKED: &str = "packed-refs";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Head {
    /// By its full name.
    Branch(String),
    Detached(String),
}

#[derive(Debug, Default)]
pub struct References {
    /// The new or moved ones by their full names, with their objects.
    pub moved: BTreeMap<String, String>,
    /// Where the draft has taken `HEAD`.
    pub head: Option<Head>,
    /// Where the checkout's `HEAD` was then, and its commit.
    pub old_head: Option<Head>,
    pub old_commit: Option<String>,
    /// They have changed, but are in a form that is not read here.
    pub are_unreadable: bool,
}

fn object(text: &[u8]) -> Option<String> {
    let text = text.trim_ascii().to_str().ok()?;
    let is_one = matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit());
    is_one.then(|| text.to_ascii_lowercase())
}

/// As `git check-ref-format` has it.
fn name(text: &[u8]) -> Option<String> {
    let name = text.trim_ascii().to_str().ok()?;
    let is_part = |it: &str| !(it.is_empty() || it.starts_with('.') || it.ends_with(".lock"));
    let is_valid = name.starts_with("refs/")
        && name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.'));
    is_valid.then(|| name.to_owned())
}

fn head(text: &[u8]) -> Option<Head> {
    match text.strip_prefix(b"ref:") {
        Some(branch) => name(branch)
            .filter(|name| name.starts_with("refs/heads/"))
            .map(Head::Branch),
        None => object(text).map(Head::Detached),
    }
}

fn packed(text: &[u8]) -> impl Iterator<Item = (String, String)> {
    text.lines().filter_map(|line| {
        let (value, reference) = line.split_once_str(" ")?;
        Some((name(reference)?, object(value)?))
    })
}

/// The commit that is checked out.
pub fn head_commit(workspace: &Workspace) -> Option<String> {
    let (git_dir, common) = workspace
        .git_dir
        .as_ref()
        .zip(workspace.common_dir.as_ref())?;
    let read = |path: PathBuf| read_regular(&path, LARGEST_TEXT).ok();
    match head(&read(git_dir.join("HEAD"))?)? {
        Head::Detached(commit) => Some(commit),
        Head::Branch(branch) => match read(common.join(&branch)) {
            Some(text) => object(&text),
            None => packed(&read(common.join(PACKED))?)
                .find_map(|(name, commit)| (name == branch).then_some(commit)),
        },
    }
}

impl Contents {
    pub fn references(&mut self, workspace: &Workspace) -> References {
        let (Some(git_dir), Some(common)) = (&workspace.git_dir, &workspace.common_dir) else {
            return References::default();
        };
        let paths = self.bases.paths.keys().map(Path::new);
        let touched: Vec<_> = paths.filter_map(|path| beneath(common, path)).collect();
        let mut are_unreadable = touched.contains(&Path::new("reftable/tables.list"));
        let has_packed = touched.contains(&Path::new(PACKED));
        let loose = touched.iter().map(|it| it.as_os_str().as_encoded_bytes());
        let mut names: BTreeSet<_> = loose.filter_map(name).collect();

        let mut found = References::default();
        if has_packed || !names.is_empty() {
            let file = common.join(PACKED);
            let table =
                |text: Option<Vec<u8>>| BTreeMap::from_iter(packed(&text.unwrap_or_default()));
            let size = self.drafted(&file).ok().flatten().map(|node| node.size);
            are_unreadable |= size > Some(LARGEST_TEXT);
            let (new, old) = (table(self.as_drafted(&file)), table(self.as_it_was(&file)));
            names.extend(new.keys().filter(|_| has_packed).cloned());
            for name in names {
                let value = |loose: Option<Vec<u8>>, table: &BTreeMap<String, String>| match loose {
                    Some(text) => object(&text),
                    None => table.get(&name).cloned(),
                };
                let path = common.join(&name);
                let was = value(self.as_it_was(&path), &old);
                let is = value(self.as_drafted(&path), &new);
                if let Some(is) = is.filter(|is| Some(is) != was.as_ref()) {
                    found.moved.insert(name, is);
                }
            }
        }
        let path = git_dir.join("HEAD");
        if let Some(base) = self.bases.get(&path) {
            found.old_commit = self.bases.commit_of(base).map(str::to_owned);
            found.old_head = self.as_it_was(&path).as_deref().and_then(head);
            let now = self.as_drafted(&path).as_deref().and_then(head);
            found.head = now.filter(|now| Some(now) != found.old_head.as_ref());
        }
        References {
            are_unreadable,
            ..found
        }
    }

    /// A small file as a command in the draft sees it.
    fn as_drafted(&mut self, path: &Path) -> Option<Vec<u8>> {
        match self.bases.get(path).is_some() || self.bases.is_covered(path) {
            true => contents::read(&mut self.upper, path),
            false => contents::read(&mut self.checkout, path),
        }
    }

    /// The same, had the draft not touched it.
    fn as_it_was(&mut self, path: &Path) -> Option<Vec<u8>> {
        match self.bases.get(path) {
            Some(base) => self.saved(base),
            None => self.as_drafted(path),
        }
    }
}
