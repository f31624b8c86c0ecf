//! Disk space that is set aside, so that a command which fills the disk can still be scrubbed,
//! filed and undone.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;

use super::Error;

const NAME: &str = "reserve";
/// Enough to file a session that changed some 80,000 paths.
const SIZE: u64 = 16 << 20;

pub fn size(state_dir: &Path) -> u64 {
    fs::metadata(state_dir.join(NAME)).map_or(0, |file| file.len())
}

/// Takes at most an eighth of what is free.
pub fn fill(state_dir: &Path) {
    let size = size(state_dir);
    if size < SIZE
        && let Ok(disk) = rustix::fs::statvfs(state_dir)
        && let wanted = SIZE.min(disk.f_bavail.saturating_mul(disk.f_frsize) / 8)
        && wanted > size
        && let Ok(file) = open(state_dir)
        && cordon_sys::portable::reserve(&file, 0, wanted).is_ok()
    {
        let _ = file.set_len(wanted);
    }
}

/// Says whether there was anything to give up.
pub fn release(state_dir: &Path, bytes: u64) -> bool {
    let size = size(state_dir);
    let shrink = |file: fs::File| file.set_len(size.saturating_sub(bytes));
    size > 0 && open(state_dir).and_then(shrink).is_ok()
}

/// Tries `write` again with more and more of the reserve, for as long as the disk is full.
pub fn with_room<T>(
    state_dir: &Path,
    mut write: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    let mut bytes = 32 << 10;
    loop {
        match write() {
            Err(Error::Io { cause, .. })
                if matches!(cause.kind(), StorageFull | QuotaExceeded)
                    && release(state_dir, bytes) =>
            {
                bytes = SIZE.min(bytes * 2);
            }
            result => return result,
        }
    }
}

fn open(state_dir: &Path) -> io::Result<fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options.open(state_dir.join(NAME))
}
