//! Holding another thread still, as a debugger does.

use rustix::io::Result;

use super::check;

/// Makes `thread` stop before it runs another instruction of its own. No signal but `SIGKILL`
/// ends that stop, and its parent does not hear of it. It lasts until the calling thread exits.
pub fn seize(thread: i32) -> Result<()> {
    for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
        // SAFETY: neither request reads or writes memory, and both take null for the last two.
        check(unsafe { libc::ptrace(request, thread, 0usize, 0usize) })?;
    }
    Ok(())
}
