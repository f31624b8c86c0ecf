//! What the supervisor needs on every system, and gets in another way on macOS.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, MemfdFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Result;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::time::ClockId;

/// For a send to a peer that may be gone.
pub const SEND: SendFlags = SendFlags::NOSIGNAL;
/// For a message with descriptors, each of which then passes [`withhold`].
pub const RECEIVE: RecvFlags = RecvFlags::CMSG_CLOEXEC;
/// Opens a file only to name it.
pub const FIND: OFlags = OFlags::PATH;
/// Reads a file without changing its time of access.
pub const UNSEEN: OFlags = OFlags::NOATIME;
/// The clock that files' times come from.
pub const FILE_CLOCK: ClockId = ClockId::RealtimeCoarse;
/// The size of `sun_path`, less its NUL.
pub const LONGEST_ADDRESS: usize = 107;

/// Keeps a descriptor that was received from this process's children.
pub fn withhold(fd: OwnedFd) -> OwnedFd {
    fd
}

/// A stream socket whose file, if it is bound, only the user can connect to.
pub fn unix_socket() -> Result<OwnedFd> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    // The file takes the mode that the socket has when it is bound.
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    Ok(socket)
}

pub fn packet_pair() -> Result<(OwnedFd, OwnedFd)> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)
}

/// A path that leads this process to the open file `fd`.
pub fn handle(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Where the open file `fd` is now.
pub fn real_path(fd: impl AsFd) -> std::io::Result<PathBuf> {
    std::fs::read_link(handle(fd))
}

/// Opens `path` as [`FIND`] does, through no symlink and whatever its mode.
pub fn find_at(dir: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | FIND | OFlags::CLOEXEC;
    rustix::fs::openat2(dir, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// An empty file with no name.
pub fn nameless_file() -> std::io::Result<File> {
    Ok(rustix::fs::memfd_create(c"cordon", MemfdFlags::CLOEXEC)?.into())
}

/// Makes `to` a copy that shares the blocks of `from`, and says whether the file system could.
pub fn reflink(from: &File, to: &File) -> bool {
    rustix::fs::ioctl_ficlone(to, from).is_ok()
}

/// Whether some process has `file` open for writing, in which case the kernel refuses a lease.
pub fn has_writer(file: File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    let fd = file.as_raw_fd();
    // SAFETY: both commands take a number and touch no memory. The lease ends with `file`, and
    // until then its holder is told of an open by a signal that is ignored by default.
    let leased = unsafe {
        libc::fcntl(fd, F_SETSIG, libc::SIGURG);
        libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK)
    };
    super::check(leased) == Err(rustix::io::Errno::AGAIN)
}

/// Sets room aside for a file to grow into.
pub fn reserve(file: &File, offset: u64, length: u64) -> Result<()> {
    rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, offset, length)
}

/// The device number of this process's controlling terminal. See `proc_pid_stat(5)`.
pub fn terminal() -> Option<u64> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    let after_name = String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next()?);
    let number = after_name.split_whitespace().nth(4)?.parse().ok();
    number.filter(|&number| number != 0)
}

/// Whether the peer of a socket is outside every sandbox. One has a pid namespace of its own or,
/// failing that, a broker that makes its connections.
pub fn is_unconfined(peer: u32) -> bool {
    let namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let name = std::fs::read(format!("/proc/{peer}/comm"));
    namespace(&peer.to_string()).is_some_and(|theirs| Some(theirs) == namespace("self"))
        && name.is_ok_and(|name| name != b"sandbox-init\n")
}
