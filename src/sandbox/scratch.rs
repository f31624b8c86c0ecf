//! A session's own folders on the host's disk.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::plan::{SUPPORT, SUPPORT_DIR, StandIn, TEMPORARY};
use super::removal::remove;

/// It lies in Cordon's state, which every command is denied, and goes when this is dropped.
pub struct Scratch {
    pub dir: PathBuf,
    /// A lock, by which a later session knows that the folder is in use.
    _claim: File,
}

impl Scratch {
    /// Makes the first of `names` that is free in `all`, and removes the folders of sessions that
    /// were killed.
    pub fn claim(all: &Path, names: impl IntoIterator<Item: ToString>) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(all)?;
        // Nobody may find a new folder before it is locked.
        let turn = File::open(all)?;
        turn.lock()?;
        for other in fs::read_dir(all)?.flatten().map(|entry| entry.path()) {
            if File::open(&other).is_ok_and(|other| other.try_lock().is_ok()) {
                clear_away(&other);
            }
        }
        let mut dirs = names.into_iter().map(|name| all.join(name.to_string()));
        let dir = dirs
            .find(|dir| !dir.exists())
            .ok_or(io::ErrorKind::AlreadyExists)?;
        DirBuilder::new().mode(0o700).create(&dir)?;
        let claim = File::open(&dir)?;
        claim.lock()?;
        Ok(Self { dir, _claim: claim })
    }

    /// Holds what a mount would have given, for a backend that cannot make one.
    pub fn for_sandbox(state_dir: &Path, stand_ins: &[StandIn]) -> io::Result<Self> {
        let scratch = Self::claim(&state_dir.join("tmp"), std::process::id()..)?;
        for name in [TEMPORARY, SUPPORT] {
            DirBuilder::new()
                .mode(0o700)
                .create(scratch.dir.join(name))?;
        }
        for stand_in in stand_ins {
            if let Ok(name) = Path::new(&stand_in.path).strip_prefix(SUPPORT_DIR) {
                fs::write(scratch.dir.join(SUPPORT).join(name), &stand_in.bytes)?;
            }
        }
        Ok(scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        clear_away(&self.dir);
    }
}

/// Removes a scratch folder, and what its session has made in the host's temporary folders.
fn clear_away(dir: &Path) {
    #[cfg(target_os = "linux")]
    for entry in cordon_broker::Claims::open(dir)
        .iter()
        .flat_map(|claims| claims.standing())
    {
        if fs::remove_file(&entry).is_err_and(|error| error.kind() == io::ErrorKind::IsADirectory) {
            remove(&entry);
        }
    }
    remove(dir);
}
