//! Turns a caller's names into descriptors, each with the real path that it is judged by.
//!
//! Most names hold no symlink. For those, one `openat2` that refuses symlinks proves that the name
//! as written is the real path. The others are walked a component at a time, as the kernel would,
//! because `/proc/self` must mean the caller and not the broker.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_policy::Access;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::call::{Name, Subject};
use super::object::{Entry, Lookup, Object, Tie, kind_of};
use super::paths::{self, extended, open_real, split_last};
use super::request::Request;

/// The kernel's `MAXSYMLINKS`.
const MOST_SYMLINKS: u32 = 40;
/// What the kernel appends to the path of an open file that has lost its name.
const DELETED: &[u8] = b" (deleted)";
const DIRECTORY: OFlags = OFlags::PATH
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW);

impl Request<'_> {
    /// `name` as an absolute path that may still hold dots and symlinks, if the kernel can say
    /// where it starts.
    pub fn absolute(&self, name: &Name) -> Option<Vec<u8>> {
        if *name.path.first()? == b'/' {
            return Some(name.path.clone());
        }
        let base = self
            .directory_path(name.base)
            .ok()?
            .into_os_string()
            .into_vec();
        (base.starts_with(b"/") && !base.ends_with(DELETED))
            .then(|| [&base[..], b"/", &name.path].concat())
    }

    /// Resolves all of `name` but its last component.
    pub fn entry(&self, name: &Name, access: Access) -> Result<Entry> {
        Walk {
            request: self,
            access,
            symlinks: 0,
        }
        .entry(name)
    }

    /// Resolves all of `name`. With `creating`, a final slash is an error, as for `O_CREAT`.
    pub fn lookup(
        &self,
        name: &Name,
        follow: bool,
        creating: bool,
        access: Access,
    ) -> Result<Lookup> {
        let mut walk = Walk {
            request: self,
            access,
            symlinks: 0,
        };
        let entry = walk.entry(name)?;
        walk.finish(entry, follow, creating)
    }

    /// Finds the existing file that a call is about to change.
    pub fn object(&self, subject: &Subject) -> Result<Object> {
        match subject {
            Subject::Named { name, follow } => {
                match self.lookup(name, *follow, false, Access::Write)? {
                    Lookup::Found(object) => Ok(object),
                    Lookup::Missing(_) => Err(Errno::NOENT),
                }
            }
            Subject::Base(number) => self.describe(self.directory(*number)?, Access::Write),
            Subject::Open(number) => {
                let fd = self.descriptor(*number)?;
                if self.flags_of(*number, &fd)?.contains(OFlags::PATH) {
                    return Err(Errno::BADF);
                }
                self.describe(fd, Access::Write)
            }
        }
    }

    /// Asks the kernel where an open file is now. Nothing is changed from a directory whose path it
    /// cannot give, since the journal and the scrub could not follow.
    fn describe(&self, fd: OwnedFd, access: Access) -> Result<Object> {
        let mut path = match paths::path_of(&fd) {
            Err(Errno::NAMETOOLONG) if access == Access::Read => paths::path_of_deep(&fd),
            path => path,
        }?;
        let stat = rustix::fs::fstat(&fd)?;
        let is_really_called_that = |path: &[u8]| {
            rustix::fs::lstat(path)
                .is_ok_and(|other| (other.st_dev, other.st_ino) == (stat.st_dev, stat.st_ino))
        };
        let mut aliases = Vec::new();
        let mut tie = if path.starts_with(b"/") {
            Tie::Named
        } else {
            Tie::Nameless
        };
        if path.ends_with(DELETED) && !is_really_called_that(&path) {
            aliases.push(OsStr::from_bytes(&path).into());
            path.truncate(path.len() - DELETED.len());
            tie = Tie::Unlinked;
        }
        if tie != Tie::Nameless && stat.st_nlink > 0 && self.broker.stdio.find(&stat).is_some() {
            let is_ours = tie == Tie::Named && is_really_called_that(&path);
            tie = if is_ours { tie } else { Tie::Foreign };
        }
        let mut path = PathBuf::from(OsString::from_vec(path));
        if matches!(tie, Tie::Named | Tie::Unlinked) {
            self.respell(access, &mut path, &mut aliases)?;
        }
        self.keep_out_of_broker(&path)?;
        match tie {
            Tie::Named => self.check_unmoved(&fd, &path)?,
            // It may be the host's, under the name that it still has.
            Tie::Unlinked if stat.st_nlink > 0 && self.broker.view.is_borrowed(&path) => {
                tie = Tie::Foreign
            }
            _ => {}
        }
        Ok(Object {
            fd,
            stat,
            path,
            tie,
            aliases,
        })
    }

    /// The kernel lets the broker into its own `/proc` entries, so the broker must say no itself.
    fn keep_out_of_broker(&self, path: &Path) -> Result<()> {
        let Some(rest) = path.as_os_str().as_bytes().strip_prefix(b"/proc/") else {
            return Ok(());
        };
        let own_thread = [
            b"self/task/",
            rest.split_str("/").next().unwrap_or_default(),
        ]
        .concat();
        match rustix::fs::statat(&self.broker.proc, own_thread, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            _ => Err(Errno::ACCESS),
        }
    }
}

