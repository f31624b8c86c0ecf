//! Keeps a name from changing its meaning between a decision and the act.
//!
//! Only a rename or a link can give an existing file or tree a new path, so those exclude every
//! other brokered call in the same tree. Workspaces nest and may have writable folders in common, so
//! all of a user's brokers lock ranges of one file. Each directory has a range. A tree is locked by
//! the whole of its own, and by one byte, chosen by the tree, in that of each directory above it. Two
//! locks therefore meet only if one tree holds the other.
//!
//! Most calls move nothing, and those take their workspace's own range alone. A rename further out
//! would not meet that, so each broker also keeps its bytes locked in a second file for as long as it
//! lives. There a rename finds the workspaces within its tree, and locks their ranges too. A broker
//! that has only just entered itself may have been missed, and so takes every lock the first time.
//!
//! A call locks its workspace. If it turns out to change something elsewhere, it starts again with
//! that folder locked too.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_sys::fs::{Lock, find_lock, lock_range};
use cordon_sys::signal::Ticker;
use cordon_text::printable;
use cordon_workspace::Header;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};

/// A longer wait is explained.
const PATIENCE: Duration = Duration::from_secs(1);
/// The length of a directory's range, and the number of ranges.
const SPAN: i64 = 1 << 31;

/// A start and a length, and the directory that they belong to.
type Range = ((i64, i64), PathBuf);

/// One thread's hold on the lock file. The kernel tells holders apart by open file.
pub struct NamesLock {
    file: OwnedFd,
    /// The second file, which tells where brokers are at work.
    register: OwnedFd,
    /// Whether every rename from now on finds this workspace there.
    is_registered: Cell<bool>,
    root: PathBuf,
    grants: Vec<PathBuf>,
    workspace: Vec<Range>,
    elsewhere: RefCell<Elsewhere>,
}

/// Folders outside the workspace.
#[derive(Default)]
struct Elsewhere {
    /// Those that are locked along with it: at first, what the last call needed.
    locked: Vec<PathBuf>,
    /// Those that this call has needed.
    needed: Vec<PathBuf>,
    was_missed: bool,
    is_repeat: bool,
}

/// Nothing that may wait for a confined process happens while this is held.
pub struct Held<'a>(&'a OwnedFd);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let _ = lock_range(self.0, Lock::None, (0, 0), false);
    }
}

/// In the one order in which every broker takes them, so that none waits for another in a circle.
fn ranges<'a>(trees: impl IntoIterator<Item = &'a PathBuf>) -> Vec<Range> {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let number = |path: &Path| (hasher.hash_one(path) % SPAN as u64) as i64;
    let mut all = Vec::new();
    for tree in trees {
        all.push(((number(tree) * SPAN, SPAN), tree.clone()));
        let above = tree.ancestors().skip(1);
        all.extend(above.map(|dir| ((number(dir) * SPAN + number(tree), 1), dir.to_owned())));
    }
    all.sort();
    all
}

/// Whether it is a tree's own range, and not its byte in that of a directory above.
fn is_whole(((_, length), _): &Range) -> bool {
    *length == SPAN
}

