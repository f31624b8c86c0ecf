//! Finds what exists of the things that the rules name, so that mounts can be put on them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

use cordon_broker::{Inode, is_only_locked};
use cordon_policy::{Access, Backing, Effect, Layer, Rule, View};
use cordon_protocol::broker::Failure;
use cordon_text::printable;
use rustix::fs::{FileType, Mode, OFlags, RawDir};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use super::locate;
use super::mirrors;
use crate::failure::Step;

const MOST_THREADS: usize = 8;

/// The state of the host's tree at the start.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Sent", from = "Sent")]
pub struct Survey {
    /// Every existing path at which the read verdict may change.
    pub edges: BTreeMap<PathBuf, FileType>,
    /// The outermost directories beneath which something may be written.
    pub writable: Vec<PathBuf>,
    /// Hidden files that have a second name.
    pub hidden_inodes: HashMap<Inode, Rule>,
}

/// A survey on its way to another process. Serde refuses a `PathBuf` that is not UTF-8.
#[derive(Serialize, Deserialize)]
struct Sent(Vec<(OsString, u32)>, Vec<OsString>, HashMap<Inode, Rule>);

impl From<Survey> for Sent {
    fn from(survey: Survey) -> Self {
        let edges = survey.edges.into_iter();
        let edges = edges.map(|(path, kind)| (path.into(), kind.as_raw_mode()));
        let writable = survey.writable.into_iter().map(OsString::from);
        Self(edges.collect(), writable.collect(), survey.hidden_inodes)
    }
}

impl From<Sent> for Survey {
    fn from(Sent(edges, writable, hidden_inodes): Sent) -> Self {
        let edge = |(path, mode): (OsString, _)| (path.into(), FileType::from_raw_mode(mode));
        Self {
            edges: edges.into_iter().map(edge).collect(),
            writable: writable.into_iter().map(PathBuf::from).collect(),
            hidden_inodes,
        }
    }
}

/// Looks at `path` itself, and fails with `ELOOP` if a symlink leads to it.
fn kind_at(path: &Path) -> Result<FileType> {
    Ok(FileType::from_raw_mode(
        rustix::fs::fstat(locate(path)?)?.st_mode,
    ))
}

/// `path` if it is a directory, or else the nearest one above it. A rule that is spelt through a
/// symlink has a twin with the real path, and gets `None`.
fn nearest_directory(path: &Path) -> Option<&Path> {
    for ancestor in path.ancestors() {
        match kind_at(ancestor) {
            Ok(FileType::Directory) => return Some(ancestor),
            Ok(FileType::Symlink) | Err(Errno::LOOP) => return None,
            _ => {}
        }
    }
    None
}

fn outermost(mut paths: Vec<&Path>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths.into_iter().map(PathBuf::from).collect()
}

/// Surveys the tree. `view` comes to hide the target of a hidden symlink too, and to keep its denies
/// on the other mounts of each file system.
pub fn take(view: &mut View) -> std::result::Result<Survey, Failure> {
    let mut edges = BTreeMap::new();
    let mut to_walk = Vec::new();
    for rule in view
        .files
        .rules()
        .filter(|rule| matches!(rule.effect, Effect::DenyRead | Effect::AllowRead))
    {
        let found = kind_at(rule.base).map(|kind| edges.insert(rule.base.to_owned(), kind));
        // What a person wrote may exist in another letter case.
        let may_be_respelt = found == Err(Errno::NOENT) && rule.rule.origin.layer != Layer::Default;
        if rule.is_glob || may_be_respelt {
            to_walk.extend(nearest_directory(rule.base));
        }
    }
    to_walk.sort();
    to_walk.dedup();
    edges.extend(walk(view, Access::Read, &to_walk)?);
    hide_targets(view, &mut edges);
    let mirrors = mirrors::find(&view.files).step("reading the mount table")?;
    view.files.set_mirrors(mirrors);
    edges.extend(mirrored_edges(view, &edges));

    let cache = view
        .places()
        .iter()
        .filter(|place| place.backing == Backing::Cache)
        .map(|place| place.path());
    let shared = view.places().iter().flat_map(|place| place.shared());
    let mut others: Vec<PathBuf> = shared.chain(cache.clone()).map(PathBuf::from).collect();
    // Nothing can be mounted over the root itself.
    if edges.remove(Path::new("/")).is_some() {
        let entries = std::fs::read_dir("/").step("listing /")?;
        others.extend(entries.flatten().map(|entry| entry.path()));
    }
    edges.extend(
        others
            .into_iter()
            .filter_map(|path| kind_at(&path).ok().map(|kind| (path, kind))),
    );

    let allowed = view
        .files
        .rules()
        .filter(|rule| rule.effect == Effect::AllowWrite)
        .map(|rule| rule.base);
    let is_kernels = |path: &Path| {
        path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm")
    };
    let writable = outermost(
        allowed
            .chain(cache)
            .filter(|path| !is_kernels(path))
            .filter_map(nearest_directory)
            .collect(),
    );
    Ok(Survey {
        hidden_inodes: hidden_inodes(view, &edges),
        edges,
        writable,
    })
}

fn hide_targets(view: &mut View, edges: &mut BTreeMap<PathBuf, FileType>) {
    let links: Vec<PathBuf> = edges
        .iter()
        .filter(|&(_, &kind)| kind == FileType::Symlink)
        .map(|(path, _)| path.clone())
        .collect();
    for link in links {
        let verdict = view.read(&link);
        if !verdict.allowed
            && let Ok(target) = link.canonicalize()
            && view
                .place_of(&target)
                .is_none_or(|place| place.backing == Backing::Temporary)
            && view.read(&target).allowed
            && let Ok(kind) = kind_at(&target)
        {
            let rule = verdict.rule.clone();
            view.files.deny_too(Effect::DenyRead, &target, rule);
            edges.insert(target, kind);
        }
    }
}

