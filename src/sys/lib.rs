//! Thin wrappers over the system calls that `rustix` lacks or marks unsafe: the only `unsafe` code.

#[cfg(target_os = "linux")]
pub mod fs;
pub mod group;
pub mod helper;
#[cfg_attr(target_os = "macos", path = "macos/net.rs")]
pub mod net;
pub mod pipes;
#[cfg_attr(target_os = "macos", path = "macos/portable.rs")]
pub mod portable;
#[cfg_attr(target_os = "macos", path = "macos/process.rs")]
pub mod process;
#[cfg(target_os = "linux")]
pub mod seccomp;
pub mod signal;
#[cfg(target_os = "linux")]
pub mod trace;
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

pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes);
    filled
        .map(|()| bytes)
        .map_err(|_| std::io::Error::other("the system gives no random numbers"))
}
