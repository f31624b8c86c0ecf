//! The inotify watches on each directory in which something hidden could appear.
//!
//! A directory is watched before it is looked at, so a file is either found or announced.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cordon_policy::{Effect, View};
use cordon_text::printable;
use rustix::fs::FileType;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use super::{listings, locate};

const ARRIVALS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MOVED_TO)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::MASK_ADD);

/// No kernel allows so few that this many would be a large share.
const FEW: usize = 1024;
/// The user's editors need watches too, and the tree may grow.
static FAIR_SHARE: LazyLock<usize> = LazyLock::new(|| {
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
    let limit = limit.ok().and_then(|text| text.trim().parse().ok());
    limit.unwrap_or(0_usize) / 4
});

pub struct Watches {
    pub inotify: OwnedFd,
    /// Only so long as the broker could still take over.
    is_sparing: bool,
    table: Mutex<Table>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    /// By watch. A directory that is mounted twice has two paths.
    pub folders: HashMap<i32, Vec<OsString>>,
    /// The symlinks that a rule is spelt through, and whose targets it therefore covers too.
    pub links: HashMap<OsString, OsString>,
    /// Why a file could appear unannounced.
    pub gap: Option<String>,
    /// The ancestors of the rules' paths, and whether each is a directory.
    #[serde(skip)]
    ways: HashMap<OsString, bool>,
}

impl Watches {
    pub fn new() -> Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            is_sparing: true,
            table: Mutex::default(),
        })
    }

    /// Goes on with watches that another process began.
    pub fn resume(inotify: OwnedFd, table: Table) -> Self {
        Self {
            inotify,
            is_sparing: false,
            table: Mutex::new(table),
        }
    }

    pub fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_gap(&self, path: &Path, what: &str) {
        let why = || format!("{} {what}", printable(path));
        self.table().gap.get_or_insert_with(why);
    }

    /// Watches each directory on the way to what a rule hides.
    pub fn add_ways(&self, view: &View) {
        let denies = view
            .files
            .rules()
            .filter(|it| it.effect == Effect::DenyRead);
        for deny in denies {
            let last = deny.base.parent().filter(|_| !deny.is_glob);
            self.add_way(last.unwrap_or(deny.base));
        }
    }

    fn add_way(&self, dir: &Path) -> bool {
        if let Some(&is_directory) = self.table().ways.get(dir.as_os_str()) {
            return is_directory;
        }
        let is_reached = dir.parent().is_none_or(|parent| self.add_way(parent));
        let found = is_reached.then(|| locate(dir).ok()).flatten();
        let is_directory = found.is_some_and(|found| {
            let kind = rustix::fs::fstat(&found).map(|it| FileType::from_raw_mode(it.st_mode));
            if kind == Ok(FileType::Directory) {
                self.require_local(dir, listings::is_local(&found));
                self.add(dir);
            } else if let Ok(target) = dir.read_link() {
                self.table().links.insert(dir.into(), target.into());
            }
            kind == Ok(FileType::Directory)
        });
        self.table().ways.insert(dir.into(), is_directory);
        is_directory
    }

    /// Whether the symlink `link` leads through another, which could be changed unannounced.
    pub fn loses_track_of(&self, link: &Path) -> bool {
        let is_unwatched =
            |step: &Path| step.is_symlink() && !self.table().links.contains_key(step.as_os_str());
        link.read_link().is_ok_and(|text| {
            let target: PathBuf = link.with_file_name(text).components().collect();
            target.ancestors().any(is_unwatched)
        })
    }

    /// A symlink that is `hidden`, or on the way to what is, has no mask but that of its target.
    pub fn require_direct_links<'a>(&self, hidden: impl Iterator<Item = &'a PathBuf>) {
        let mut links: Vec<PathBuf> = self.table().links.keys().map(PathBuf::from).collect();
        links.extend(hidden.cloned());
        if let Some(link) = links.iter().find(|link| self.loses_track_of(link)) {
            self.note_gap(link, "is a symlink that leads through a second one");
        }
    }

    /// No mask can refuse a name that leads through one of `links` to a folder which is readable.
    pub fn add_links(&self, view: &View, links: Vec<PathBuf>) {
        for link in links.iter().filter(|link| view.read(link).allowed) {
            if link.is_dir() && !self.table().links.contains_key(link.as_os_str()) {
                self.note_gap(
                    link,
                    "is a symlink to a folder that a deny reaches only through it",
                );
            } else if let Ok(target) = link.read_link() {
                self.table().links.insert(link.into(), target.into());
            }
        }
    }

    pub fn require_local(&self, dir: &Path, is_local: bool) {
        if !is_local {
            self.note_gap(dir, "is on a file system that inotify cannot follow");
        }
    }

    pub fn add(&self, dir: &Path) {
        if self.table().gap.is_some() {
            return;
        }
        match self.watch(dir, ARRIVALS) {
            Ok(watch) => self.record(watch, dir),
            // Its parent's watch tells of whatever comes in its place.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
            // Nor can a command enter it, until its owner changes its mode.
            Err(Errno::ACCESS) if locate(&dir.join(".")).is_err() => {
                let parent = dir.parent().unwrap_or(dir);
                if let Ok(watch) = self.watch(parent, ARRIVALS | WatchFlags::ATTRIB) {
                    self.record(watch, parent);
                }
            }
            Err(Errno::NOSPC) => self.note_gap(dir, "is past fs.inotify.max_user_watches"),
            Err(errno) => self.note_gap(dir, &format!("cannot be watched: {errno}")),
        }
    }

    fn watch(&self, dir: &Path, flags: WatchFlags) -> Result<i32> {
        match inotify::add_watch(&self.inotify, dir, flags | WatchFlags::DONT_FOLLOW) {
            Err(Errno::NAMETOOLONG) => {
                let found = locate(dir)?;
                let name = format!("/proc/self/fd/{}", found.as_raw_fd());
                inotify::add_watch(&self.inotify, name, flags)
            }
            watch => watch,
        }
    }

    fn record(&self, watch: i32, dir: &Path) {
        let mut table = self.table();
        let paths = table.folders.entry(watch).or_default();
        // A directory keeps its watch when it is renamed.
        paths.retain(|known| known != dir && locate(known.as_ref()).is_ok());
        paths.push(dir.into());
        let count = table.folders.len();
        if self.is_sparing && count > FEW && count > *FAIR_SHARE {
            let why = "the rules reach more folders than a quarter of fs.inotify.max_user_watches";
            table.gap.get_or_insert(why.into());
        }
    }
}