pub fn is_procfs(file: impl AsFd) -> Result<bool> {
    Ok(rustix::fs::fstatfs(file)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

/// Where a symlink leads.
enum Link {
    Text(Vec<u8>),
    /// A link in `/proc/PID`, which leads to a file whatever its text says.
    Magic(Object),
}

struct Walk<'a> {
    request: &'a Request<'a>,
    access: Access,
    symlinks: u32,
}

impl Walk<'_> {
    fn entry(&mut self, name: &Name) -> Result<Entry> {
        if let Some(absolute) = self.request.absolute(name) {
            let (parent, last, slash) = split_last(&absolute);
            if let Ok(dir) = open_real(parent, OFlags::DIRECTORY) {
                let path = extended("/".into(), &absolute);
                return self.arrive(dir, (last, slash), path, Vec::new());
            }
        }
        let (dir, path) = match name.path.first() {
            None => return Err(Errno::NOENT),
            Some(b'/') => root()?,
            Some(_) => {
                let base = self.request.directory(name.base)?;
                let base = self.request.describe(base, self.access)?;
                (base.fd, base.path)
            }
        };
        self.descend(dir, path, &name.path, Vec::new())
    }

    /// Walks from `dir`, whose real path is `at`, to the last component of `text`.
    fn descend(
        &mut self,
        mut dir: OwnedFd,
        mut at: PathBuf,
        text: &[u8],
        mut aliases: Vec<PathBuf>,
    ) -> Result<Entry> {
        let (parents, last, slash) = split_last(text);
        let mut ahead = parents.to_vec();
        if text.starts_with(b"/") {
            (dir, at) = root()?;
        }
        let goal = |at: &Path, ahead: &[u8]| extended(extended(at.into(), ahead), last);
        while let Some(start) = ahead.iter().position(|&byte| byte != b'/') {
            let end = ahead[start..]
                .find_byte(b'/')
                .map_or(ahead.len(), |length| start + length);
            let component = &ahead[start..end];
            let link = match rustix::fs::openat(&dir, component, DIRECTORY, Mode::empty()) {
                Ok(child) => {
                    (dir, at) = (child, extended(at, component));
                    ahead.drain(..end);
                    continue;
                }
                Err(Errno::NOTDIR) => self.read_link(&dir, &at, component),
                Err(errno) => self.own_descriptor(&at, component, errno).map(Link::Magic),
            };
            let link = link.map_err(|errno| {
                self.request
                    .dead_end(self.access, &at, &goal(&at, &ahead), errno)
            })?;
            if last != b".." && !ahead.split_str("/").any(|component| component == b"..") {
                aliases.push(goal(&at, &ahead));
            }
            match link {
                Link::Magic(object) => {
                    (dir, at) = (object.fd, object.path);
                    ahead.drain(..end);
                }
                Link::Text(target) => {
                    if target.starts_with(b"/") {
                        (dir, at) = root()?;
                    }
                    ahead.splice(..end, target);
                    // One symlink is usual, as for `/lib`, and a second is not.
                    let (rest, how) = (
                        ahead.trim_start_with(|c| c == '/'),
                        ResolveFlags::NO_SYMLINKS,
                    );
                    let flags = OFlags::PATH | OFlags::DIRECTORY;
                    if let Ok(parent) = rustix::fs::openat2(&dir, rest, flags, Mode::empty(), how) {
                        (dir, at) = (parent, extended(at, rest));
                        break;
                    }
                }
            }
        }
        self.arrive(dir, (last, slash), extended(at, last), aliases)
    }

    /// Ends a walk at the component `last` of `dir`.
    fn arrive(
        &self,
        dir: OwnedFd,
        (last, slash): (&[u8], bool),
        mut path: PathBuf,
        mut aliases: Vec<PathBuf>,
    ) -> Result<Entry> {
        self.request.respell(self.access, &mut path, &mut aliases)?;
        self.request.keep_out_of_broker(&path)?;
        if let Some(parent) = path.parent().filter(|_| !matches!(last, b"." | b"..")) {
            self.request.check_unmoved(&dir, parent)?;
        }
        Ok(Entry {
            dir,
            name: last.to_vec(),
            slash,
            path,
            aliases,
        })
    }

    /// Looks at what has the name, and follows it while it is a symlink.
    fn finish(&mut self, mut entry: Entry, follow: bool, creating: bool) -> Result<Lookup> {
        let mut needs_directory = false;
        let object = loop {
            let parent = entry.path.parent().unwrap_or(&entry.path).to_owned();
            if creating && entry.slash && !entry.is_dots() {
                // The kernel checks first that the directory can be searched.
                rustix::fs::statat(&entry.dir, c".", AtFlags::empty())?;
                return Err(Errno::ISDIR);
            }
            needs_directory |= entry.slash;
            let flags = OFlags::PATH | OFlags::NOFOLLOW;
            let fd = match rustix::fs::openat(&entry.dir, &entry.name[..], flags, Mode::empty()) {
                Ok(fd) => fd,
                Err(Errno::NOENT) => return Ok(Lookup::Missing(entry)),
                Err(errno) => {
                    let own = self.own_descriptor(&parent, &entry.name, errno);
                    let (request, path) = (self.request, &entry.path);
                    break own
                        .map_err(|errno| request.dead_end(self.access, &parent, path, errno))?;
                }
            };
            let stat = rustix::fs::fstat(&fd)?;
            if kind_of(&stat) != FileType::Symlink || !(follow || needs_directory) {
                self.request.check_unmoved(&fd, &entry.path)?;
                break Object {
                    fd,
                    stat,
                    path: entry.path,
                    tie: Tie::Named,
                    aliases: entry.aliases,
                };
            }
            let link = self.read_link(&entry.dir, &parent, &entry.name)?;
            entry.aliases.push(entry.path);
            match link {
                Link::Text(target) => {
                    entry = self.descend(entry.dir, parent, &target, entry.aliases)?
                }
                Link::Magic(mut object) => {
                    object.aliases.append(&mut entry.aliases);
                    break object;
                }
            }
        };
        if needs_directory && object.kind() != FileType::Directory {
            return Err(Errno::NOTDIR);
        }
        Ok(Lookup::Found(object))
    }

    /// A process that is not dumpable can look into its own `/proc/PID/fd`, and the broker cannot.
    /// Finds `name` there by other means, if that is why its lookup in `at` gave `errno`.
    fn own_descriptor(&self, at: &Path, name: &[u8], errno: Errno) -> Result<Object> {
        let request = self.request;
        let number = name.to_str().ok().and_then(|name| name.parse().ok());
        match number.filter(|_| errno == Errno::ACCESS) {
            Some(number) if at == Path::new(&format!("/proc/{}/fd", request.process()?)) => {
                let fd = request.descriptor(number).map_err(|_| Errno::NOENT)?;
                request.describe(fd, self.access)
            }
            _ => Err(errno),
        }
    }

    /// Reads the symlink `name` in `dir`, as the caller would see it. `ENOTDIR` if it is none.
    fn read_link(&mut self, dir: &OwnedFd, at: &Path, name: &[u8]) -> Result<Link> {
        let request = self.request;
        let text = rustix::fs::readlinkat(dir, name, Vec::new()).map_err(|errno| {
            if errno == Errno::INVAL {
                Errno::NOTDIR
            } else {
                errno
            }
        })?;
        self.symlinks += 1;
        if self.symlinks > MOST_SYMLINKS {
            return Err(Errno::LOOP);
        }
        if !is_procfs(dir)? {
            return Ok(Link::Text(text.into_bytes()));
        }
        if at == Path::new("/proc") {
            return Ok(Link::Text(match name {
                b"self" => request.process()?.to_string().into(),
                b"thread-self" => format!("{}/task/{}", request.process()?, request.thread).into(),
                _ => text.into_bytes(),
            }));
        }
        // A `/proc` that the host has mounted elsewhere shows the broker under another number.
        if !at.starts_with("/proc") {
            return Err(Errno::ACCESS);
        }
        request.keep_out_of_broker(at)?;
        request
            .describe(
                rustix::fs::openat(dir, name, OFlags::PATH, Mode::empty())?,
                self.access,
            )
            .map(Link::Magic)
    }
}

fn root() -> Result<(OwnedFd, PathBuf)> {
    Ok((open_real(b"/", OFlags::DIRECTORY)?, "/".into()))
}
