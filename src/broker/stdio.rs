//! Standard input, output and error: the only files that come in from the host.

use std::os::fd::BorrowedFd;

use rustix::fs::{FileType, OFlags, Stat};
use rustix::io::Result;

use super::object::{Inode, kind_of};

pub struct Stream {
    pub fd: BorrowedFd<'static>,
    inode: Inode,
    pub kind: FileType,
    pub readable: bool,
    pub writable: bool,
}

/// The three streams as they were at the start.
pub struct Stdio(Vec<Stream>);

impl Stdio {
    pub fn inspect() -> Result<Self> {
        let streams = [
            rustix::stdio::stdin(),
            rustix::stdio::stdout(),
            rustix::stdio::stderr(),
        ];
        let inspect = |fd| {
            let (stat, flags) = (rustix::fs::fstat(fd)?, rustix::fs::fcntl_getfl(fd)?);
            let is = |mode| {
                !flags.contains(OFlags::PATH)
                    && [mode, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE))
            };
            Ok(Stream {
                fd,
                inode: Inode::of(&stat),
                kind: kind_of(&stat),
                readable: is(OFlags::RDONLY),
                writable: is(OFlags::WRONLY),
            })
        };
        streams
            .into_iter()
            .map(inspect)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn streams(&self) -> &[Stream] {
        &self.0
    }

    /// The stream that is open on this file; a writable one, if there is a choice.
    pub fn find(&self, stat: &Stat) -> Option<&Stream> {
        let inode = Inode::of(stat);
        self.0
            .iter()
            .filter(|stream| stream.inode == inode)
            .max_by_key(|stream| stream.writable)
    }
}
