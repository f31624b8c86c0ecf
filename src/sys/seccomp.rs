//! Seccomp filters and user notification. `seccomp_unotify(2)` is the contract.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::{Errno, Result};

use super::check;

/// `SECCOMP_FILTER_FLAG_RESTART_BEFORE_RECV`, which `libc` does not have.
const RESTART_BEFORE_RECV: libc::c_ulong = 1 << 6;
/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, likewise.
const SYNC_WAKE_UP: libc::c_ulong = 1;
const LISTENING: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

/// Installs `program` on the calling thread and returns the descriptor that its notifications
/// arrive on.
///
/// Once a call has been received only a fatal signal interrupts it, so none is performed twice.
/// Where the kernel can, a call that is interrupted sooner starts again instead of failing.
pub fn install(program: &[libc::sock_filter]) -> Result<OwnedFd> {
    let fd = match set_filter(program, LISTENING | RESTART_BEFORE_RECV) {
        Err(Errno::INVAL) => set_filter(program, LISTENING),
        other => other,
    }?;
    // SAFETY: with `NEW_LISTENER` the result is a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Installs a `program` that sends no notification.
pub fn install_unheard(program: &[libc::sock_filter]) -> Result<()> {
    set_filter(program, 0).map(drop)
}

fn set_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> Result<libc::c_long> {
    let header = libc::sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::TOOBIG)?,
        filter: program.as_ptr().cast_mut(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: `header` describes `program`, which outlives the call; the kernel only reads it.
    check(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const header) })
}

/// Whether the kernel knows the flags of [`install`]. It checks them before it reads the program.
pub fn check_flags() -> Result<()> {
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the kernel reports the null pointer, and installs nothing.
    match check(unsafe { libc::syscall(libc::SYS_seccomp, mode, LISTENING, 0usize) }) {
        Err(Errno::FAULT) => Ok(()),
        other => other.map(drop),
    }
}

/// Whether the calling thread has a filter already.
pub fn is_filtered() -> bool {
    // SAFETY: this request touches no memory.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}

/// A system call that waits for an answer.
#[derive(Debug, Clone, Copy)]
pub struct Notification {
    pub id: u64,
    /// The calling thread, in the receiver's pid namespace.
    pub thread: u32,
    pub number: i32,
    pub args: [u64; 6],
}

/// The receiving end of a filter.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // Hands the processor straight from caller to receiver and back. Kernels before 6.6
        // refuse this, and are only slower.
        // SAFETY: this request takes its flags by value and touches no memory.
        let _ = unsafe {
            libc::ioctl(
                fd.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
        Self(fd)
    }

    /// Waits for the next call. `ENOENT` means that the caller went away first.
    pub fn receive(&self) -> Result<Notification> {
        let mut raw = libc::seccomp_notif {
            id: 0,
            pid: 0,
            flags: 0,
            data: libc::seccomp_data {
                nr: 0,
                arch: 0,
                instruction_pointer: 0,
                args: [0; 6],
            },
        };
        // SAFETY: the request's number encodes the size of `seccomp_notif`, which `raw` is.
        check(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &raw mut raw,
            )
        })?;
        Ok(Notification {
            id: raw.id,
            thread: raw.pid,
            number: raw.data.nr,
            args: raw.data.args,
        })
    }

    /// Fails once the caller is gone, after which its thread id may name another thread.
    pub fn check_waiting(&self, id: u64) -> Result<()> {
        // SAFETY: the request reads one `u64`.
        check(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &raw const id,
            )
        })
        .map(drop)
    }

    /// Ends the call with a value, or with a raw error number.
    pub fn answer(&self, id: u64, result: std::result::Result<i64, i32>) -> Result<()> {
        let (val, error) = match result {
            Ok(value) => (value, 0),
            Err(errno) => (0, -errno),
        };
        self.send(libc::seccomp_notif_resp {
            id,
            val,
            error,
            flags: 0,
        })
    }

    /// Lets the kernel perform the call, with whatever its arguments hold by then.
    pub fn resume(&self, id: u64) -> Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: 0,
            flags,
        })
    }

    /// Copies `fd` into the waiting caller and returns its number there.
    pub fn add_fd(&self, id: u64, fd: BorrowedFd<'_>, close_on_exec: bool) -> Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: 0,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`, which `request` is.
        check(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &raw const request,
            )
        })
    }

    fn send(&self, mut response: libc::seccomp_notif_resp) -> Result<()> {
        // SAFETY: the request uses one `seccomp_notif_resp`, which `response` is.
        check(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut response,
            )
        })
        .map(drop)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
