//! Starting processes, and looking into them.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::{Errno, FdFlags, Result};
use rustix::process::{Pid, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets, LinkNameSpaceType, UnshareFlags};

use super::check;

/// The descriptor on which a re-executed process finds its channel.
const CHANNEL: RawFd = 3;

/// Runs this program again as pid 1 of new user and pid namespaces, with `argument`, no
/// environment, and no descriptors but stdio and `channel`. It holds `capabilities` there, and is
/// killed when the calling thread ends. If it cannot start, it exits with the error number.
pub fn reexecute_as_init(
    argument: &CStr,
    channel: BorrowedFd<'_>,
    capabilities: CapabilitySet,
) -> Result<Pid> {
    let argv = [
        c"sandbox-init".as_ptr(),
        argument.as_ptr(),
        std::ptr::null(),
    ];
    let envp = [std::ptr::null::<libc::c_char>()];
    let mut child = || {
        let failure = prepare_for_exec(channel, capabilities).and_then(|()| {
            // SAFETY: both arrays end in a null pointer, and hold only pointers to live C strings.
            check(unsafe { libc::execve(c"/proc/self/exe".as_ptr(), argv.as_ptr(), envp.as_ptr()) })
        });
        failure.err().map_or(1, Errno::raw_os_error)
    };
    let pid = vfork(libc::CLONE_NEWUSER | libc::CLONE_NEWPID, &mut child)?;
    Pid::from_raw(pid).ok_or(Errno::SRCH)
}

/// Runs this program again as `name`, in a session of its own, with `argument`, no environment,
/// `/dev/null` for stdio, and no other descriptor but `channel`. It may outlive this process.
pub fn reexecute_detached(name: &CStr, argument: &CStr, channel: BorrowedFd<'_>) -> Result<Pid> {
    let argv = [name.as_ptr(), argument.as_ptr(), std::ptr::null()];
    let envp = [std::ptr::null::<libc::c_char>()];
    let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::CLOEXEC;
    let null = rustix::fs::open(c"/dev/null", flags, rustix::fs::Mode::empty())?;
    let execute = || {
        rustix::process::setsid()?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        rustix::stdio::dup2_stderr(&null)?;
        keep_only(channel)?;
        // SAFETY: both arrays end in a null pointer, and hold only pointers to live C strings.
        check(unsafe { libc::execve(c"/proc/self/exe".as_ptr(), argv.as_ptr(), envp.as_ptr()) })
    };
    let pid = vfork(0, &mut || execute().err().map_or(1, Errno::raw_os_error))?;
    Pid::from_raw(pid).ok_or(Errno::SRCH)
}

/// Runs `child` in a new process that borrows this one's memory, which saves copying it. The result
/// is that process's exit status. It may only make system calls: no lock, allocation or panic.
fn vfork<F: FnMut() -> i32>(flags: i32, child: &mut F) -> Result<i32> {
    extern "C" fn enter<F: FnMut() -> i32>(child: *mut libc::c_void) -> i32 {
        // SAFETY: this is the pointer passed below, and its owner is suspended.
        unsafe { (*child.cast::<F>())() }
    }
    let mut stack = Vec::<u128>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stack is aligned, is far larger than a few system calls need, and outlives the
    // child's use of it, since this thread is suspended until the child executes or exits. Cordon's
    // signal handlers touch no memory.
    check(unsafe { libc::clone(enter::<F>, top.cast(), flags, (&raw mut *child).cast()) })
}

/// Only for a child that is about to execute a program.
fn keep_only(channel: BorrowedFd<'_>) -> Result<()> {
    if channel.as_raw_fd() == CHANNEL {
        rustix::io::fcntl_setfd(channel, FdFlags::empty())?;
    } else {
        // SAFETY: whatever owned this number in the parent is never used again in this process.
        check(unsafe { libc::dup2(channel.as_raw_fd(), CHANNEL) })?;
    }
    // SAFETY: likewise for every higher number.
    check(unsafe { libc::syscall(libc::SYS_close_range, CHANNEL + 1, libc::c_uint::MAX, 0) })
        .map(drop)
}

fn prepare_for_exec(channel: BorrowedFd<'_>, capabilities: CapabilitySet) -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    keep_only(channel)?;
    // Only ambient capabilities survive `execve` for a user who is not root in the namespace.
    let sets = rustix::thread::capabilities(None)?;
    rustix::thread::set_capabilities(
        None,
        CapabilitySets {
            inheritable: capabilities,
            ..sets
        },
    )?;
    capabilities.iter().try_for_each(|capability| {
        rustix::thread::configure_capability_in_ambient_set(capability, true)
    })
}

