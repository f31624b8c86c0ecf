//! One walk for all globs, which finds each path whose verdict differs from its parent's.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use cordon_broker::is_only_locked;
use cordon_policy::{Access, Effect, FileRules, View};
use cordon_protocol::broker::Failure;
use cordon_text::printable;
use rustix::fs::{FileType, Mode, OFlags, RawDir};
use rustix::io::{Errno, Result};

use super::listings::{self, Listings, Shelf, Stamp};
use super::locate;
use super::watches::Watches;
use crate::failure::Step;

const MOST_THREADS: usize = 8;
/// A walk of fewer directories is over before a thread has started.
const WORTH_THREADS: usize = 64;
/// Listing fewer entries again is quicker than storing them.
const WORTH_STORING: usize = 2000;

/// A directory's notes are names, each after a mark and before a NUL. The mark is one of these
/// two, or else the type of an edge as `st_mode` has it.
const DEEPER: u8 = b'/';
const LINK: u8 = b'@';
const TYPE_SHIFT: u32 = 12;

pub struct Walk<'a> {
    view: &'a View,
    access: Access,
    /// With this, a directory that has not changed since the last walk is not listed.
    pub shelf: Option<&'a Shelf>,
    pub watches: Option<&'a Watches>,
    read_denies: OnceLock<(FileRules, Vec<&'a Path>)>,
}

#[derive(Default)]
pub struct Found {
    pub edges: Vec<(PathBuf, FileType)>,
    /// Symlinks through which a read deny may name a file that it does not name by its real path.
    pub links: Vec<PathBuf>,
}

/// What one thread has found.
#[derive(Default)]
struct Share<'a> {
    found: Found,
    waiting: Vec<PathBuf>,
    listings: Vec<(PathBuf, Stamp, Cow<'a, [u8]>)>,
    /// How many entries the stored listings lack.
    unstored: usize,
    failure: Option<Failure>,
    buffer: Vec<u8>,
}

/// What holds for one run of a walk.
struct Round<'a> {
    tops: HashSet<&'a OsStr>,
    stored: HashMap<&'a [u8], (Stamp, &'a [u8])>,
    begun: SystemTime,
}

/// Looks at `path` itself, and fails with `ELOOP` if a symlink leads to it.
pub fn kind_at(path: &Path) -> Result<FileType> {
    Ok(FileType::from_raw_mode(
        rustix::fs::fstat(locate(path)?)?.st_mode,
    ))
}

impl<'a> Walk<'a> {
    pub fn new(view: &'a View, access: Access) -> Self {
        Self {
            view,
            access,
            shelf: None,
            watches: None,
            read_denies: OnceLock::new(),
        }
    }

    pub fn beneath(&self, tops: &[&Path]) -> std::result::Result<Found, Failure> {
        let varies = |top: &&&Path| self.view.files.varies_beneath(self.access, top);
        let waiting: Vec<PathBuf> = tops.iter().filter(varies).map(PathBuf::from).collect();
        let shelf = self.shelf.filter(|_| !waiting.is_empty());
        let listings = shelf.and_then(|shelf| Listings::load(shelf, self.view));
        let round = Round {
            tops: tops.iter().map(|top| top.as_os_str()).collect(),
            stored: listings.as_ref().map(Listings::by_path).unwrap_or_default(),
            begun: SystemTime::now(),
        };
        let mut shares = self.share_out(&round, waiting)?;
        if let Some(failure) = shares.iter_mut().find_map(|share| share.failure.take()) {
            return Err(failure);
        }
        let unstored: usize = shares.iter().map(|share| share.unstored).sum();
        if let Some(listings) = listings.as_ref().filter(|_| unstored >= WORTH_STORING) {
            let all = shares.iter().flat_map(|share| &share.listings);
            let all = all.map(|(dir, stamp, notes)| (dir.as_os_str().as_bytes(), *stamp, &**notes));
            listings.replace(&Vec::from_iter(all));
        }
        let mut found = Found::default();
        for share in shares {
            found.edges.extend(share.found.edges);
            found.links.extend(share.found.links);
        }
        Ok(found)
    }

