//! Empty folders on the host, for caches that the user does not have.
//!
//! A mount needs a folder to stand on. It is known by its mode, so a crash needs no record. To remove
//! it would take the mount from every sandbox, so that is left to a session that ends alone.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// Sticky, which means nothing on a folder that only its owner can write in.
const MODE: u32 = 0o1700;

pub struct MountPoints {
    lock: File,
    known: Mutex<Vec<PathBuf>>,
}

impl MountPoints {
    pub fn hold(state_dir: &Path) -> io::Result<Self> {
        let lock = super::stores::open_or_create(&state_dir.join("locks/mount-points"))?;
        lock.lock_shared()?;
        let known = Mutex::default();
        Ok(Self { lock, known })
    }

    /// Whether `path` is only a mount point, which is then this session's to remove.
    pub fn adopt(&self, path: &Path, found: &Metadata) -> bool {
        if !is_marked(found) {
            return false;
        }
        self.note(path);
        fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
    }

    /// Makes `path` and its parents, where they are missing.
    pub fn make(&self, path: &Path) -> io::Result<()> {
        if !path.is_dir() {
            self.note(path);
            DirBuilder::new().recursive(true).mode(MODE).create(path)?;
        }
        Ok(())
    }

    fn note(&self, path: &Path) {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.push(path.to_owned());
    }
}

impl Drop for MountPoints {
    fn drop(&mut self) {
        let known = self.known.get_mut().unwrap_or_else(PoisonError::into_inner);
        if known.is_empty() || self.lock.unlock().is_err() || self.lock.try_lock().is_err() {
            return;
        }
        known.sort();
        for path in known.iter().rev() {
            let is_ours = |dir: &&Path| fs::symlink_metadata(dir).is_ok_and(|dir| is_marked(&dir));
            for dir in path.ancestors().take_while(is_ours) {
                if fs::remove_dir(dir).is_err() && dir == path {
                    // One of the user's own programs has moved in.
                    let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
                }
            }
        }
    }
}

fn is_marked(found: &Metadata) -> bool {
    found.is_dir() && found.permissions().mode() & 0o1777 == MODE
}