/// Where the mirrors show what is hidden, and what is shown again inside that.
fn mirrored_edges(view: &View, edges: &BTreeMap<PathBuf, FileType>) -> BTreeMap<PathBuf, FileType> {
    let mut images = Vec::new();
    for mirror in view.files.mirrors() {
        // What cannot be reached by the rule's own path may be reachable by the mirror's.
        let named = view
            .files
            .rules()
            .filter(|rule| rule.effect == Effect::DenyRead)
            .map(|rule| rule.base);
        let originals = edges.keys().map(PathBuf::as_path).chain(named);
        images.extend(originals.filter_map(|original| mirror.image_of(original)));
        images.push(mirror.path().into());
    }
    let is_edge = |path: &PathBuf| {
        path.parent()
            .is_some_and(|parent| view.read(parent).allowed != view.read(path).allowed)
    };
    let found = images
        .into_iter()
        .filter_map(|path| kind_at(&path).ok().map(|kind| (path, kind)));
    found
        .filter(|(path, _)| view.place_of(path).is_none() && is_edge(path))
        .collect()
}

/// Looks at the hidden files, and at those directly in a hidden folder. Going deeper would cost a
/// walk of the whole home directory where that is hidden.
fn hidden_inodes(view: &View, edges: &BTreeMap<PathBuf, FileType>) -> HashMap<Inode, Rule> {
    let mut inodes = HashMap::new();
    let mut note = |path: &Path| {
        if let Ok(stat) = rustix::fs::lstat(path)
            && stat.st_nlink > 1
            && !view.read(path).allowed
        {
            inodes.insert(Inode::of(&stat), view.read(path).rule.clone());
        }
    };
    for (path, kind) in edges.iter().filter(|(path, _)| !view.read(path).allowed) {
        match kind {
            FileType::RegularFile => note(path),
            FileType::Directory => {
                let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
                    .for_each(|file| note(&file.path()));
            }
            _ => {}
        }
    }
    inodes
}

/// Directories that wait to be listed, and how many are being listed.
struct Queue {
    waiting: Vec<PathBuf>,
    busy: usize,
}

/// One walk for all globs. Returns each path whose verdict differs from its parent's.
pub fn walk(
    view: &View,
    access: Access,
    tops: &[&Path],
) -> std::result::Result<Vec<(PathBuf, FileType)>, Failure> {
    let waiting: Vec<PathBuf> = tops
        .iter()
        .filter(|top| view.files.varies_beneath(access, top))
        .map(PathBuf::from)
        .collect();
    if waiting.is_empty() {
        return Ok(Vec::new());
    }
    let (queue, changed) = (Mutex::new(Queue { waiting, busy: 0 }), Condvar::new());
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let work = || {
        let (mut edges, mut outcome) = (Vec::new(), Ok(()));
        let mut buffer = Vec::with_capacity(32 << 10);
        loop {
            let idle =
                changed.wait_while(lock(), |queue| queue.waiting.is_empty() && queue.busy > 0);
            let mut queue = idle.unwrap_or_else(PoisonError::into_inner);
            let Some(dir) = queue.waiting.pop() else {
                return outcome.map(|()| edges);
            };
            queue.busy += 1;
            drop(queue);
            let mut deeper = Vec::new();
            match list(view, access, &dir, &mut buffer, &mut edges, &mut deeper) {
                Ok(()) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                // What the survey cannot list the command cannot, unless it may change the mode.
                Err(Errno::ACCESS) if !(view.write(&dir).allowed && is_only_locked(&dir)) => {}
                failed => {
                    outcome = failed.step(format_args!(
                        "looking for hidden files in {}",
                        printable(&dir)
                    ))
                }
            }
            deeper.retain(|dir| tops.binary_search(&dir.as_path()).is_err());
            let mut queue = lock();
            queue.busy -= 1;
            if !deeper.is_empty() || queue.busy == 0 {
                queue.waiting.append(&mut deeper);
                changed.notify_all();
            }
        }
    };
    let threads = rustix::thread::sched_getaffinity(None)
        .map_or(1, |set| set.count() as usize)
        .min(MOST_THREADS);
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads)
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut edges = work()?;
        for helper in helpers {
            edges.extend(
                helper
                    .join()
                    .map_err(|_| "a thread failed")
                    .step("looking for hidden files")??,
            );
        }
        Ok(edges)
    })
}

fn list(
    view: &View,
    access: Access,
    dir: &Path,
    buffer: &mut Vec<u8>,
    edges: &mut Vec<(PathBuf, FileType)>,
    deeper: &mut Vec<PathBuf>,
) -> Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let fd = match rustix::fs::open(dir, flags, Mode::empty()) {
        Err(Errno::NAMETOOLONG) => rustix::fs::openat(locate(dir)?, c".", flags, Mode::empty()),
        fd => fd,
    }?;
    let is_allowed = view.decide(access, dir).allowed;
    let mut entries = RawDir::new(&fd, buffer.spare_capacity_mut());
    let mut path = dir.to_owned();
    while let Some(entry) = entries.next().transpose()? {
        let name = std::ffi::OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        path.push(name);
        let kind = match entry.file_type() {
            FileType::Unknown => kind_at(&path).unwrap_or(FileType::Unknown),
            kind => kind,
        };
        if view.decide(access, &path).allowed != is_allowed {
            edges.push((path.clone(), kind));
        }
        if kind == FileType::Directory
            && view.place_of(&path).is_none()
            && view.files.varies_beneath(access, &path)
        {
            deeper.push(path.clone());
        }
        path.pop();
    }
    Ok(())
}
