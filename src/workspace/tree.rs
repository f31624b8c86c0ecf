//! Reaches files in trees that a hostile command has had its hands on.
//!
//! Every path is opened from the descriptor of its root and through no symbolic link. A directory
//! whose mode shuts its owner out is opened up for as long as the [`Tree`] lives, or until
//! [`Tree::relock`].

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cordon_sys::portable;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawMode};
use rustix::io::Errno;

use super::state::{Node, State};

/// What the owner has to be allowed in a directory.
pub const SEARCH: u32 = 0o100;
pub const LIST: u32 = 0o500;
pub const CHANGE: u32 = 0o300;

/// The longest path that is walked into. It leaves room under `PATH_MAX` for git's own names.
pub const MAX_PATH: usize = 3800;

pub struct Tree {
    /// Outermost first.
    roots: Vec<(PathBuf, OwnedFd)>,
    /// The true modes of the directories that are opened up.
    unlocked: HashMap<PathBuf, u32>,
}

pub struct Child {
    pub name: OsString,
    pub is_dir: bool,
    pub inode_number: u64,
}

impl Tree {
    /// Opens the directories among `roots`, which are real paths.
    pub fn open(roots: &[PathBuf]) -> Self {
        let open = |root: &PathBuf| Some((root.clone(), open_dir(CWD, root).ok()?));
        Self::new(roots.iter().filter_map(open).collect())
    }

    pub fn new(mut roots: Vec<(PathBuf, OwnedFd)>) -> Self {
        roots.sort_by_key(|(path, _)| path.as_os_str().len());
        let unlocked = HashMap::new();
        Self { roots, unlocked }
    }

    /// Makes `path`, which `dir` is, one more root.
    pub fn add(&mut self, path: &Path, dir: OwnedFd) {
        self.roots.push((path.to_owned(), dir));
        self.roots.sort_by_key(|(path, _)| path.as_os_str().len());
    }

    /// Opens those of `roots` that it does not cover yet.
    pub fn extend(&mut self, roots: &[PathBuf]) {
        for root in roots {
            if !self.covers(root)
                && let Ok(dir) = open_dir(CWD, root)
            {
                self.add(root, dir);
            }
        }
    }

    pub fn roots(&self) -> &[(PathBuf, OwnedFd)] {
        &self.roots
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.anchor(path).is_some()
    }

    /// The index of the root that holds `path`, and the rest of the path.
    fn anchor<'a>(&self, path: &'a Path) -> Option<(usize, &'a Path)> {
        let mut roots = self.roots.iter().enumerate();
        roots.find_map(|(index, (root, _))| Some((index, beneath(root, path)?)))
    }

    /// A directory's descriptor, good for what `need` says.
    pub fn dir(&mut self, path: &Path, need: u32) -> io::Result<OwnedFd> {
        let dir = self.reach(path)?;
        self.unlock(path, dir.as_fd(), need)?;
        Ok(dir)
    }

    fn reach(&mut self, path: &Path) -> io::Result<OwnedFd> {
        let (index, rest) = self.anchor(path).ok_or(Errno::XDEV)?;
        let (root, anchor) = &self.roots[index];
        if rest.as_os_str().is_empty() {
            return anchor.try_clone();
        }
        match open_dir(anchor.as_fd(), rest) {
            Err(Errno::ACCESS | Errno::NAMETOOLONG) => {}
            result => return Ok(result?),
        }
        let (mut reached, mut dir) = (root.clone(), anchor.try_clone()?);
        for name in rest {
            self.unlock(&reached, dir.as_fd(), SEARCH)?;
            dir = open_dir(dir.as_fd(), Path::new(name))?;
            reached.push(name);
        }
        Ok(dir)
    }

    fn unlock(&mut self, path: &Path, dir: BorrowedFd<'_>, need: u32) -> io::Result<()> {
        let mode = Node::new(&fs::fstat(dir)?).permissions();
        // Another user's directory cannot be opened up, and may not need to be.
        if mode & need != need && set_mode(dir, mode | need).is_ok() {
            self.unlocked.entry(path.to_owned()).or_insert(mode);
        }
        Ok(())
    }

    /// Gives the directories that were opened up their modes again.
    pub fn relock(&mut self) {
        if self.unlocked.is_empty() {
            return;
        }
        let mut unlocked: Vec<_> = self.unlocked.drain().collect();
        unlocked.sort();
        for (path, mode) in unlocked.into_iter().rev() {
            if let Ok(dir) = self.reach(&path) {
                let _ = set_mode(dir.as_fd(), mode);
            }
        }
    }

    /// The directory that holds `path`, and its name there.
    pub fn parent<'a>(&mut self, path: &'a Path, need: u32) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.dir(parent, need)?, name))
    }

    pub fn state(&mut self, path: &Path) -> io::Result<State> {
        Ok(self.locate(path)?.map(|(_, node)| node))
    }

    /// What stands at `path`, with the directory that holds it. A root stands for its own parent.
    pub fn locate(&mut self, path: &Path) -> io::Result<Option<(OwnedFd, Node)>> {
        let (_, rest) = self.anchor(path).ok_or(Errno::XDEV)?;
        let (parent, name) = match path.parent().zip(rest.file_name()) {
            Some(split) => split,
            None => (path, OsStr::new("")),
        };
        let dir = match self.reach(parent) {
            Err(error) if is_absent(&error) => return Ok(None),
            dir => dir?,
        };
        let mut state = state_at(dir.as_fd(), name);
        if state == Err(Errno::ACCESS) {
            self.unlock(parent, dir.as_fd(), SEARCH)?;
            state = state_at(dir.as_fd(), name);
        }
        let Some(mut node) = state? else {
            return Ok(None);
        };
        if node.is_dir()
            && let Some(mode) = self.unlocked.get(path)
        {
            node.mode = node.mode & !0o7777 | mode;
        }
        Ok(Some((dir, node)))
    }

    pub fn list(&mut self, path: &Path) -> io::Result<Vec<Child>> {
        let dir = self.dir(path, LIST)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut children = Vec::new();
        for entry in fs::Dir::new(fs::openat(&dir, ".", flags, Mode::empty())?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let is_dir = match entry.file_type() {
                FileType::Unknown => state_at(dir.as_fd(), name)?.is_some_and(|node| node.is_dir()),
                kind => kind == FileType::Directory,
            };
            children.push(Child {
                name: name.to_owned(),
                is_dir,
                inode_number: entry.ino(),
            });
        }
        Ok(children)
    }

    pub fn open_file(&mut self, path: &Path) -> io::Result<File> {
        let (dir, name) = self.parent(path, SEARCH)?;
        open_file_at(dir.as_fd(), name)
    }

    /// Sets the mode for good, also of a directory that is opened up for now.
    pub fn chmod(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        self.unlocked.remove(path);
        match self.locate(path)? {
            Some((_, node)) if node.is_dir() => set_mode(self.reach(path)?.as_fd(), mode),
            Some((dir, _)) => {
                let name = path.file_name().unwrap_or_default();
                set_mode(open_path(dir.as_fd(), name)?.as_fd(), mode)
            }
            None => Err(Errno::NOENT.into()),
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.relock();
    }
}

