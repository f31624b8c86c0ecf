//! Tells the files whose names all lie in the writable trees from those with a name outside.
//!
//! The kernel says how many names a file has, and not where. The broker knows those that it has
//! made. For any other file it counts the names inside, in one walk that waits until it is needed.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use cordon_policy::{Access, View};
use rustix::fs::{AtFlags, CWD, FileType, Stat};

use super::object::{Inode, Object, Tie, kind_of};
use super::walk::{self, Unlistable};

pub struct LinkCounts {
    pub writable_roots: Vec<PathBuf>,
    walked: Once,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// Each file that had no name outside, with how many it had then.
    inside: HashMap<Inode, usize>,
    /// Each file that has lost a name to its copy.
    copied: HashSet<(Inode, PathBuf)>,
}

impl LinkCounts {
    pub fn new(writable_roots: Vec<PathBuf>) -> Self {
        Self {
            writable_roots,
            walked: Once::new(),
            known: Mutex::default(),
        }
    }

    /// Whether all of the file's names are inside. What a failed walk has missed counts as outside.
    pub fn is_inside(&self, stat: &Stat, view: &View) -> bool {
        self.is_known(stat) || {
            self.walked.call_once(|| self.count(view));
            self.is_known(stat)
        }
    }

    /// Notes that `object`, as it was before, has got one more name inside.
    pub fn note_link(&self, object: &Object) {
        let names = object.stat.st_nlink as usize;
        if names == usize::from(object.tie == Tie::Named) || self.is_known(&object.stat) {
            self.known()
                .inside
                .insert(Inode::of(&object.stat), names + 1);
        }
    }

    /// Notes that the file is about to have names both inside and outside.
    pub fn forget(&self, stat: &Stat) {
        self.known().inside.remove(&Inode::of(stat));
    }

    pub fn note_copy(&self, original: &Object) {
        let name = (Inode::of(&original.stat), original.path.clone());
        self.known().copied.insert(name);
    }

    pub fn has_copy(&self, original: &Object) -> bool {
        let name = (Inode::of(&original.stat), original.path.clone());
        self.known().copied.contains(&name)
    }

    fn is_known(&self, stat: &Stat) -> bool {
        let names = self.known().inside.get(&Inode::of(stat)).copied();
        names.is_some_and(|names| stat.st_nlink as usize <= names)
    }

    fn count(&self, view: &View) {
        let mut found_names = HashMap::new();
        // A directory that is mounted twice must not count twice.
        let mut entered = HashSet::new();
        let mut visit = |path: &Path, stat: Stat| {
            let inode = Inode::of(&stat);
            if kind_of(&stat) == FileType::Directory {
                let may_hold_any =
                    view.write(path).allowed || view.files.varies_beneath(Access::Write, path);
                return may_hold_any && view.place_of(path).is_none() && entered.insert(inode);
            }
            let count = match stat.st_nlink {
                _ if !view.write(path).allowed => return false,
                1 => 1,
                _ => *found_names
                    .entry(inode)
                    .and_modify(|count| *count += 1)
                    .or_insert(1),
            };
            if count == stat.st_nlink as usize {
                self.known().inside.insert(inode, count);
            }
            false
        };
        for root in &self.writable_roots {
            if rustix::fs::lstat(root).is_ok_and(|stat| visit(root, stat)) {
                let _ = walk::beneath(CWD.as_fd(), root.as_os_str(), Unlistable::Skip, |found| {
                    let stat = rustix::fs::statat(found.dir, found.name, AtFlags::SYMLINK_NOFOLLOW);
                    Ok(stat.is_ok_and(|stat| visit(&root.join(found.relative), stat)))
                });
            }
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