    fn share_out<'r>(
        &self,
        round: &Round<'r>,
        waiting: Vec<PathBuf>,
    ) -> std::result::Result<Vec<Share<'r>>, Failure> {
        let mut first = Share {
            waiting,
            ..Share::default()
        };
        for _ in 0..WORTH_THREADS {
            match first.waiting.pop() {
                Some(dir) => self.visit(round, dir, &mut first),
                None => return Ok(vec![first]),
            }
        }
        let queue = Queue::with_one_busy();
        let work = |mut share: Share<'r>| {
            while let Some(dir) = share.waiting.pop().or_else(|| queue.take()) {
                self.visit(round, dir, &mut share);
                queue.offer(&mut share.waiting);
            }
            share
        };
        let help = || {
            queue.join();
            work(Share::default())
        };
        let threads = rustix::thread::sched_getaffinity(None)
            .map_or(1, |set| set.count() as usize)
            .min(MOST_THREADS);
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads)
                .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, help).ok())
                .collect();
            let own = work(first);
            let others = helpers.into_iter().map(|helper| helper.join());
            let shares: std::result::Result<_, _> = others.chain([Ok(own)]).collect();
            let shares = shares.map_err(|_| "a thread failed");
            shares.step("looking for hidden files")
        })
    }

    fn visit<'r>(&self, round: &Round<'r>, dir: PathBuf, share: &mut Share<'r>) {
        self.watches.inspect(|watches| watches.add(&dir));
        let stored = round.stored.get(dir.as_os_str().as_bytes());
        let holds = |stamp| rustix::fs::lstat(&dir).is_ok_and(|now| Stamp::of(&now) == stamp);
        let listed = match stored {
            Some(&(stamp, notes)) if holds(stamp) => Ok((Some(stamp), Cow::Borrowed(notes))),
            _ => self.list(round, &dir, share),
        };
        let (stamp, notes) = match listed {
            Ok(listed) => listed,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return,
            // What the survey cannot list the command cannot, unless it may change the mode.
            Err(Errno::ACCESS) if !(self.view.write(&dir).allowed && is_only_locked(&dir)) => {
                return self.give_up_on(&dir);
            }
            Err(errno) => {
                let doing = format!("looking for hidden files in {}", printable(&dir));
                share.failure = Err::<(), _>(errno).step(doing).err();
                return;
            }
        };
        for (&mark, name) in notes.split(|&byte| byte == 0).flat_map(<[u8]>::split_first) {
            let path = dir.join(OsStr::from_bytes(name));
            match mark {
                DEEPER if round.tops.contains(path.as_os_str()) => {}
                DEEPER => share.waiting.push(path),
                LINK => share.found.links.push(path),
                _ => {
                    let kind = FileType::from_raw_mode(u32::from(mark) << TYPE_SHIFT);
                    share.found.edges.push((path, kind));
                }
            }
        }
        share.listings.extend(stamp.map(|at| (dir, at, notes)));
    }

    /// Gives the notes on `dir`, with a stamp if they may be stored.
    fn list<'r>(
        &self,
        round: &Round<'r>,
        dir: &Path,
        share: &mut Share<'r>,
    ) -> Result<(Option<Stamp>, Cow<'r, [u8]>)> {
        let (view, access, fd) = (self.view, self.access, open_directory(dir)?);
        let is_local = listings::is_local(&fd);
        self.watches.inspect(|it| it.require_local(dir, is_local));
        let stamp = Some(Stamp::of(&rustix::fs::fstat(&fd)?));
        let may_be_stored = self.shelf.is_some() && is_local && !listings::is_in_an_image(&fd);
        let stamp = stamp.filter(|it| may_be_stored && it.is_settled(round.begun));

        let is_allowed = view.decide(access, dir).allowed;
        share.buffer.reserve(32 << 10);
        let mut entries = RawDir::new(&fd, share.buffer.spare_capacity_mut());
        let (mut path, mut notes) = (dir.to_owned(), Vec::new());
        while let Some(entry) = entries.next().transpose()? {
            share.unstored += usize::from(stamp.is_some());
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let mut note = |mark| {
                notes.push(mark);
                notes.extend(entry.file_name().to_bytes_with_nul());
            };
            path.push(name);
            let kind = match entry.file_type() {
                FileType::Unknown => kind_at(&path).unwrap_or(FileType::Unknown),
                kind => kind,
            };
            if view.decide(access, &path).allowed != is_allowed {
                note((kind.as_raw_mode() >> TYPE_SHIFT) as u8);
            }
            match kind {
                FileType::Directory if self.enters(&path) => note(DEEPER),
                FileType::Symlink if access == Access::Read && self.leads_astray(&path) => {
                    note(LINK)
                }
                _ => {}
            }
            path.pop();
        }
        Ok((stamp, notes.into()))
    }

    /// For a `path` beneath a closed folder. If the command can open that again, then whatever
    /// came meanwhile would have no mask.
    pub fn give_up_on(&self, path: &Path) {
        if let Some(watches) = self.watches
            && let Some(closed) = path.ancestors().find(|dir| kind_at(dir).is_ok())
            && self.view.write(closed).allowed
            && is_only_locked(closed)
        {
            watches.note_gap(closed, "is closed, and a command could open it");
        }
    }

    /// Whether a directory at `path` would have to be walked.
    pub fn enters(&self, path: &Path) -> bool {
        self.view.place_of(path).is_none() && self.view.files.varies_beneath(self.access, path)
    }

    /// Whether a read deny names `path` as a folder on the way, other than by a `**`.
    pub fn is_on_a_way(&self, path: &Path) -> bool {
        self.read_denies().0.guards_beneath(path).is_some()
    }

    fn leads_astray(&self, link: &Path) -> bool {
        let leaves_a_glob = || {
            let mut bases = self.read_denies().1.iter();
            bases.any(|base| link.starts_with(base) && !points_into(link, base))
        };
        self.enters(link) && (self.is_on_a_way(link) || leaves_a_glob())
    }

    /// The read denies alone, and the bases of those that are globs.
    fn read_denies(&self) -> &(FileRules, Vec<&'a Path>) {
        self.read_denies.get_or_init(|| {
            let (mut rules, mut bases) = (FileRules::default(), Vec::new());
            let all = self.view.files.as_added();
            for rule in all.filter(|rule| rule.effect == Effect::DenyRead) {
                let base = rule.pattern.base();
                if rule.pattern.is_glob() && base.parent().is_some() && !bases.contains(&base) {
                    bases.push(base);
                }
                rules.add(rule.clone());
            }
            (rules, bases)
        })
    }
}

