//! Replaces a file atomically: a reader, or a kill, finds the old content or the new, never a part.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

/// New content waits beside its destination, under a name that starts so.
pub const TEMPORARY_PREFIX: &str = ".cordon-tmp-";

/// Makes `path` a file that holds `bytes`, and that only the user can read.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_at(CWD, path, |file| file.write_all(bytes)).map(drop)
}

/// Gives `fill` a new file of mode 0600 to write, and to lock, chmod or sync if it needs to. The
/// file then takes the place of `path`, which is relative to `dir`, and is returned still open.
/// A symbolic link at `path` is replaced, not followed. A failure leaves nothing behind.
pub fn replace_at(
    dir: impl AsFd,
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<File> {
    let (dir, path) = (dir.as_fd(), path.as_ref());
    // Forked processes share the hasher's keys.
    let random = RandomState::new().hash_one(std::process::id());
    let temporary = path.with_file_name(format!("{TEMPORARY_PREFIX}{random:016x}"));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = rustix::fs::openat(dir, &temporary, flags, Mode::RUSR | Mode::WUSR)?.into();
    fill(&mut file)
        .and_then(|()| Ok(rustix::fs::renameat(dir, &temporary, dir, path)?))
        .inspect_err(|_| {
            let _ = rustix::fs::unlinkat(dir, &temporary, AtFlags::empty());
        })?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_content_and_leaves_nothing_behind() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        replace(&path, b"old").unwrap();
        let failed = replace_at(CWD, &path, |file| {
            file.write_all(b"half")?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert_eq!(failed.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }

    #[test]
    fn a_symbolic_link_is_replaced_and_its_target_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let [link, target] = ["link", "target"].map(|name| dir.path().join(name));
        fs::write(&target, "old").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        replace(&link, b"new").unwrap();
        assert_eq!(fs::read(&link).unwrap(), b"new");
        assert_eq!(fs::read(&target).unwrap(), b"old");
    }
}
