//! Takes a file to quarantine, and puts back what it replaced.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cordon_files::read_limited;

use super::Scrub;
use crate::Doing;
use crate::git::config::MAX_SIZE;
use crate::git::content::without_exec;
use crate::git::index;
use crate::tree::{CHANGE, create_at};

impl Scrub<'_> {
    /// Moves `path` to quarantine, and leaves in its place what git needs there.
    pub(super) fn take(&mut self, path: &Path, why: &str) {
        let stand_in = self.stand_in(path);
        let bytes = stand_in.as_ref().map(|(bytes, _)| bytes.as_slice());
        let taken = self
            .quarantine
            .take(self.tree, path, why, &self.header.session, bytes);
        let placed = taken.and_then(|item| {
            self.done.items.push(item);
            self.put_back(path, stand_in).doing("put back", path)
        });
        self.done.failures.extend(placed.err());
    }

    /// The content and mode of a todo list less its exec lines, or else of the user's own file.
    fn stand_in(&mut self, path: &Path) -> Option<(Vec<u8>, u32)> {
        if path.ends_with("rebase-merge/git-rebase-todo") && !path.is_symlink() {
            let todo = read_limited(self.tree.open_file(path).ok()?, MAX_SIZE).ok()?;
            return Some((without_exec(&todo), 0o644));
        }
        let (old, _) = self
            .blame
            .original(path)
            .filter(|(old, _)| old.is_file() && old.size <= index::MAX_SIZE)?;
        let bytes = match fs::read(self.backups.join(old.inode.backup_name())) {
            Ok(bytes) => bytes,
            // A file that was only made executable has no other content.
            Err(_) if self.blame.is_unwritten(self.tree, path, &old) => {
                read_limited(self.tree.open_file(path).ok()?, MAX_SIZE).ok()?
            }
            Err(_) => return None,
        };
        Some((bytes, old.permissions()))
    }

    fn put_back(&mut self, path: &Path, stand_in: Option<(Vec<u8>, u32)>) -> io::Result<()> {
        let (dir, name) = self.tree.parent(path, CHANGE)?;
        let old = self.blame.original(path).map(|(old, _)| old);
        if let Some((bytes, mode)) = stand_in {
            let mut file = create_at(dir.as_fd(), name)?;
            file.write_all(&bytes)?;
            file.set_permissions(Permissions::from_mode(mode))?;
        } else if let Some(target) = old.and_then(|old| old.target) {
            rustix::fs::symlinkat(target, &dir, name)?;
        }
        self.blame.vouch_for(path);
        Ok(())
    }
}
