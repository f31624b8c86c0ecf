//! Descriptors that a program knows by their numbers, as `/dev/fd/63` gives one.

#[cfg(target_os = "linux")]
use std::os::fd::AsRawFd;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

#[cfg(target_os = "linux")]
use rustix::io::fcntl_dupfd_cloexec;
use rustix::io::{Errno, Result};

use super::check;

/// A copy of the descriptor of this number, if the process was started with it.
pub fn inherited(number: RawFd) -> Result<OwnedFd> {
    // SAFETY: `fcntl` touches no memory, and fails if the descriptor is not open.
    let flags = check(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    // All that this program opens itself is closed on `execve`.
    if flags & libc::FD_CLOEXEC != 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: likewise.
    let copy = check(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the copy is open, and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Descriptors that the next child is to have under given numbers.
#[cfg(target_os = "linux")]
pub struct Numbered {
    sources: Vec<(RawFd, OwnedFd)>,
    /// They hold the numbers that were free, so that spawning takes none of them for itself.
    _placeholders: Vec<OwnedFd>,
}

#[cfg(target_os = "linux")]
impl Numbered {
    /// Nothing may be closed between this and the spawn.
    pub fn new(descriptors: Vec<(RawFd, OwnedFd)>) -> Result<Self> {
        let highest = descriptors.iter().map(|(number, _)| *number).max();
        let above = highest.unwrap_or(0) + 1;
        let lift = |(number, fd)| Ok((number, fcntl_dupfd_cloexec(fd, above)?));
        let sources: Vec<_> = descriptors.into_iter().map(lift).collect::<Result<_>>()?;
        let hold = |(number, fd): &(RawFd, OwnedFd)| fcntl_dupfd_cloexec(fd, *number);
        let _placeholders = sources.iter().map(hold).collect::<Result<_>>()?;
        Ok(Self {
            sources,
            _placeholders,
        })
    }

    /// Gives each its number. It is for a child, as the last step before `execve`.
    pub(super) fn put_in_place(&self) -> Result<()> {
        self.sources.iter().try_for_each(|(number, fd)| {
            // SAFETY: whatever owned this number is never used again in this process.
            check(unsafe { libc::dup2(fd.as_raw_fd(), *number) }).map(drop)
        })
    }
}
