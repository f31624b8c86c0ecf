//! Becoming another user.

use std::ffi::{CStr, OsStr};

use rustix::io::{Errno, Result};

use super::check;

/// Takes on the user's ids and groups for good, and sets or removes the given variables. Call it
/// from `main`, before any thread is started.
pub fn become_user(
    name: &CStr,
    (uid, gid): (u32, u32),
    variables: &[(&OsStr, Option<&OsStr>)],
) -> Result<()> {
    #[cfg(target_os = "linux")]
    if !super::process::is_only_thread() {
        return Err(Errno::BUSY);
    }
    for (name, value) in variables {
        // SAFETY: the process has one thread, so nothing reads the environment meanwhile.
        unsafe {
            match value {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
    }
    // SAFETY: `name` is a live C string, and the other calls touch no memory. For root they set
    // the real, effective and saved ids alike.
    let can_return = unsafe {
        check(libc::initgroups(name.as_ptr(), gid as _))?;
        check(libc::setgid(gid))?;
        check(libc::setuid(uid))?;
        libc::setuid(0) == 0
    };
    // Secure bits that were inherited can make capabilities outlast the change.
    if can_return { Err(Errno::PERM) } else { Ok(()) }
}
