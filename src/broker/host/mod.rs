//! What namespaces would have kept apart, for a sandbox that has none: the host's devices in
//! `devices`, its network in `net`, its processes in `signals` and its temporary folders in `claims`.

mod claims;
pub mod descriptors;
mod devices;
mod fresh_sockets;
pub mod net;
pub mod signals;
mod temporary;

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cordon_sys::errno_of;
use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::Result;

pub use self::claims::Claims;
use self::fresh_sockets::FreshSockets;

pub struct Host {
    /// The inode number of each socket that a command of this session has listened on. The
    /// brokers of a live session all append to it.
    servers: File,
    stand_ins: HashMap<PathBuf, Vec<u8>>,
    /// The pseudo-terminals that the command has made.
    terminals: Mutex<Vec<OwnedFd>>,
    pub claims: Arc<Claims>,
    /// Set where the broker cannot copy a caller's descriptors.
    fresh_sockets: Option<FreshSockets>,
}

impl Host {
    pub fn new(
        servers: File,
        stand_ins: HashMap<PathBuf, Vec<u8>>,
        claims: Claims,
        copies_descriptors: bool,
    ) -> Self {
        Self {
            servers,
            stand_ins,
            terminals: Mutex::default(),
            claims: Arc::new(claims),
            fresh_sockets: (!copies_descriptors).then(FreshSockets::default),
        }
    }

    fn note_server(&self, socket: &OwnedFd) -> Result<()> {
        let number = rustix::fs::fstat(socket)?.st_ino as u32;
        rustix::io::write(&self.servers, &number.to_ne_bytes()).map(drop)
    }

    pub(super) fn servers(&self) -> Result<Vec<u32>> {
        let mut bytes = vec![0; rustix::fs::fstat(&self.servers)?.st_size as usize];
        let read = self.servers.read_exact_at(&mut bytes, 0);
        read.map_err(|error| errno_of(&error))?;
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_ne_bytes)
            .collect())
    }

    /// A read-only copy of what Cordon shows in place of the file at `path`, if anything.
    pub(super) fn stand_in(&self, path: &Path) -> Option<Result<OwnedFd>> {
        let copy = |bytes: &Vec<u8>| {
            let mut file = File::from(rustix::fs::memfd_create(c"stand-in", MemfdFlags::CLOEXEC)?);
            file.write_all(bytes).map_err(|error| errno_of(&error))?;
            rustix::fs::open(file.as_raw_fd().to_string(), OFlags::RDONLY, Mode::empty())
        };
        self.stand_ins.get(path).map(copy)
    }

    /// Takes note of the terminal that `master`, a fresh open of `/dev/ptmx`, leads to.
    pub(super) fn note_terminal(&self, master: &OwnedFd) -> Result<()> {
        let name = rustix::pty::ptsname(master, Vec::new())?;
        let terminal = rustix::fs::open(name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        self.terminals().push(terminal);
        Ok(())
    }

    /// Those that still have their names. The number of any other may be the user's by now.
    fn terminals(&self) -> MutexGuard<'_, Vec<OwnedFd>> {
        let mut terminals = self
            .terminals
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        terminals
            .retain(|terminal| rustix::fs::fstat(terminal).is_ok_and(|stat| stat.st_nlink > 0));
        terminals
    }
}