fn open_directory(dir: &Path) -> Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match rustix::fs::open(dir, flags, Mode::empty()) {
        Err(Errno::NAMETOOLONG) => rustix::fs::openat(locate(dir)?, c".", flags, Mode::empty()),
        fd => fd,
    }
}

/// By the letter: a further symlink on the way lies in `base`, and is looked at in its turn.
fn points_into(link: &Path, base: &Path) -> bool {
    let Ok(text) = link.read_link() else {
        return false;
    };
    let mut target = link.parent().unwrap_or(link).to_owned();
    for component in text.components() {
        match component {
            Component::ParentDir => drop(target.pop()),
            _ => target.push(component),
        }
    }
    target.starts_with(base)
}

/// Directories that one thread has left for the others.
struct Queue {
    /// With the number of threads that have work.
    state: Mutex<(Vec<PathBuf>, usize)>,
    changed: Condvar,
    idle: AtomicUsize,
}

impl Queue {
    fn with_one_busy() -> Self {
        Self {
            state: Mutex::new((Vec::new(), 1)),
            changed: Condvar::new(),
            idle: AtomicUsize::new(0),
        }
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, (Vec<PathBuf>, usize)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(&self) {
        self.lock().1 += 1;
    }

    /// For a thread that has run out of work. `None` once all have.
    fn take(&self) -> Option<PathBuf> {
        let mut state = self.lock();
        state.1 -= 1;
        if state.1 == 0 {
            self.changed.notify_all();
        }
        self.idle.fetch_add(1, Relaxed);
        let waited = (self.changed).wait_while(state, |(left, busy)| left.is_empty() && *busy > 0);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        self.idle.fetch_sub(1, Relaxed);
        state.0.pop().inspect(|_| state.1 += 1)
    }

    /// Takes the older half of `waiting`, whose trees are the larger, if a thread is idle.
    fn offer(&self, waiting: &mut Vec<PathBuf>) {
        if waiting.len() > 1 && self.idle.load(Relaxed) > 0 {
            self.lock().0.extend(waiting.drain(..waiting.len() / 2));
            self.changed.notify_all();
        }
    }
}
