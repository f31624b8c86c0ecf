//! The macOS side of `sys/portable.rs`, which says what each of these is for.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, FdFlags, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType};
use rustix::time::ClockId;

use super::{check, errno_of};

/// Rust programs ignore `SIGPIPE`.
pub const SEND: SendFlags = SendFlags::empty();
pub const RECEIVE: RecvFlags = RecvFlags::empty();
pub const FIND: OFlags = OFlags::from_bits_retain((libc::O_EVTONLY | libc::O_NONBLOCK) as u32);
pub const UNSEEN: OFlags = OFlags::empty();
pub const FILE_CLOCK: ClockId = ClockId::Realtime;
pub const LONGEST_ADDRESS: usize = 103;

/// A child that another thread starts just then inherits it. A monitor withholds it in turn.
pub fn withhold(fd: OwnedFd) -> OwnedFd {
    let _ = rustix::io::fcntl_setfd(&fd, FdFlags::CLOEXEC);
    fd
}

/// The file's mode follows the umask, so its server checks each peer's user.
pub fn unix_socket() -> Result<OwnedFd> {
    rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None).map(withhold)
}

/// There are no packet sockets. With no broker, these carry one message at most.
pub fn packet_pair() -> Result<(OwnedFd, OwnedFd)> {
    let (one, other) = UnixStream::pair().map_err(|error| errno_of(&error))?;
    Ok((one.into(), other.into()))
}

/// The file's name at this moment, or an empty path, which leads nowhere.
pub fn handle(fd: impl AsFd) -> PathBuf {
    real_path(fd).unwrap_or_default()
}

pub fn real_path(fd: impl AsFd) -> std::io::Result<PathBuf> {
    Ok(OsString::from_vec(rustix::fs::getpath(fd)?.into_bytes()).into())
}

/// Nothing opens a file against its mode, so one that shuts its owner out is opened up for good.
pub fn find_at(dir: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let no_symlinks = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32);
    let open = || {
        rustix::fs::openat(
            dir,
            path,
            flags | FIND | no_symlinks | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    match open() {
        Err(Errno::ACCESS) if path.components().count() == 1 => {
            let mode = rustix::fs::statat(dir, path, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
            let is_dir = FileType::from_raw_mode(mode) == FileType::Directory;
            let mode = Mode::from_raw_mode(mode)
                | if is_dir {
                    Mode::RUSR | Mode::XUSR
                } else {
                    Mode::RUSR
                };
            rustix::fs::chmodat(dir, path, mode, AtFlags::SYMLINK_NOFOLLOW)
                .map_err(|_| Errno::ACCESS)?;
            open()
        }
        other => other,
    }
}

pub fn nameless_file() -> std::io::Result<File> {
    let name = format!("cordon-{}", hex::encode(super::random::<16>()?));
    let path = std::env::temp_dir().join(name);
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)?;
    std::fs::remove_file(path).map(|()| file)
}

/// APFS clones only to a new name.
pub fn reflink(_: &File, _: &File) -> bool {
    false
}

pub fn has_writer(_: File) -> bool {
    false
}

pub fn reserve(_: &File, _: u64, _: u64) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub fn terminal() -> Option<u64> {
    let size = size_of::<libc::proc_bsdinfo>() as libc::c_int;
    // SAFETY: zeroes are valid for this C structure, and the call writes at most `size` bytes.
    let info = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let buffer = (&raw mut info).cast();
        check(libc::proc_pidinfo(
            libc::getpid(),
            libc::PROC_PIDTBSDINFO,
            0,
            buffer,
            size,
        ))
        .ok()?;
        info
    };
    Some(info.e_tdev)
        .filter(|device| ![0, u32::MAX].contains(device))
        .map(u64::from)
}

/// Every profile of Cordon's denies this name, whatever services it grants.
pub fn is_unconfined(peer: u32) -> bool {
    peer != 0 && super::process::may_look_up(peer as i32, c"cordon.unconfined")
}
