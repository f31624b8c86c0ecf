//! Reads a draft and its checkout, each by the checkout's paths.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use cordon_files::read_limited;
use cordon_sys::portable;
use rustix::fs::FileType;

use super::bases::Bases;
use crate::compare::have_same_bytes;
use crate::state::{Node, State};
use crate::tree::{Tree, beneath};
use crate::{Doing, Error};

/// A larger file is neither merged nor shown line by line.
pub const LARGEST_TEXT: u64 = 8 << 20;

pub struct Contents {
    /// The draft's folder, which has its name.
    pub(super) dir: PathBuf,
    /// Each tree, with its upper layer.
    uppers: Vec<(PathBuf, PathBuf)>,
    pub upper: Tree,
    pub checkout: Tree,
    pub(super) bases: Bases,
}

impl Contents {
    pub(super) fn open(dir: &Path, uppers: Vec<(PathBuf, PathBuf)>) -> Result<Self, Error> {
        let (mut layers, mut trees) = (Vec::new(), Vec::new());
        for (tree, upper) in &uppers {
            let find = |dir: &Path| {
                let found = portable::find_at(rustix::fs::CWD, dir, rustix::fs::OFlags::DIRECTORY);
                Ok::<(PathBuf, OwnedFd), Error>((tree.clone(), found.doing("open", dir)?))
            };
            layers.push(find(upper)?);
            trees.push(find(tree)?);
        }
        Ok(Self {
            bases: Bases::read(dir)?,
            dir: dir.to_owned(),
            uppers,
            upper: Tree::new(layers),
            checkout: Tree::new(trees),
        })
    }

    pub(super) fn roots(&self) -> Vec<PathBuf> {
        self.uppers.iter().map(|(tree, _)| tree.clone()).collect()
    }

    /// Where the upper layer has `path`, if something stands there and no link leads to it.
    pub fn stored_at(&mut self, path: &Path) -> Option<(PathBuf, Node)> {
        let node = self.drafted(path).ok()??;
        let mut uppers = self.uppers.iter();
        let stored = uppers.find_map(|(tree, upper)| Some(upper.join(beneath(tree, path)?)))?;
        Some((stored, node))
    }

    /// What the upper layer has at `path`. A whiteout, the overlay's mark of a removal, is nothing.
    pub(super) fn drafted(&mut self, path: &Path) -> Result<State, Error> {
        let state = self.upper.state(path).doing("inspect the draft's", path)?;
        Ok(state.filter(|node| node.kind() != FileType::CharacterDevice))
    }

    pub(super) fn present(&mut self, path: &Path) -> Result<State, Error> {
        self.checkout.state(path).doing("inspect", path)
    }

    /// Whether the two have the same bytes in the regular file at `path`.
    pub(super) fn is_same_file(&mut self, path: &Path) -> io::Result<bool> {
        have_same_bytes(self.upper.open_file(path)?, self.checkout.open_file(path)?)
    }
}

/// The bytes of a regular file that is not too large.
pub(super) fn read(tree: &mut Tree, path: &Path) -> Option<Vec<u8>> {
    read_small(tree.open_file(path).ok()?)
}

pub(super) fn read_small(file: File) -> Option<Vec<u8>> {
    let is_small = file.metadata().ok()?.len() <= LARGEST_TEXT;
    is_small.then(|| read_limited(file, LARGEST_TEXT).ok())?
}

/// Whether a folder of the upper layer hides the checkout's, as one does that was made anew.
pub(super) fn is_opaque(dir: impl AsRef<OsStr>) -> bool {
    let mut value = [0];
    let length = rustix::fs::getxattr(dir.as_ref(), "user.overlay.opaque", &mut value[..]);
    length == Ok(1) && value == *b"y"
}

/// As [`cordon_files::resolve`], through the links that the overlay shows.
pub(super) fn resolve(uppers: &[(PathBuf, PathBuf)], path: &Path) -> PathBuf {
    // The kernel gives up after as many.
    let (mut path, mut links) = (path.to_owned(), 40);
    loop {
        let (mut real, mut rest) = (PathBuf::new(), path.components());
        let target = rest.find_map(|component| {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(real.pop()),
                name => real.push(name),
            }
            read_link(uppers, &real).filter(|_| links > 0)
        });
        let Some(target) = target else { return real };
        real.pop();
        (path, links) = (real.join(target).join(rest), links - 1);
    }
}

/// No link may lead to the parent of `path`.
fn read_link(uppers: &[(PathBuf, PathBuf)], path: &Path) -> Option<PathBuf> {
    let mut uppers = uppers.iter();
    let Some((upper, rest)) = uppers.find_map(|(tree, upper)| Some((upper, beneath(tree, path)?)))
    else {
        return fs::read_link(path).ok();
    };
    let (mut stored, mut is_covered) = (upper.clone(), false);
    let mut names = rest.iter().peekable();
    while let Some(name) = names.next() {
        stored.push(name);
        match fs::symlink_metadata(&stored) {
            Ok(_) if names.peek().is_none() => return fs::read_link(stored).ok(),
            Ok(found) if found.is_dir() => is_covered |= is_opaque(&stored),
            Ok(_) => return None,
            Err(_) => break,
        }
    }
    fs::read_link(path).ok().filter(|_| !is_covered)
}
