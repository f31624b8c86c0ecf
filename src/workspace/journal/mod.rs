//! The journal: told of each change before it happens, it records what was there.
//!
//! The first touch of a path costs one `stat` and one `write`, and a creation in a new directory
//! only the `write`. Later touches seldom write. The scrub, `changes` and `undo` all work from
//! these records, and so never walk the tree.

mod backup;
mod heartbeat;
pub(super) mod ignored;
pub(super) mod record;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::Thread;

use cordon_parser::Parser;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use self::backup::{Backups, Care, Threat};
pub use self::backup::{FILE_BUDGET, SESSION_BUDGET};
use self::ignored::Ignored;
use self::record::{Before, Record};
pub use self::record::{Header, Loss};
use super::git::marks;
use super::packed::{PackedMap, PathSet};
use super::state::{self, Inode, Node, State, Time};
use super::tree::{MAX_PATH, Tree};

/// The most that waits to be written, as when a large tree is moved.
const PENDING_BYTES: usize = 64 << 10;

/// What is about to happen. Paths are real, and the last name in each is not followed.
#[derive(Debug, Clone, Copy)]
pub enum Intent<'a> {
    /// Fails if the name exists: `mknod`, `symlink`, `bind`, or an open with `O_EXCL`.
    Create(&'a Path),
    CreateDir(&'a Path),
    /// An open for writing, which may create, or a truncation.
    Write(&'a Path),
    /// A change of mode, owner, times or attributes.
    Metadata(&'a Path),
    Remove(&'a Path),
    /// `from` is `None` for a file that has no name yet.
    Link {
        from: Option<&'a Path>,
        to: &'a Path,
    },
    Rename {
        from: &'a Path,
        to: &'a Path,
        exchange: bool,
    },
}

impl<'a> Intent<'a> {
    pub fn paths(self) -> impl Iterator<Item = &'a Path> {
        let (first, second) = match self {
            Self::Create(path)
            | Self::CreateDir(path)
            | Self::Write(path)
            | Self::Metadata(path)
            | Self::Remove(path) => (None, path),
            Self::Link { from, to } => (from, to),
            Self::Rename { from, to, .. } => (Some(from), to),
        };
        first.into_iter().chain([second])
    }
}

/// May be shared between threads.
pub struct Journal(Arc<Shared>);

struct Shared {
    header: Header,
    writer: Mutex<Writer>,
    /// How many changes are on record and not yet made.
    under_way: AtomicUsize,
}

struct Writer {
    file: Arc<File>,
    /// Frames that are not yet written.
    pending: Vec<u8>,
    /// Once a write has failed, nothing after its torn frame could be read.
    broken: Option<Errno>,
    root: PathBuf,
    tree: Tree,
    backups: Backups,
    ignored: Ignored,
    parser: Parser,
    seen: PackedMap<OsStr, Seen>,
    /// The workspace's files outside ignored directories, by inode number. Found on first need.
    names: Option<PackedMap<Inode, Vec<OsString>>>,
    /// An undo saves all that it destroys, and leaves no file open.
    is_undo: bool,
    /// The paths that are [`Use::Open`].
    open: PathSet,
    /// For the heartbeat, which starts with the first record.
    shared: Option<Weak<Shared>>,
    heartbeat: Option<Thread>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    existed: bool,
    /// How many changes here have not failed.
    changes: u32,
    ignored: bool,
    usage: Use,
}

/// Whether the command may still be writing to a path.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Use {
    Unwatched,
    Open,
    /// The heartbeat is finding out.
    Checking,
    Closed(Time),
}

impl Journal {
    /// Takes up a journal from [`Session::descriptors`](super::Session::descriptors).
    pub fn new(header: &Header, descriptors: Vec<OwnedFd>, parser: Parser) -> io::Result<Self> {
        if descriptors.len() != 2 + header.trees.len() {
            return Err(Errno::BADF.into());
        }
        let mut descriptors = descriptors.into_iter();
        let (file, backups) = descriptors
            .next()
            .zip(descriptors.next())
            .ok_or(Errno::BADF)?;
        let writer = |shared: &Weak<Shared>| Writer {
            file: Arc::new(file.into()),
            pending: Vec::new(),
            broken: None,
            root: header.root.clone(),
            tree: Tree::new(header.trees.iter().cloned().zip(descriptors).collect()),
            backups: Backups::new(backups),
            ignored: Ignored::new(header.root.clone(), header.own.clone(), parser.clone()),
            parser,
            seen: PackedMap::default(),
            names: None,
            is_undo: false,
            open: PathSet::default(),
            shared: Some(shared.clone()),
            heartbeat: None,
        };
        Ok(Self(Arc::new_cyclic(|shared| Shared {
            header: header.clone(),
            writer: Mutex::new(writer(shared)),
            under_way: AtomicUsize::new(0),
        })))
    }

    /// Makes [`Self::before`] fail rather than let any content be lost.
    pub(crate) fn for_undo(self) -> Self {
        self.lock().is_undo = true;
        self
    }

    pub fn header(&self) -> &Header {
        &self.0.header
    }

    /// The folder for old content, in which the broker must be allowed to make files.
    pub fn folder(&self) -> io::Result<OwnedFd> {
        self.lock().backups.dir.try_clone()
    }

    /// Records changes in `tree` too, which `dir` is, since `grant` in it has become writable.
    pub fn widen(&self, tree: &Path, dir: OwnedFd, grant: &Path) -> io::Result<()> {
        let mut writer = self.lock();
        writer.tree.add(tree, dir);
        writer.push(&Record::Widened(tree.to_owned(), grant.to_owned()))?;
        writer.flush()
    }

    /// Records what `intent` would destroy. After an error, the change must not be made.
    pub fn before(&self, intent: Intent<'_>) -> io::Result<()> {
        let mut writer = self.lock();
        let noted = writer.note(intent);
        writer.tree.relock();
        writer.flush().and(noted)
    }

    /// Does `act` once `intent` is on record. What cannot be recorded is not done.
    pub fn record<T>(
        &self,
        intent: Intent<'_>,
        act: impl FnOnce() -> rustix::io::Result<T>,
    ) -> io::Result<T> {
        self.0.under_way.fetch_add(1, SeqCst);
        let noted = self.before(intent);
        let done = noted.and_then(|()| Ok(act().inspect_err(|_| self.failed(intent))?));
        self.0.under_way.fetch_sub(1, SeqCst);
        done
    }

    /// Lets the file at `path` be destroyed without a backup.
    pub(crate) fn give_up(&self, path: &Path) -> io::Result<()> {
        self.before(Intent::Metadata(path))?;
        let mut writer = self.lock();
        let node = writer.tree.state(path)?;
        writer.tree.relock();
        if let Some(id) = node.and_then(|node| writer.backups.give_up(&node)) {
            writer.push(&Record::Lost(id, Loss::CopyFailed))?;
        }
        writer.flush()
    }

    /// What others do at the path of a change that failed is not laid to the session.
    fn failed(&self, intent: Intent<'_>) {
        let mut writer = self.lock();
        for path in intent.paths() {
            writer.retract(
                path,
                matches!(intent, Intent::Remove(_) | Intent::Rename { .. }),
            );
        }
        writer.tree.relock();
        let _ = writer.flush();
    }

    /// Makes a copy of a removed file that is kept by a link, before a descriptor is used to change it.
    pub fn detach(&self, node: &Node) -> io::Result<()> {
        let mut writer = self.lock();
        if let Err((id, loss)) = writer.backups.detach(node) {
            writer.push(&Record::Lost(id, loss))?;
        }
        writer.flush()
    }

    /// Whether the session has touched `path`, and nothing stood there at the start.
    pub fn is_new(&self, path: &Path) -> bool {
        self.lock().is_new(path)
    }

    fn lock(&self) -> MutexGuard<'_, Writer> {
        self.0.lock()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records which paths the command is done with. The broker goes on meanwhile.
    fn note_closed(&self) {
        // The heartbeat cannot wait for a long copy.
        let Ok(mut writer) = self.writer.try_lock() else {
            return;
        };
        if writer.open.is_empty() || self.under_way.load(SeqCst) > 0 {
            return;
        }
        let paths = std::mem::take(&mut writer.open);
        for path in paths.keys() {
            writer.change_use(&path, Use::Open, Use::Checking);
        }
        drop(writer);
        let open = heartbeat::open_files();
        let (now, mut writer) = (state::precise_now(), self.lock());
        for (path, ()) in paths.into_entries() {
            if open.as_ref().is_none_or(|open| open.contains(&path)) {
                if writer.change_use(&path, Use::Checking, Use::Open) {
                    writer.open.insert(path.as_os_str(), ());
                }
            } else if writer.change_use(&path, Use::Checking, Use::Closed(now)) {
                let _ = writer.push(&Record::Closed(path, now));
            }
        }
        let _ = writer.flush();
    }
}

impl Writer {
    fn note(&mut self, intent: Intent<'_>) -> io::Result<()> {
        match intent {
            Intent::Create(path) => self.create(path, false),
            Intent::CreateDir(path) => self.create(path, true),
            Intent::Metadata(path) => {
                self.touch(path, false, None)?;
                if self.is_ignored(path)
                    && !self.backups.is_idle()
                    && let Ok(Some(node)) = self.tree.state(path)
                    && self.backups.is_shared_and_ignored(&node)
                {
                    self.touch_other_names(path, &node)?;
                }
                Ok(())
            }
            Intent::Write(path) => self.touch(path, false, Some(Threat::Write)),
            Intent::Remove(path) => self.touch(path, false, Some(Threat::Unlink)),
            Intent::Link { from, to } => {
                from.map_or(Ok(()), |from| self.touch(from, false, None))?;
                self.create(to, false)?;
                if let Some(from) = from.filter(|from| self.is_ignored(from))
                    && self.would_be_undone(to)
                    && let Ok(Some(node)) = self.tree.state(from)
                {
                    self.backups.want(node.inode, Care::Moved);
                }
                Ok(())
            }
            Intent::Rename { from, to, exchange } => {
                // A rename onto itself succeeds, and replaces nothing.
                self.carry(from, to, !exchange && from != to)?;
                if exchange {
                    self.carry(to, from, false)
                } else {
                    Ok(())
                }
            }
        }
    }

    fn is_new(&self, path: &Path) -> bool {
        self.seen
            .get(path.as_os_str())
            .is_some_and(|seen| !seen.existed)
    }

    fn is_ignored(&self, path: &Path) -> bool {
        let seen = self.seen.get(path.as_os_str());
        seen.is_some_and(|seen| seen.ignored)
    }

    /// Whether an undo would remove what arrives at `path`, by itself or with its directory.
    fn would_be_undone(&self, path: &Path) -> bool {
        let listed = path.ancestors().find(|path| !self.is_ignored(path));
        listed.is_some_and(|listed| listed == path || self.is_new(listed))
    }

    fn change_use(&mut self, path: &Path, from: Use, to: Use) -> bool {
        let seen = self.seen.get_mut(path.as_os_str());
        let seen = seen.filter(|seen| seen.usage == from);
        seen.map(|seen| seen.usage = to).is_some()
    }

    fn watch(&mut self, path: &Path) {
        if let Some(heartbeat) = self.heartbeat.as_ref().filter(|_| self.open.is_empty()) {
            heartbeat.unpark();
        }
        self.open.insert(path.as_os_str(), ());
    }

    fn reopen(&mut self, path: &Path, usage: Use) -> io::Result<()> {
        self.change_use(path, usage, Use::Open);
        self.watch(path);
        let Use::Closed(closed) = usage else {
            return Ok(());
        };
        let node = self.tree.state(path).ok().flatten();
        let changed = node.and_then(|node| node.changed_after(closed));
        self.push(&Record::Reopened(path.to_owned(), changed))
    }

    /// Notes a call that fails if `path` exists. Any other has to look even in a new directory,
    /// where the user may have saved a file.
    fn create(&mut self, path: &Path, is_dir: bool) -> io::Result<()> {
        if path.parent().is_some_and(|parent| self.is_new(parent))
            && !self.seen.contains_key(path.as_os_str())
        {
            return self.record(path, None, is_dir).map(drop);
        }
        self.touch(path, is_dir, None)
    }

    fn touch(&mut self, path: &Path, makes_dir: bool, threat: Option<Threat>) -> io::Result<()> {
        if !self.tree.covers(path) {
            return Ok(());
        }
        let first = match self.seen.get_mut(path.as_os_str()) {
            Some(seen) => {
                seen.changes = seen.changes.saturating_add(1);
                if let usage @ (Use::Checking | Use::Closed(_)) = seen.usage {
                    self.reopen(path, usage)?;
                }
                false
            }
            None => true,
        };
        if !first && (threat.is_none() || self.backups.is_idle()) {
            return Ok(());
        }
        let Ok(found) = self.tree.locate(path) else {
            return self.push(&Record::Unknown(path.to_owned()));
        };
        let Some((dir, node)) = found else {
            return if first {
                self.record(path, None, makes_dir).map(drop)
            } else {
                Ok(())
            };
        };
        let is_wanted = first && self.record(path, Some(node.clone()), node.is_dir())?;
        // A build links, removes and replaces its output, and none of that reaches another name.
        if is_wanted && node.links > 1
            || threat == Some(Threat::Write) && self.backups.is_shared_and_ignored(&node)
        {
            self.touch_other_names(path, &node)?;
        }
        if let Some((threat, name)) = threat.zip(path.file_name())
            && node.is_file()
            && let Err((id, loss)) = self.backups.save(dir.as_fd(), name, &node, threat)
        {
            if self.is_undo {
                return Err(io::Error::other("no copy of what is there could be saved"));
            }
            self.push(&Record::Lost(id, loss))?;
        }
        Ok(())
    }

    /// Records a path's first state. Says whether a file's content has become wanted.
    fn record(&mut self, path: &Path, mut state: State, is_dir: bool) -> io::Result<bool> {
        let existed = state.is_some();
        let ignored = self.ignored.check(&mut self.tree, path, is_dir, existed);
        while let Some(dir) = self.ignored.found.pop() {
            self.push(&Record::IgnoredDir(dir))?;
        }
        let mut marks = Vec::new();
        let mut wanted = false;
        if let Some(node) = &mut state {
            let is_control = marks::is_control(path);
            if is_control {
                marks = marks::marks(&mut self.tree, path, node, &self.parser);
            }
            let care = match ignored {
                _ if self.is_undo => Care::Unlimited,
                // The scrub puts a control file back, even in an ignored directory.
                _ if is_control => Care::Full,
                false => Care::Full,
                true if self.ignored.is_in_ignored_dir(path) => Care::Nothing,
                true => Care::Link,
            };
            if node.is_file() {
                let id = self.backups.identify(node);
                wanted = self.backups.want(node.inode, care) && care >= Care::Full;
                if id != node.inode {
                    self.push(&Record::Reused(std::mem::replace(&mut node.inode, id), id))?;
                }
            }
        }
        // A file with several names can change through any, so none of them is ever forgotten.
        let changes = 1 + u32::from(
            state
                .as_ref()
                .is_some_and(|node| node.is_file() && node.links > 1),
        );
        let is_output = ignored && self.ignored.is_in_ignored_dir(path);
        let usage = if is_output || is_dir || self.is_undo {
            Use::Unwatched
        } else {
            self.watch(path);
            Use::Open
        };
        self.seen.insert(
            path.as_os_str(),
            Seen {
                existed,
                changes,
                ignored,
                usage,
            },
        );
        let before = Before {
            state,
            ignored,
            marks,
        };
        self.push(&Record::Before(path.to_owned(), before))?;
        Ok(wanted)
    }

    /// Notes a move. A directory moves each name beneath it.
    fn carry(&mut self, from: &Path, to: &Path, replaces: bool) -> io::Result<()> {
        let source = self.tree.state(from);
        let is_dir = matches!(&source, Ok(Some(node)) if node.is_dir());
        self.touch(from, false, None)?;
        self.touch(to, is_dir, replaces.then_some(Threat::Unlink))?;
        // An ignored file must not go with its new name, or its new directory, for want of a backup.
        let exposed = source.as_ref().ok().and_then(Option::as_ref);
        let exposed = exposed
            .map(|node| node.inode)
            .filter(|_| self.would_be_undone(to));
        if let Some(inode) = exposed {
            self.backups.want(inode, Care::Moved);
        }
        if !self.tree.covers(to) {
            return self.carry_out(from);
        } else if source.is_err() {
            return self.push(&Record::Unknown(to.to_owned()));
        } else if !is_dir || to.starts_with(from) {
            return Ok(());
        }
        self.push(&Record::Moved(to.to_owned()))?;
        let is_vacant = matches!(self.tree.state(to), Ok(None));
        let mut dirs = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = dirs.pop() {
            let is_shallow = from.as_os_str().len().max(to.as_os_str().len()) <= MAX_PATH;
            let Some(children) = is_shallow.then(|| self.tree.list(&from).ok()).flatten() else {
                self.push(&Record::Unknown(from))?;
                self.push(&Record::Unknown(to))?;
                continue;
            };
            for child in children {
                let (from, to) = (from.join(&child.name), to.join(&child.name));
                self.touch(&from, false, None)?;
                match is_vacant {
                    true => self.create(&to, child.is_dir)?,
                    false => self.touch(&to, child.is_dir, None)?,
                }
                if child.is_dir {
                    dirs.push((from, to));
                } else if let Some(dir) = exposed {
                    let number = child.inode_number;
                    self.backups.want(Inode { number, ..dir }, Care::Moved);
                }
            }
        }
        Ok(())
    }

    /// Notes a move to where the journal cannot follow, which is as good as a removal.
    fn carry_out(&mut self, from: &Path) -> io::Result<()> {
        let mut paths = vec![from.to_owned()];
        while let Some(path) = paths.pop() {
            self.touch(&path, false, Some(Threat::Write))?;
            if path.as_os_str().len() <= MAX_PATH {
                let children = self.tree.list(&path).unwrap_or_default();
                paths.extend(children.iter().map(|child| path.join(&child.name)));
            }
        }
        Ok(())
    }

    /// Notes the other names of a file with hard links, which change with it. The kernel keeps no
    /// such list, so this is the one case that costs a walk: once, and not into ignored directories.
    /// Git's objects never change.
    fn touch_other_names(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        if path.iter().any(|name| name == ".git") {
            return Ok(());
        }
        let by_number = |number| Inode { device: 0, number };
        let (tree, ignored) = (&mut self.tree, &mut self.ignored);
        let names = self.names.get_or_insert_with(|| {
            let mut names = PackedMap::<_, Vec<_>>::default();
            let mut dirs = vec![self.root.clone()];
            while let Some(dir) = dirs.pop() {
                for child in tree.list(&dir).unwrap_or_default() {
                    let path = dir.join(&child.name);
                    if !child.is_dir {
                        names.update(&by_number(child.inode_number), |all| all.push(path.into()));
                    } else if child.name != ".git"
                        && path.as_os_str().len() <= MAX_PATH
                        && !ignored.check(tree, &path, true, true)
                    {
                        dirs.push(path);
                    }
                }
            }
            names
        });
        let all = names
            .remove(&by_number(node.inode.number))
            .unwrap_or_default();
        let mut others = all.iter().map(Path::new).filter(|other| *other != path);
        others.try_for_each(|other| self.touch(other, false, None))
    }

    fn retract(&mut self, path: &Path, may_be_linked: bool) {
        if may_be_linked && let Ok(Some(node)) = self.tree.state(path) {
            self.backups.release(&node);
        }
        if let Some(seen) = self.seen.get_mut(path.as_os_str()) {
            seen.changes = seen.changes.saturating_sub(1);
            if seen.changes == 0 {
                self.seen.remove(path.as_os_str());
                let _ = self.push(&Record::Forget(path.to_owned()));
            }
        }
    }

    fn push(&mut self, record: &Record) -> io::Result<()> {
        record::push_frame(&mut self.pending, record)?;
        if self.pending.len() < PENDING_BYTES {
            return Ok(());
        }
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.broken.is_none() && !self.pending.is_empty() {
            if let Err(error) = (&*self.file).write_all(&self.pending) {
                self.broken = Errno::from_io_error(&error).or(Some(Errno::IO));
            }
            if let Some(shared) = self.shared.take() {
                let note_closed = move || shared.upgrade().iter().for_each(|it| it.note_closed());
                self.heartbeat = heartbeat::start(Arc::downgrade(&self.file), note_closed);
            }
        }
        self.pending.clear();
        self.broken.map_or(Ok(()), |error| Err(error.into()))
    }
}