/// The rest of `path` after `root`. Both are clean, which makes this a comparison of bytes.
pub fn beneath<'a>(root: &Path, path: &'a Path) -> Option<&'a Path> {
    let root = root.as_os_str().as_bytes();
    let root = root.strip_suffix(b"/").unwrap_or(root);
    match path.as_os_str().as_bytes().strip_prefix(root)? {
        [] => Some(Path::new("")),
        [b'/', rest @ ..] => Some(Path::new(OsStr::from_bytes(rest))),
        _ => None,
    }
}

/// Whether a failure to reach a path shows that nothing stands there.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
    )
}

fn open_dir(from: BorrowedFd<'_>, path: &Path) -> rustix::io::Result<OwnedFd> {
    portable::find_at(from, path, OFlags::DIRECTORY)
}

fn open_path(dir: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    portable::find_at(dir, name.as_ref(), OFlags::empty())
}

pub fn state_at(dir: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<State> {
    let stat = match name.is_empty() {
        true => fs::fstat(dir),
        false => fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW),
    };
    let mut node = match stat {
        Err(Errno::NOENT | Errno::NAMETOOLONG) => return Ok(None),
        stat => Node::new(&stat?),
    };
    if node.kind() == FileType::Symlink {
        node.target = match fs::readlinkat(dir, name, Vec::new()) {
            Ok(target) => Some(OsString::from_vec(target.into_bytes())),
            // It went away meanwhile.
            Err(Errno::NOENT | Errno::INVAL) => return Ok(None),
            Err(error) => return Err(error),
        };
    }
    Ok(Some(node))
}

/// Opens a regular file for reading, even one whose mode forbids its owner that.
pub fn open_file_at(dir: BorrowedFd<'_>, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = match fs::openat(dir, name, flags | OFlags::NOFOLLOW, Mode::empty()) {
        Err(Errno::ACCESS) => {
            let handle = open_path(dir, name)?;
            let mode = Node::new(&fs::fstat(&handle)?).permissions();
            set_mode(handle.as_fd(), mode | 0o400)?;
            let file = fs::open(portable::handle(handle.as_fd()), flags, Mode::empty());
            set_mode(handle.as_fd(), mode)?;
            file?
        }
        file => file?,
    };
    if !Node::new(&fs::fstat(&file)?).is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Cordon's reading should not show in the access time. Only the file's owner may ask for that.
    let _ = fs::fcntl_setfl(&file, OFlags::NONBLOCK | portable::UNSEEN);
    Ok(file.into())
}

/// Creates a file that was not there, for the user alone.
pub fn create_at(dir: BorrowedFd<'_>, name: impl AsRef<OsStr>) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(dir, name.as_ref(), flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Copies a file's content, by reflink where the file system has them.
pub fn copy(from: &mut File, to: &mut File) -> io::Result<()> {
    if !portable::reflink(from, to) {
        io::copy(from, to)?;
    }
    Ok(())
}

/// `fchmod` refuses an `O_PATH` descriptor, and `fchmodat2` is too young to count on.
fn set_mode(handle: BorrowedFd<'_>, mode: u32) -> io::Result<()> {
    Ok(fs::chmod(
        portable::handle(handle),
        Mode::from_raw_mode(mode as RawMode),
    )?)
}
