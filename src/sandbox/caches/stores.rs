//! The caches of all workspaces: whose each is, and removing them.
//!
//! A workspace's store also holds what cannot be fetched again, such as its history. Nothing here
//! touches a name that [`parts`] does not list.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;

use super::upkeep;
use crate::Role;

/// In a store: [`FORMAT`], the workspace's device number on a line, and its path. Sessions share a
/// lock on it, and its time is that of the last one's start.
const OWNER: &str = "cache-owner";
const FORMAT: &str = "cordon cache owner 1\n";

/// In the state folder: what waits to be removed, and a file with the time of the last sweep.
const DISCARDED: &str = "discarded";
const SWEPT: &str = "caches-swept";

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// How long an unused cache is kept if its workspace is unknown, or may be on an absent disk.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// How long the end of a session waits for the cleaner. A later one goes on with the work.
const PATIENCE: Duration = Duration::from_millis(100);

fn parts(store: &Path) -> impl Iterator<Item = PathBuf> {
    let roles = [Role::Run, Role::Agent].into_iter();
    roles.flat_map(|role| {
        [
            role.cache(store),
            role.layers(store),
            role.draft_layers(store),
        ]
    })
}

/// While it lives, the workspace's caches are not removed.
pub(super) struct Tenancy {
    pub is_first: bool,
    _owner: File,
}

impl Tenancy {
    pub fn begin(store: &Path, workspace: &Path) -> io::Result<Self> {
        let (owner, found) = loop {
            make_folder(store)?;
            // Whoever removes the caches removes this file, and the store if that is then empty.
            let owner = match open_or_create(&store.join(OWNER)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                owner => owner?,
            };
            owner.lock_shared()?;
            let found = owner.metadata()?;
            if found.nlink() > 0 {
                break (owner, found);
            }
        };
        let is_first = found.len() == 0;
        // Without the record the caches are only kept for longer, so a full disk stops no start.
        if !is_first {
            let _ = owner.set_modified(SystemTime::now());
        } else if let Ok(root) = workspace.metadata() {
            let head = format!("{FORMAT}{}\n", root.dev());
            let record = [head.as_bytes(), workspace.as_os_str().as_bytes()].concat();
            let _ = owner.write_all_at(&record, 0);
        }
        Ok(Self {
            is_first,
            _owner: owner,
        })
    }
}

/// One workspace's caches.
pub struct Stored {
    pub store: PathBuf,
    /// `None` if no release that records it has run there.
    pub workspace: Option<PathBuf>,
    device: Option<u64>,
    pub last_used: SystemTime,
}

/// In order of their stores' names.
pub fn list(state_dir: &Path) -> io::Result<Vec<Stored>> {
    let all = state_dir.join("workspaces");
    match fs::read_dir(&all) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok((upkeep::entries(&all).into_iter().filter_map(Stored::read)).collect()),
    }
}

impl Stored {
    /// `None` if the store holds no cache.
    fn read(store: PathBuf) -> Option<Self> {
        let time = |path: PathBuf| fs::symlink_metadata(path).ok()?.modified().ok();
        let last_change = parts(&store).filter_map(time).max()?;
        let record = fs::read(store.join(OWNER)).unwrap_or_default();
        let body = record.strip_prefix(FORMAT.as_bytes());
        let fields = body.and_then(|body| body.split_once_str("\n"));
        let last_start = time(store.join(OWNER)).filter(|_| !record.is_empty());
        Some(Self {
            workspace: fields.map(|(_, path)| OsStr::from_bytes(path).into()),
            device: fields.and_then(|(device, _)| device.to_str().ok()?.parse().ok()),
            last_used: last_start.unwrap_or(last_change),
            store,
        })
    }

    /// The disk space that they take.
    pub fn bytes(&self) -> u64 {
        let (mut waiting, mut seen) = (Vec::from_iter(parts(&self.store)), HashSet::new());
        let mut blocks = 0;
        while let Some(path) = waiting.pop() {
            if let Ok(found) = fs::symlink_metadata(&path)
                && seen.insert(found.ino())
            {
                blocks += found.blocks();
                if found.is_dir() {
                    waiting.extend(upkeep::entries(&path));
                }
            }
        }
        blocks * 512
    }

