//! Thin wrappers over the system calls that `rustix` lacks or marks unsafe: the only `unsafe` code.

pub mod fs;
pub mod net;
pub mod process;
pub mod seccomp;
pub mod signal;
pub mod user;

use rustix::io::{Errno, Result};

/// Turns libc's "-1 and `errno`" into a `Result`.
fn check<T: PartialEq + From<i8>>(value: T) -> Result<T> {
    if value == T::from(-1) {
        Err(errno_of(&std::io::Error::last_os_error()))
    } else {
        Ok(value)
    }
}

/// The error number in `error`; `EIO` if it has none.
pub fn errno_of(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
