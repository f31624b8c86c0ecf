//! The entries that a session has made in the host's `/tmp` and `/dev/shm`.
//!
//! A command may take any vacant name there, and what it makes is the sandbox's own until the
//! session ends and removes it. Every other entry follows the rules. The session's brokers all
//! append to one file: a path, a NUL, the identity of what has that path now, and a NUL.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use cordon_policy::Claimant;
use cordon_sys::errno_of;
use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::{Errno, Result};

/// In the session's scratch folder. The number is the format's.
const FILE: &str = "claims-1";

#[derive(Debug)]
pub struct Claims(Mutex<Ledger>);

#[derive(Debug)]
struct Ledger {
    file: File,
    /// How much of the file `known` stands for.
    read: u64,
    known: HashMap<PathBuf, Vec<u8>>,
    /// Names that the host has had. A call may have found the host's file, which has moved since.
    foreign: HashSet<PathBuf>,
}

/// What tells an entry from a later one of its name. It is empty for a vacant name.
fn identity(path: &Path) -> Result<Vec<u8>> {
    let wanted = StatxFlags::INO | StatxFlags::BTIME;
    match rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, wanted) {
        Err(Errno::NOENT) => Ok(Vec::new()),
        found => found.map(|it| {
            format!(
                "{} {}.{}",
                it.stx_ino, it.stx_btime.tv_sec, it.stx_btime.tv_nsec
            )
            .into()
        }),
    }
}

impl Claims {
    pub fn open(scratch: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).mode(0o600);
        Ok(Self(Mutex::new(Ledger {
            file: options.open(scratch.join(FILE))?,
            read: 0,
            known: HashMap::new(),
            foreign: HashSet::new(),
        })))
    }

    /// What the session with this scratch folder has made, and nobody has replaced since.
    pub fn standing(&self) -> Vec<PathBuf> {
        let standing = self.alone(|ledger| {
            let paths = ledger.known.keys();
            Ok(paths.filter(|path| ledger.owns(path)).cloned().collect())
        });
        standing.unwrap_or_default()
    }

    /// Runs `work` on the ledger as it is now, while no other broker changes it.
    fn alone<T>(&self, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Result<T> {
        let mut ledger = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let current = ledger.file.lock().and_then(|()| ledger.catch_up());
        let outcome = current.map_err(|error| errno_of(&error));
        let outcome = outcome.and_then(|()| work(&mut ledger));
        let _ = ledger.file.unlock();
        outcome
    }

    /// Does `act`, which makes, moves or removes `entries`, and notes what has their names then.
    pub(super) fn change<T>(
        &self,
        entries: &[&Path],
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.alone(|ledger| {
            // The host may have taken a name since it was judged.
            if !entries
                .iter()
                .all(|entry| ledger.owns(entry) || is_vacant(entry))
            {
                return Err(Errno::EXIST);
            }
            let done = act()?;
            for entry in entries {
                let record = [
                    entry.as_os_str().as_bytes(),
                    b"\0",
                    &identity(entry)?,
                    b"\0",
                ];
                let written = ledger.file.write_all(&record.concat());
                written.map_err(|error| errno_of(&error))?;
            }
            Ok(done)
        })
    }
}

fn is_vacant(entry: &Path) -> bool {
    identity(entry).is_ok_and(|found| found.is_empty())
}

impl Ledger {
    fn catch_up(&mut self) -> io::Result<()> {
        let mut bytes = vec![0; self.file.metadata()?.len().saturating_sub(self.read) as usize];
        self.file.read_exact_at(&mut bytes, self.read)?;
        self.read += bytes.len() as u64;
        let mut fields = bytes.split(|&byte| byte == 0);
        while let (Some(path), Some(identity)) = (fields.next(), fields.next()) {
            let path = PathBuf::from(OsStr::from_bytes(path));
            match identity {
                [] => self.known.remove(&path),
                _ => self.known.insert(path, identity.to_vec()),
            };
        }
        Ok(())
    }

    fn owns(&self, entry: &Path) -> bool {
        let known = self
            .known
            .get(entry)
            .filter(|_| !self.foreign.contains(entry));
        known.is_some_and(|known| identity(entry).as_ref() == Ok(known))
    }
}

impl Claimant for Claims {
    fn holds(&self, entry: &Path) -> bool {
        // Most calls are about what is known already, and need not wait for other brokers.
        let is_known = self.0.lock().is_ok_and(|ledger| ledger.owns(entry));
        let is_free = |ledger: &mut Ledger| {
            let is_free = ledger.owns(entry) || !ledger.foreign.contains(entry) && is_vacant(entry);
            if !is_free {
                ledger.foreign.insert(entry.into());
            }
            Ok(is_free)
        };
        is_known || self.alone(is_free) == Ok(true)
    }
}
