//! The files of the masks' file system. Each mask is an entry of its root, named by a number.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Result;
use rustix::mount::OpenTreeFlags;
use serde::{Deserialize, Serialize};

use super::fuse::{self, Attributes};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    Folder,
    File,
    /// With its target, unless that is hidden.
    Symlink(Option<OsString>),
}

#[derive(Serialize, Deserialize)]
pub struct Mask {
    pub number: usize,
    pub path: OsString,
    pub shape: Shape,
    /// It shows the real file's metadata, for git's sake.
    pub is_tracked: bool,
    /// The mount points of what is shown again beneath it, by their relative paths.
    pub inside: Vec<(OsString, Shape)>,
}

pub struct Node {
    /// What it stands for.
    pub path: PathBuf,
    pub shape: Shape,
    is_tracked: bool,
    pub entries: HashMap<OsString, u64>,
}

/// In order of id, from the root's.
pub struct Nodes(Vec<Node>);

/// A mount of the mask of this number, which is ready to be attached.
pub fn clone(root: &OwnedFd, number: usize) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    rustix::mount::open_tree(root, number.to_string(), flags)
}

impl Node {
    fn new(path: PathBuf, shape: Shape) -> Self {
        Self {
            path,
            shape,
            is_tracked: false,
            entries: HashMap::new(),
        }
    }

    pub fn attributes(&self, id: u64) -> Attributes {
        let (kind, mode) = match self.shape {
            Shape::Folder if self.entries.is_empty() => (FileType::Directory, 0),
            Shape::Folder => (FileType::Directory, 0o111),
            Shape::File => (FileType::RegularFile, 0),
            Shape::Symlink(_) => (FileType::Symlink, 0o777),
        };
        let real = self.is_tracked.then(|| rustix::fs::lstat(&self.path));
        match real {
            Some(Ok(real)) if FileType::from_raw_mode(real.st_mode) == kind => {
                Attributes::like(&real)
            }
            _ => Attributes::blank(id, kind.as_raw_mode() | mode),
        }
    }
}

impl Nodes {
    pub fn new() -> Self {
        Self(vec![Node::new(PathBuf::new(), Shape::Folder)])
    }

    pub fn get(&self, id: u64) -> Option<&Node> {
        self.0.get(id.checked_sub(fuse::ROOT)? as usize)
    }

    pub fn add(&mut self, mask: Mask) {
        let node = Node {
            is_tracked: mask.is_tracked,
            ..Node::new(mask.path.into(), mask.shape)
        };
        let top = self.insert(0, mask.number.to_string().as_ref(), node);
        for (relative, shape) in mask.inside {
            let mut names = Path::new(&relative).iter().peekable();
            let mut at = top;
            while let Some(name) = names.next() {
                let shape = names.peek().map_or(shape.clone(), |_| Shape::Folder);
                at = self.insert(at, name, Node::new(self.0[at].path.join(name), shape));
            }
        }
    }

    /// Returns the index of the entry, which may have been there already.
    fn insert(&mut self, parent: usize, name: &OsStr, node: Node) -> usize {
        let next = self.0.len() as u64 + fuse::ROOT;
        let id = *self.0[parent].entries.entry(name.into()).or_insert(next);
        if id == next {
            self.0.push(node);
        }
        (id - fuse::ROOT) as usize
    }
}