    pub fn is_in_use(&self) -> bool {
        let lock = File::open(self.store.join(OWNER)).and_then(try_lock);
        matches!(lock, Ok(None))
    }

    /// Whether the workspace is known, and is not there.
    pub fn is_orphaned(&self) -> bool {
        let is_missing = |root: &PathBuf| {
            let kind = fs::symlink_metadata(root).err().map(|error| error.kind());
            matches!(kind, Some(ErrorKind::NotFound | ErrorKind::NotADirectory))
        };
        self.workspace.as_ref().is_some_and(is_missing)
    }

    fn has_expired(&self) -> bool {
        let is_old = (self.last_used.elapsed()).is_ok_and(|age| age > BENEFIT_OF_DOUBT);
        let Some(root) = &self.workspace else {
            return is_old;
        };
        let nearest = || root.ancestors().find_map(|dir| dir.metadata().ok());
        self.is_orphaned() && (is_old || nearest().map(|dir| dir.dev()) == self.device)
    }

    /// Removes them, unless a session is using them. Says whether it did.
    pub fn remove(&self, state_dir: &Path) -> io::Result<bool> {
        let is_removed = self.discard(state_dir)?;
        empty_discarded(state_dir);
        Ok(is_removed)
    }

    /// A tool must never find half of a cache, so each part leaves its place at once.
    fn discard(&self, state_dir: &Path) -> io::Result<bool> {
        let owner = self.store.join(OWNER);
        let Some(lock) = try_lock(open_or_create(&owner)?)? else {
            return Ok(false);
        };
        // Otherwise somebody else has just done it.
        if lock.metadata()?.nlink() > 0 {
            let mut present = parts(&self.store).filter(|part| part.exists());
            present.try_for_each(|part| discard(&part, state_dir))?;
            fs::remove_file(owner)?;
            let _ = fs::remove_dir(&self.store);
        }
        Ok(true)
    }
}

/// A thread that removes what is no longer needed, while the session goes on.
pub(super) struct Cleaner(Mutex<mpsc::Receiver<()>>);

impl Cleaner {
    /// Each new workspace brings a sweep, so that the caches of vanished ones cannot pile up.
    pub fn start(state_dir: &Path, is_new_workspace: bool, has_discarded: bool) -> Option<Self> {
        let stamp = state_dir.join(SWEPT);
        if is_new_workspace {
            let _ = fs::remove_file(&stamp);
        }
        let last_sweep = stamp.metadata().and_then(|stamp| stamp.modified());
        let age = last_sweep.ok().and_then(|time| time.elapsed().ok());
        let is_due = age.is_none_or(|age| age > SWEEP_INTERVAL);
        if !is_due && !has_discarded {
            return None;
        }
        let (state_dir, (working, done)) = (state_dir.to_owned(), mpsc::channel());
        let clean = move || {
            let all = is_due.then(|| list(&state_dir).ok()).flatten();
            for expired in all.into_iter().flatten().filter(Stored::has_expired) {
                let _ = expired.discard(&state_dir);
            }
            empty_discarded(&state_dir);
            if is_due {
                let _ = open_or_create(&stamp).and_then(|it| it.set_modified(SystemTime::now()));
            }
            drop(working);
        };
        let thread = std::thread::Builder::new().spawn(clean);
        thread.ok().map(|_| Self(Mutex::new(done)))
    }
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        let _ = self.0.get_mut().map(|done| done.recv_timeout(PATIENCE));
    }
}

/// Moves `folder` out of the way, for a cleaner to remove.
pub(super) fn discard(folder: &Path, state_dir: &Path) -> io::Result<()> {
    let all = state_dir.join(DISCARDED);
    make_folder(&all)?;
    let name = format!("{:016x}", RandomState::new().hash_one(()));
    // A command may have made its cache folder read-only, and then it could not be moved.
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    fs::rename(folder, all.join(name))
}

fn empty_discarded(state_dir: &Path) {
    for folder in upkeep::entries(&state_dir.join(DISCARDED)) {
        upkeep::remove(&folder);
    }
}

pub(super) fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(super) fn open_or_create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    options.mode(0o600).open(path)
}

/// Gives the file back locked, or nothing if another has the lock.
pub(super) fn try_lock(file: File) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
