//! What the parser helper needs to start with nothing.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

/// Closes every descriptor but standard input, and takes that. Call it before anything is opened.
pub fn keep_only_stdin() -> io::Result<OwnedFd> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Err(rustix::io::Errno::BADF.into());
    }
    #[cfg(target_os = "linux")]
    // SAFETY: they were inherited, so nothing owns them, and `std` bears with closed standard streams.
    super::check(unsafe { libc::syscall(libc::SYS_close_range, 1, libc::c_uint::MAX, 0) })?;
    #[cfg(target_os = "macos")]
    {
        let open: Vec<libc::c_int> = (std::fs::read_dir("/dev/fd")?.flatten())
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        for number in open.into_iter().filter(|&number| number > 0) {
            // SAFETY: as on Linux. The listing's own descriptor is closed already.
            unsafe { libc::close(number) };
        }
    }
    // SAFETY: Rust's runtime sees to it that it is open, and it is taken only once.
    Ok(unsafe { OwnedFd::from_raw_fd(0) })
}

/// Keeps every signal from the calling thread, and from the programs that it starts.
pub fn block_all_signals() {
    let mut set = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set, and the old mask is not asked for.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
    }
}

/// Enters a Seatbelt profile that allows nothing. A process that is in a sandbox already cannot
/// enter a second, and stays as it is.
#[cfg(target_os = "macos")]
pub fn allow_only_computation() -> io::Result<()> {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn sandbox_init(profile: *const c_char, flags: u64, error: *mut *mut c_char) -> c_int;
    }
    if !super::portable::is_unconfined(std::process::id()) {
        return Ok(());
    }
    let (profile, mut error) = (c"(version 1)(deny default)", std::ptr::null_mut());
    // SAFETY: with no flag the profile is a C string that is only read, and `error` can be written.
    match unsafe { sandbox_init(profile.as_ptr(), 0, &raw mut error) } {
        0 => Ok(()),
        _ => Err(io::Error::other("Seatbelt refused the profile")),
    }
}
