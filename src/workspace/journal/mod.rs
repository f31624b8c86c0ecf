//! The journal: told of each change before it happens, it records what was there.
//!
//! The first touch of a path costs one `stat` and one `write`, and beneath a new directory only
//! the `write`. Later touches write nothing. The scrub, `changes` and `undo` all work from these
//! records, and so never walk the tree.

mod backup;
mod heartbeat;
mod ignored;
pub(super) mod record;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;

use self::backup::{Backups, Threat};
pub use self::backup::{FILE_BUDGET, SESSION_BUDGET};
use self::ignored::Ignored;
use self::record::{Before, Record};
pub use self::record::{Header, Loss};
use super::git::marks;
use super::state::{Node, State};
use super::tree::{MAX_PATH, Tree};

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
pub struct Journal(Mutex<Writer>);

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
    seen: HashMap<OsString, Seen>,
    /// The workspace's files that have several names, by inode number. Found on first need.
    names: Option<HashMap<u64, Vec<PathBuf>>>,
    has_heartbeat: bool,
}

struct Seen {
    existed: bool,
    /// How many changes here have not failed.
    changes: u32,
}

impl Journal {
    /// Takes up a journal from [`Session::descriptors`](super::Session::descriptors).
    pub fn new(header: &Header, descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        if descriptors.len() != 2 + header.trees.len() {
            return Err(Errno::BADF.into());
        }
        let mut descriptors = descriptors.into_iter();
        let (file, backups) = descriptors
            .next()
            .zip(descriptors.next())
            .ok_or(Errno::BADF)?;
        Ok(Self(Mutex::new(Writer {
            file: Arc::new(file.into()),
            pending: Vec::new(),
            broken: None,
            root: header.root.clone(),
            tree: Tree::new(header.trees.iter().cloned().zip(descriptors).collect()),
            backups: Backups::new(backups),
            ignored: Ignored::new(header.root.clone(), header.own.clone()),
            seen: HashMap::new(),
            names: None,
            has_heartbeat: false,
        })))
    }

    /// The folder for old content, in which the broker must be allowed to make files.
    pub fn folder(&self) -> io::Result<OwnedFd> {
        self.lock().backups.dir.try_clone()
    }

    /// Records what `intent` would destroy. After an error, the change must not be made.
    pub fn before(&self, intent: Intent<'_>) -> io::Result<()> {
        let mut writer = self.lock();
        let noted = writer.note(intent);
        writer.tree.relock();
        writer.flush().and(noted)
    }

    /// Says that the change failed, so that what others do at its path is not laid to the session.
    pub fn failed(&self, intent: Intent<'_>) {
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
        if let Err(loss) = writer.backups.detach(node) {
            writer.push(&Record::Lost(node.inode, loss))?;
        }
        writer.flush()
    }

    /// Whether the session has touched `path`, and nothing stood there at the start.
    pub fn is_new(&self, path: &Path) -> bool {
        self.lock().is_new(path)
    }

    fn lock(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    fn note(&mut self, intent: Intent<'_>) -> io::Result<()> {
        match intent {
            Intent::Create(path) | Intent::Metadata(path) => self.touch(path, false, None),
            Intent::CreateDir(path) => self.touch(path, true, None),
            Intent::Write(path) => self.touch(path, false, Some(Threat::Write)),
            Intent::Remove(path) => self.touch(path, false, Some(Threat::Unlink)),
            Intent::Link { from, to } => {
                from.map_or(Ok(()), |from| self.touch(from, false, None))?;
                self.touch(to, false, None)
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

    fn touch(&mut self, path: &Path, makes_dir: bool, threat: Option<Threat>) -> io::Result<()> {
        if !self.tree.covers(path) {
            return Ok(());
        }
        let first = match self.seen.get_mut(path.as_os_str()) {
            Some(seen) => {
                seen.changes = seen.changes.saturating_add(1);
                false
            }
            None => true,
        };
        if first && path.parent().is_some_and(|parent| self.is_new(parent)) {
            return self.record(path, None, makes_dir).map(drop);
        }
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
        if first && self.record(path, Some(node.clone()), node.is_dir())? && node.links > 1 {
            for other in self.other_names(path, &node) {
                self.touch(&other, false, None)?;
            }
        }
        if let Some((threat, name)) = threat.zip(path.file_name())
            && node.is_file()
            && let Err(loss) = self.backups.save(dir.as_fd(), name, &node, threat)
        {
            self.push(&Record::Lost(node.inode, loss))?;
        }
        Ok(())
    }

    /// Records a path's first state. Says whether a file's content has become wanted.
    fn record(&mut self, path: &Path, state: State, is_dir: bool) -> io::Result<bool> {
        let existed = state.is_some();
        let ignored = self.ignored.check(&mut self.tree, path, is_dir, existed);
        let mut marks = Vec::new();
        let mut wanted = false;
        if let Some(node) = &state {
            let is_control = marks::is_control(path);
            if is_control {
                marks = marks::marks(&mut self.tree, path, node);
            }
            // The scrub puts a control file back, even in an ignored directory.
            wanted = node.is_file() && self.backups.want(node.inode, ignored && !is_control);
        }
        // A file with several names can change through any, so none of them is ever forgotten.
        let changes = 1 + u32::from(
            state
                .as_ref()
                .is_some_and(|node| node.is_file() && node.links > 1),
        );
        self.seen.insert(path.into(), Seen { existed, changes });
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
        if !self.tree.covers(to) {
            return self.carry_out(from);
        } else if source.is_err() {
            return self.push(&Record::Unknown(to.to_owned()));
        } else if !is_dir || to.starts_with(from) {
            return Ok(());
        }
        self.push(&Record::Moved(to.to_owned()))?;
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
                self.touch(&to, child.is_dir, None)?;
                if child.is_dir {
                    dirs.push((from, to));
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

    /// The other names of a file with hard links, which change with it. The kernel keeps no such
    /// list, so this is the one case that costs a walk, once. Git's objects never change.
    fn other_names(&mut self, path: &Path, node: &Node) -> Vec<PathBuf> {
        if path.iter().any(|name| name == ".git") {
            return Vec::new();
        }
        let (tree, ignored) = (&mut self.tree, &mut self.ignored);
        let names = self.names.get_or_insert_with(|| {
            let mut names = HashMap::<_, Vec<_>>::new();
            let mut dirs = vec![self.root.clone()];
            while let Some(dir) = dirs.pop() {
                for child in tree.list(&dir).unwrap_or_default() {
                    let path = dir.join(&child.name);
                    if !child.is_dir {
                        names.entry(child.inode_number).or_default().push(path);
                    } else if child.name != ".git"
                        && path.as_os_str().len() <= MAX_PATH
                        && !ignored.check(tree, &path, true, true)
                    {
                        dirs.push(path);
                    }
                }
            }
            names.retain(|_, paths| paths.len() > 1);
            names
        });
        let mut others = names.remove(&node.inode.number).unwrap_or_default();
        others.retain(|other| other != path);
        others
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
        record::push_frame(&mut self.pending, record)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.broken.is_none() && !self.pending.is_empty() {
            if let Err(error) = (&*self.file).write_all(&self.pending) {
                self.broken = Errno::from_io_error(&error).or(Some(Errno::IO));
            }
            if !std::mem::replace(&mut self.has_heartbeat, true) {
                heartbeat::start(Arc::downgrade(&self.file));
            }
        }
        self.pending.clear();
        self.broken.map_or(Ok(()), |error| Err(error.into()))
    }
}
