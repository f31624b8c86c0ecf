//! Visits everything beneath a directory, following no symlink.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::object::{PATH_MAX, kind_of};
use super::paths::{open_real, split_last};

/// One thing that a walk came upon.
pub struct Found<'a> {
    pub dir: BorrowedFd<'a>,
    pub name: &'a OsStr,
    /// From the top of the walk.
    pub relative: &'a Path,
    pub kind: FileType,
}

/// What to do about a directory that belongs to someone else and cannot be listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unlistable {
    Fail,
    Skip,
}

/// Calls `visit` for all that lies beneath `name` in `dir`, entering the directories for which it
/// returns true. A command cannot hide anything from this with `chmod`.
pub fn beneath(
    dir: BorrowedFd<'_>,
    name: &OsStr,
    unlistable: Unlistable,
    mut visit: impl FnMut(&Found<'_>) -> Result<bool>,
) -> Result<()> {
    let _sight = Sight::gain()?;
    let enter = |dir: BorrowedFd<'_>, name: &OsStr| {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW;
        match rustix::fs::openat(dir, name, flags, Mode::empty()).and_then(Dir::new::<OwnedFd>) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(Errno::ACCESS) if unlistable == Unlistable::Skip && !is_own(dir, name) => Ok(None),
            other => other.map(Some),
        }
    };
    let mut open: Vec<Dir> = enter(dir, name)?.into_iter().collect();
    let mut relative = PathBuf::new();
    while let Some(listing) = open.last_mut() {
        let Some(entry) = listing.read().transpose()? else {
            open.pop();
            relative.pop();
            continue;
        };
        let (dir, name) = (
            listing.fd()?,
            OsStr::from_bytes(entry.file_name().to_bytes()),
        );
        if name == "." || name == ".." {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => {
                kind_of(&rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?)
            }
            kind => kind,
        };
        relative.push(name);
        if relative.as_os_str().len() >= PATH_MAX {
            return Err(Errno::NAMETOOLONG);
        }
        let descends = visit(&Found {
            dir,
            name,
            relative: &relative,
            kind,
        })? && kind == FileType::Directory;
        match if descends { enter(dir, name)? } else { None } {
            Some(child) => open.push(child),
            None => drop(relative.pop()),
        }
    }
    Ok(())
}

/// Whether a directory that cannot be listed is the user's own, so that `chmod` would open it.
pub fn is_only_locked(dir: &Path) -> bool {
    let (parent, name, _) = split_last(dir.as_os_str().as_bytes());
    let parent = open_real(parent, OFlags::DIRECTORY);
    parent.is_ok_and(|parent| is_own(parent.as_fd(), OsStr::from_bytes(name)))
}

fn is_own(dir: BorrowedFd<'_>, name: &OsStr) -> bool {
    let stat = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW);
    let is_fixed = || {
        let found = rustix::fs::openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty());
        let mount = found.and_then(rustix::fs::fstatvfs);
        mount.is_ok_and(|mount| mount.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
    };
    stat.is_ok_and(|stat| stat.st_uid == rustix::process::geteuid().as_raw()) && !is_fixed()
}

/// While it lives, this thread can list the user's own directories whatever their modes. No call
/// is performed for a caller meanwhile.
struct Sight;

impl Sight {
    fn gain() -> Result<Self> {
        Self::set(true).map(|()| Self)
    }

    fn set(on: bool) -> Result<()> {
        let mut sets = capabilities(None)?;
        // Only a broker in Cordon's own namespaces has it.
        let on = on && sets.permitted.contains(CapabilitySet::DAC_READ_SEARCH);
        sets.effective.set(CapabilitySet::DAC_READ_SEARCH, on);
        set_capabilities(None, sets)
    }
}

impl Drop for Sight {
    fn drop(&mut self) {
        if Self::set(false).is_err() {
            std::process::abort();
        }
    }
}