impl NamesLock {
    pub fn open(dir: &OwnedFd, header: &Header) -> Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC;
        let open = |name| rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR);
        Ok(Self {
            file: open(c"names")?,
            register: open(c"workspaces")?,
            is_registered: Cell::new(false),
            root: header.root.clone(),
            grants: header.grants.clone(),
            workspace: ranges([&header.root]),
            elsewhere: RefCell::default(),
        })
    }

    /// `explain` is told what a long wait is for.
    pub fn hold(&self, lock: Lock, explain: impl FnOnce(&Path)) -> Result<Held<'_>> {
        if self.is_registered.get() {
            return self.acquire(lock, explain);
        }
        for (byte, _) in self.workspace.iter().filter(|range| !is_whole(range)) {
            lock_range(&self.register, Lock::Shared, *byte, false)?;
        }
        self.acquire(lock, explain)
            .inspect(|_| self.is_registered.set(true))
    }

    fn acquire(&self, lock: Lock, explain: impl FnOnce(&Path)) -> Result<Held<'_>> {
        let mut elsewhere = self.elsewhere.borrow_mut();
        let mut wider = None;
        if !elsewhere.locked.is_empty() {
            let all = ranges(elsewhere.locked.iter().chain([&self.root]));
            match self.take(lock, &all, false) {
                Ok(held) => return Ok(held),
                Err(_) if elsewhere.is_repeat => wider = Some(all),
                // A guess is not worth waiting for.
                Err(_) => elsewhere.locked.clear(),
            }
        }
        let own = self.workspace.iter().find(|range| is_whole(range));
        let all = match (&wider, own) {
            (Some(wider), _) => wider,
            (None, Some(own)) if lock == Lock::Shared && self.is_registered.get() => {
                std::slice::from_ref(own)
            }
            (None, _) => &self.workspace[..],
        };
        if let Ok(held) = self.take(lock, all, false) {
            return Ok(held);
        }
        let ticker = Ticker::start(PATIENCE);
        let dir = match self.take(lock, all, true) {
            Err((Errno::INTR, dir)) => dir,
            taken => return taken.map_err(|(errno, _)| errno),
        };
        drop(ticker);
        let line = format!(
            "cordon: waiting for another command that is changing files in {}; \
             if it is stopped, continue or end it\n",
            printable(&dir)
        );
        // A broker is a process of its own, whose standard error is its command's.
        #[allow(clippy::disallowed_methods)]
        let _ = std::io::stderr().write_all(line.as_bytes());
        explain(&dir);
        retry_on_intr(|| self.take(lock, all, true).map_err(|(errno, _)| errno))
    }

    /// Takes all of `ranges` or none.
    fn take(
        &self,
        lock: Lock,
        ranges: &[Range],
        waits: bool,
    ) -> std::result::Result<Held<'_>, (Errno, PathBuf)> {
        let mut all = Cow::Borrowed(ranges);
        loop {
            let held = Held(&self.file);
            for (range, dir) in all.iter() {
                lock_range(&self.file, lock, *range, waits)
                    .map_err(|errno| (errno, dir.clone()))?;
            }
            if lock == Lock::Shared {
                return Ok(held);
            }
            let inner = self.workspaces_within(ranges);
            let mut missed = inner.map_err(|errno| (errno, self.root.clone()))?;
            missed.retain(|(range, _)| all.iter().all(|(taken, _)| taken != range));
            if missed.is_empty() {
                return Ok(held);
            }
            all.to_mut().append(&mut missed);
            all.to_mut().sort();
        }
    }

    /// The ranges of the workspaces that brokers have within these trees.
    fn workspaces_within(&self, ranges: &[Range]) -> Result<Vec<Range>> {
        let mut found = Vec::new();
        for ((first, _), tree) in ranges.iter().filter(|range| is_whole(range)) {
            let mut unsearched = vec![(*first, first + SPAN)];
            while let Some((start, end)) = unsearched.pop() {
                if start < end
                    && let Some(byte) = find_lock(&self.register, (start, end - start))?
                {
                    let byte = byte.max(start);
                    found.push((((byte - first) * SPAN, SPAN), tree.clone()));
                    unsearched.extend([(start, byte), (byte + 1, end)]);
                }
            }
        }
        Ok(found)
    }

    /// Fails unless the lock covers these paths of the host's. The call then has to be repeated.
    pub fn check<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
        let mut elsewhere = self.elsewhere.borrow_mut();
        for path in paths.filter(|path| !path.starts_with(&self.root)) {
            let grant = self.grants.iter().find(|grant| path.starts_with(grant));
            let tree = grant.map_or(path, PathBuf::as_path).to_owned();
            elsewhere.was_missed |= !elsewhere.locked.contains(&tree);
            if !elsewhere.needed.contains(&tree) {
                elsewhere.needed.push(tree);
            }
        }
        if elsewhere.was_missed {
            Err(Errno::AGAIN)
        } else {
            Ok(())
        }
    }

    /// Ends an attempt at a call, and says whether there has to be another.
    pub fn must_repeat(&self) -> bool {
        let elsewhere = &mut *self.elsewhere.borrow_mut();
        elsewhere.is_repeat = std::mem::take(&mut elsewhere.was_missed);
        elsewhere.locked.clone_from(&elsewhere.needed);
        if !elsewhere.is_repeat {
            elsewhere.needed.clear();
        }
        elsewhere.is_repeat
    }
}