/// Takes the channel that [`reexecute_as_init`] left. Call it before anything is opened.
pub fn take_channel() -> Result<OwnedFd> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Err(Errno::BADF);
    }
    // SAFETY: `fcntl` touches no memory, and fails if the descriptor is not open.
    check(unsafe { libc::fcntl(CHANNEL, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: it is open, it was inherited and so has no other owner, and it is taken only once.
    Ok(unsafe { OwnedFd::from_raw_fd(CHANNEL) })
}

/// Moves the calling thread into new namespaces, or gives it its own umask and directory.
pub fn unshare(flags: UnshareFlags) -> Result<()> {
    if flags.contains(UnshareFlags::FILES) {
        return Err(Errno::INVAL);
    }
    // SAFETY: only a private descriptor table, refused above, could invalidate others' descriptors.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

/// Spawns `command`, running `confine` in the child first. Refuses if this process has a second
/// thread.
pub fn spawn_confined(
    command: &mut Command,
    confine: impl FnMut() -> std::io::Result<()> + Send + Sync + 'static,
) -> std::io::Result<Child> {
    if !is_only_thread() {
        return Err(std::io::Error::other("a second thread is running"));
    }
    // SAFETY: the process has one thread, so the child inherits no lock that another holds, and
    // `confine` may allocate.
    unsafe { command.pre_exec(confine) }.spawn()
}

/// Likewise, and the program gets `numbered`.
pub fn spawn_confined_with(
    command: &mut Command,
    numbered: super::pipes::Numbered,
    mut confine: impl FnMut() -> std::io::Result<()> + Send + Sync + 'static,
) -> std::io::Result<Child> {
    spawn_confined(command, move || {
        confine().and_then(|()| Ok(numbered.put_in_place()?))
    })
}

/// Spawns `command` in a session of its own, with no signal blocked and no descriptor but stdio.
pub fn spawn_detached(command: &mut Command) -> std::io::Result<Child> {
    let detach = || {
        rustix::process::setsid()?;
        super::signal::unblock_all();
        let (last, flags) = (libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC);
        // SAFETY: this only marks descriptors to be closed by the coming `execve`.
        check(unsafe { libc::syscall(libc::SYS_close_range, 3, last, flags) })?;
        Ok(())
    };
    // SAFETY: `detach` only makes system calls, which take no lock and allocate nothing.
    unsafe { command.pre_exec(detach) }.spawn()
}

/// Spawns `command` in a session of its own, with no signal blocked. It gets SIGTERM when the
/// calling thread ends.
pub fn spawn_dependent(command: &mut Command) -> std::io::Result<Child> {
    let tie = || {
        rustix::process::setsid()?;
        super::signal::unblock_all();
        rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        Ok(())
    };
    // SAFETY: `tie` only makes system calls, which take no lock and allocate nothing.
    unsafe { command.pre_exec(tie) }.spawn()
}

pub enum Forked {
    Parent,
    Child,
}

/// Forks a child that is pid 1 of a new pid namespace. `own_pids` is this process's own, to which
/// its later children return. Refuses if this process has a second thread.
pub fn fork_as_init(own_pids: BorrowedFd<'_>) -> Result<Forked> {
    if !is_only_thread() {
        return Err(Errno::BUSY);
    }
    unshare(UnshareFlags::NEWPID)?;
    // SAFETY: the process has one thread, so the child inherits no lock that another holds.
    let forked = check(unsafe { libc::fork() });
    if forked == Ok(0) {
        return Ok(Forked::Child);
    }
    // Until then it could start no thread, and make no further pid namespace.
    rustix::thread::move_into_link_name_space(own_pids, Some(LinkNameSpaceType::ProcessID))?;
    forked.map(|_| Forked::Parent)
}

/// Forks a child that does `work` and exits. Refuses if this process has a second thread.
pub fn fork_to(work: impl FnOnce()) -> Result<Pid> {
    if !is_only_thread() {
        return Err(Errno::BUSY);
    }
    // SAFETY: the process has one thread, so the child inherits no lock that another holds.
    if let Some(child) = Pid::from_raw(check(unsafe { libc::fork() })?) {
        return Ok(child);
    }
    work();
    // SAFETY: `_exit` runs none of the parent's destructors or exit handlers.
    unsafe { libc::_exit(0) }
}

/// Keeps the user's other processes, and core dumps, from this one's memory and environment. The
/// programs that it executes are not affected.
pub fn forbid_inspection() -> Result<()> {
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
}

/// A name that leads to this program, even if its file has been replaced.
pub fn own_binary() -> std::io::Result<std::path::PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Keeps every inherited descriptor but stdio from the programs that this process starts.
pub fn withhold_inherited() -> Result<()> {
    let (first, flags) = (3, libc::CLOSE_RANGE_CLOEXEC);
    // SAFETY: with this flag the call closes nothing, and it touches no memory.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, libc::c_uint::MAX, flags) })
        .map(drop)
}

pub(super) fn is_only_thread() -> bool {
    // A thread that was joined stays in the kernel's list for a moment.
    (0..1000).any(|_| {
        let alone = rustix::fs::stat(c"/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 3);
        if !alone {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        alone
    })
}

/// Copies memory from `address` in `thread`, and returns how much. It stops at an unmapped page.
pub fn read_memory(thread: Pid, address: u64, buffer: &mut [u8]) -> Result<usize> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut libc::c_void,
        iov_len: buffer.len(),
    };
    // SAFETY: `local` is exactly `buffer`. `remote` is used only in the other process, by the kernel.
    check(unsafe {
        libc::process_vm_readv(
            thread.as_raw_pid(),
            &raw const local,
            1,
            &raw const remote,
            1,
            0,
        )
    })
    .map(|count| count as usize)
}

/// The newest Landlock ABI that the kernel has.
pub fn landlock_abi() -> Result<i32> {
    const VERSION: libc::c_uint = 1;
    // SAFETY: asked for the version, the call reads no memory.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
        .map(|abi| abi as i32)
}
