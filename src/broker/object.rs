//! The files and directory entries that a caller's names resolve to.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{AtFlags, FileType, Stat};
use rustix::io::{Errno, Result};

/// The longest path that the kernel takes, with its final NUL.
pub const PATH_MAX: usize = libc::PATH_MAX as usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn of(stat: &Stat) -> Self {
        Self(stat.st_dev, stat.st_ino)
    }

    pub fn number(self) -> u64 {
        self.1
    }
}

/// A name in a directory, whether or not anything has it.
pub struct Entry {
    pub dir: OwnedFd,
    /// One component, which may be `.` or `..`.
    pub name: Vec<u8>,
    /// The name was written with a slash after it.
    pub slash: bool,
    pub path: PathBuf,
    /// The paths that it was reached by through symlinks.
    pub aliases: Vec<PathBuf>,
}

/// How an open file relates to its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tie {
    Named,
    /// It had that name.
    Unlinked,
    /// The path is one on the host: the file came in as standard input, output or error.
    Foreign,
    /// A pipe, a socket or the like.
    Nameless,
}

/// A file that exists.
pub struct Object {
    pub fd: OwnedFd,
    pub stat: Stat,
    pub path: PathBuf,
    pub tie: Tie,
    pub aliases: Vec<PathBuf>,
}

pub enum Lookup {
    Found(Object),
    Missing(Entry),
}

impl Entry {
    /// No call makes, moves or removes such a name; the kernel says why.
    pub fn is_dots(&self) -> bool {
        matches!(&self.name[..], b"." | b"..")
    }

    /// The name to pass on. Calls on an entry check a final slash, and follow nothing for it.
    pub fn spelt(&self) -> Vec<u8> {
        [&self.name[..], if self.slash { b"/" } else { b"" }].concat()
    }

    /// What has the name now.
    pub fn occupant(&self) -> Result<Option<Stat>> {
        match rustix::fs::statat(&self.dir, &self.name[..], AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl Object {
    pub fn kind(&self) -> FileType {
        kind_of(&self.stat)
    }

    /// A path that leads a worker thread to exactly this file.
    pub fn handle(&self) -> String {
        self.fd.as_raw_fd().to_string()
    }
}

pub fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn has_several_names(stat: &Stat) -> bool {
    stat.st_nlink > 1 && kind_of(stat) != FileType::Directory
}
