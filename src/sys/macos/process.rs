//! Starting processes, and finding them again.

use std::ffi::{CStr, c_char, c_int};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::io::Result;

// In libSystem, though in no public header. WebKit's SandboxSPI.h declares them.
unsafe extern "C" {
    safe static SANDBOX_CHECK_NO_REPORT: c_int;
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}
const SANDBOX_FILTER_GLOBAL_NAME: c_int = 2;

/// Above `kern.maxproc` on any Mac, whose pids have five digits.
const MOST_PROCESSES: usize = 100_000;

pub fn own_binary() -> std::io::Result<PathBuf> {
    std::env::current_exe()
}

/// Spawns `command` in a session of its own, with no signal blocked. macOS cannot tie it to the
/// caller, so it learns of the caller's end from its input.
pub fn spawn_dependent(command: &mut Command) -> std::io::Result<Child> {
    spawn_detached(command)
}

/// Keeps debuggers from this process. macOS still shows its first environment to the same user.
pub fn forbid_inspection() -> Result<()> {
    // SAFETY: this request uses none of the other arguments.
    super::check(unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, std::ptr::null_mut(), 0) })
        .map(drop)
}

/// Keeps every inherited descriptor but stdio from the programs that this process starts.
pub fn withhold_inherited() -> Result<()> {
    let open = std::fs::read_dir("/dev/fd").map_err(|error| super::errno_of(&error))?;
    let numbers = open
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for number in numbers.filter(|&number: &c_int| number > 2) {
        // SAFETY: this closes nothing and touches no memory.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// Spawns `command` with no signal blocked.
pub fn spawn_unblocked(command: &mut Command) -> std::io::Result<Child> {
    let unblock = || {
        super::signal::unblock_all();
        Ok(())
    };
    // SAFETY: changing the mask takes no lock and allocates nothing.
    unsafe { command.pre_exec(unblock) }.spawn()
}

/// Spawns `command` in a session of its own, with no signal blocked and no descriptor but stdio.
pub fn spawn_detached(command: &mut Command) -> std::io::Result<Child> {
    withhold_inherited()?;
    // SAFETY: `setsid` takes no lock and allocates nothing.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    spawn_unblocked(command)
}

/// Every process but the kernel and launchd.
pub fn all_pids() -> Vec<i32> {
    let mut pids = vec![0; MOST_PROCESSES];
    // SAFETY: the call writes at most the given number of bytes.
    let count = unsafe {
        libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int)
    };
    pids.truncate(count.try_into().unwrap_or(0));
    pids.retain(|&pid| pid > 1);
    pids
}

/// Whether the sandbox of `pid`, if it has one, lets it look up the service `name`.
pub fn may_look_up(pid: i32, name: &CStr) -> bool {
    let filter = SANDBOX_FILTER_GLOBAL_NAME | SANDBOX_CHECK_NO_REPORT;
    // SAFETY: with this filter the one further argument is a C string, and both are only read.
    unsafe { sandbox_check(pid, c"mach-lookup".as_ptr(), filter, name.as_ptr()) == 0 }
}
