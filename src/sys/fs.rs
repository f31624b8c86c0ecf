//! Mount attributes, inode attributes and locks on byte ranges.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;

use super::check;

/// Adds `attributes` to the mount at `tree` and to every mount beneath it.
pub fn restrict_mounts(tree: impl AsFd, attributes: MountAttrFlags) -> Result<()> {
    // `struct mount_attr`: to set, to clear, propagation, user namespace.
    let request: [u64; 4] = [attributes.bits().into(), 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel reads the empty string and `request`, whose size it is given.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_fd().as_raw_fd(),
            c"".as_ptr(),
            flags,
            request.as_ptr(),
            size_of_val(&request),
        )
    })
    .map(drop)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Shared,
    Exclusive,
    None,
}

/// Sets the lock that this open file has on `length` bytes, or on all that follow if that is 0.
/// Unless it `waits`, a conflict gives `EAGAIN`.
pub fn lock_range(
    file: impl AsFd,
    lock: Lock,
    (start, length): (i64, i64),
    waits: bool,
) -> Result<()> {
    let kind = match lock {
        Lock::Shared => libc::F_RDLCK,
        Lock::Exclusive => libc::F_WRLCK,
        Lock::None => libc::F_UNLCK,
    };
    let request = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: length,
        l_pid: 0,
    };
    let command = if waits {
        libc::F_OFD_SETLKW
    } else {
        libc::F_OFD_SETLK
    };
    // SAFETY: both commands only read one `struct flock`.
    check(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &request) }).map(drop)
}

/// The start of one of the locks that other open files have in this range, if there is any.
pub fn find_lock(file: impl AsFd, (start, length): (i64, i64)) -> Result<Option<i64>> {
    let mut request = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: length,
        l_pid: 0,
    };
    let file = file.as_fd().as_raw_fd();
    // SAFETY: the command reads and writes one `struct flock`.
    check(unsafe { libc::fcntl(file, libc::F_OFD_GETLK, &raw mut request) })?;
    Ok((request.l_type != libc::F_UNLCK as libc::c_short).then_some(request.l_start))
}

const FS_IOC_SETFLAGS: u32 = 0x4008_6602;
const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;

/// How many bytes the `ioctl` `request` reads, if it is one that sets an inode's flags.
pub fn inode_flags_size(request: u32) -> Option<usize> {
    match request {
        // Its number says `long`, but the kernel reads an `int`.
        FS_IOC_SETFLAGS => Some(4),
        FS_IOC_FSSETXATTR => Some(28),
        _ => None,
    }
}

/// Makes one of those requests.
pub fn set_inode_flags(file: impl AsFd, request: u32, value: &[u8]) -> Result<()> {
    if inode_flags_size(request) != Some(value.len()) {
        return Err(Errno::INVAL);
    }
    // A FUSE server may be sent as many bytes as the request's number says.
    let mut padded = [0u8; 32];
    padded[..value.len()].copy_from_slice(value);
    // SAFETY: both requests only read, and no more than `padded` holds.
    check(unsafe { libc::ioctl(file.as_fd().as_raw_fd(), request as _, padded.as_ptr()) }).map(drop)
}
