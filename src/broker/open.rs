//! Opening files.

use std::os::fd::OwnedFd;
use std::path::Path;

use cordon_policy::{Access, Backing, Reads};
use cordon_workspace::Intent;
use cordon_workspace::git::guard::Act;
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::call::Name;
use super::hard_links::ATTEMPTS;
use super::judge::Change;
use super::object::{Entry, Lookup, Object, Tie};
use super::request::{Reply, Request};
use super::{paths, resolve, spelling};

/// `O_TMPFILE` without the `O_DIRECTORY` that is part of it.
const UNNAMED: OFlags = OFlags::TMPFILE.difference(OFlags::DIRECTORY);

#[derive(Clone, Copy)]
struct How(OFlags);

impl How {
    fn has(self, flags: OFlags) -> bool {
        self.0.contains(flags)
    }

    fn access_mode(self) -> OFlags {
        self.0 & OFlags::ACCMODE
    }

    /// Landlock checks such an open as a write on every kernel, so it may be resumed: whatever
    /// its path has become, it opens nothing that the walls don't grant.
    fn is_for_writing(self) -> bool {
        [OFlags::WRONLY, OFlags::RDWR].contains(&self.access_mode())
    }

    fn alters(self) -> bool {
        self.access_mode() != OFlags::RDONLY || self.has(OFlags::TRUNC)
    }

    fn is_exclusive(self) -> bool {
        self.has(OFlags::CREATE | OFlags::EXCL)
    }

    fn follows(self) -> bool {
        !self.has(OFlags::NOFOLLOW) && !self.is_exclusive()
    }

    fn reply(self, file: OwnedFd) -> Reply {
        Reply::File {
            file,
            close_on_exec: self.has(OFlags::CLOEXEC),
        }
    }
}

pub fn open(request: &Request<'_>, name: &Name, flags: OFlags, mode: Mode) -> Result<Reply> {
    let how = How(flags);
    let only_reads = !how.alters() && !flags.intersects(OFlags::CREATE | UNNAMED);
    if only_reads && request.broker.reads != Reads::Exact {
        return watch(request, name, how);
    }
    if how.has(OFlags::CREATE | OFlags::DIRECTORY)
        || how.has(UNNAMED) && (!how.has(OFlags::DIRECTORY) || how.access_mode() == OFlags::RDONLY)
    {
        return Err(Errno::INVAL);
    }
    let access = if only_reads {
        Access::Read
    } else {
        Access::Write
    };
    let mut copy = None;
    for _ in 0..ATTEMPTS {
        let name = copy.as_ref().unwrap_or(name);
        let held = request.hold_names()?;
        let found = request.lookup(name, how.follows(), how.has(OFlags::CREATE), access)?;
        request.check_waiting()?;
        match found {
            Lookup::Missing(entry) if !how.has(OFlags::CREATE) => {
                return Err(missing(request, &entry, access));
            }
            Lookup::Missing(entry) => match create(request, &entry, how, mode) {
                Err(Errno::EXIST) if !how.is_exclusive() => {}
                result => return result,
            },
            Lookup::Found(dir) if how.has(UNNAMED) => {
                return create_unnamed(request, &dir, how, mode);
            }
            Lookup::Found(object) => {
                if let Some(host) = request.broker.host.as_ref().filter(|_| only_reads)
                    && let Some(file) = host.stand_in(&object.path)
                {
                    return file.map(|file| how.reply(file));
                }
                request.permit_device(&object, access)?;
                if let Some(reply) = admit(request, &object, how)? {
                    return Ok(reply);
                }
                if how.alters() && request.is_linked_outside(&object)? {
                    drop(held);
                    copy = Some(request.copy_up(&object)?);
                    continue;
                }
                let open = || {
                    drop(held);
                    reopen(request, &object, how).map(|file| how.reply(file))
                };
                return if how.alters() && object.kind() == FileType::RegularFile {
                    request.recorded_on(&object, Intent::Write, open)
                } else {
                    open()
                };
            }
        }
    }
    Err(Errno::AGAIN)
}

/// Looks at a read, and leaves it to the kernel if it has found the file and no rule refuses it.
/// A lookup that fails here is never tried again there, where it might succeed.
fn watch(request: &Request<'_>, name: &Name, how: How) -> Result<Reply> {
    let broker = request.broker;
    if let Some(absolute) = request.absolute(name)
        && !broker.aliases.any_hidden()
        && let path = paths::extended("/".into(), &absolute)
        && !spelling::is_ambiguous(&path)
        && broker.view.read(&path).allowed
        && broker.view.would_refuse(Access::Read, &path).is_none()
    {
        // Asking for a directory spares a descriptor: of a file, the kernel says that it is none.
        match paths::open_real(&absolute, OFlags::DIRECTORY) {
            Ok(_) | Err(Errno::NOTDIR) => return Ok(Reply::Resume),
            Err(Errno::NOENT) => return Err(Errno::NOENT),
            Err(_) => {}
        }
    }
    match request.lookup(name, how.follows(), false, Access::Read)? {
        Lookup::Found(object) => request.permit_read(&object).map(|()| Reply::Resume),
        Lookup::Missing(entry) => Err(missing(request, &entry, Access::Read)),
    }
}

fn missing(request: &Request<'_>, entry: &Entry, access: Access) -> Errno {
    request.dead_end(
        access,
        entry.path.parent().unwrap_or(&entry.path),
        &entry.path,
        Errno::NOENT,
    )
}

/// Whether the walls let the caller open `path` for writing by itself.
fn is_granted(request: &Request<'_>, path: &Path) -> bool {
    match request.broker.view.place_of(path) {
        Some(place) if place.backing == Backing::Kernel => {
            // The host's terminals are among the sandbox's.
            request.broker.host.is_none()
                || !path.as_os_str().as_encoded_bytes().starts_with(b"/dev/pt")
        }
        place => place.is_some_and(|place| place.is_plain),
    }
}

fn create(request: &Request<'_>, entry: &Entry, how: How, mode: Mode) -> Result<Reply> {
    let exclusive = how.is_exclusive();
    request.permit(Change::Create { exclusive }, &entry.path, &entry.aliases)?;
    if how.is_for_writing() && is_granted(request, &entry.path) {
        return Ok(Reply::Resume);
    }
    let _umask = request.adopt_umask()?;
    // `O_EXCL` opens nothing that has appeared since the lookup, and follows no symlink.
    let open = || rustix::fs::openat(&entry.dir, &entry.name[..], how.0 | OFlags::EXCL, mode);
    request
        .recorded(Intent::Create(&entry.path), open)
        .map(|file| how.reply(file))
}

fn create_unnamed(request: &Request<'_>, dir: &Object, how: How, mode: Mode) -> Result<Reply> {
    if dir.kind() != FileType::Directory {
        return Err(Errno::NOTDIR);
    }
    // The host's `/tmp` may not be changed itself, and still takes new files.
    let inside = Some(dir.path.join("#unnamed")).filter(|path| request.is_claim(path));
    request.permit(
        Change::Alter,
        inside.as_ref().unwrap_or(&dir.path),
        &dir.aliases,
    )?;
    let _umask = request.adopt_umask()?;
    rustix::fs::openat(&dir.fd, c".", how.0, mode).map(|file| how.reply(file))
}

/// Decides on opening a file that exists. Returns a reply if the broker need not open it.
fn admit(request: &Request<'_>, object: &Object, how: How) -> Result<Option<Reply>> {
    let is_directory = object.kind() == FileType::Directory;
    if how.is_exclusive() {
        // "It exists" would pass for success with a hidden file, whose mask has its name.
        request.permit_read(object)?;
        return Err(Errno::EXIST);
    } else if is_directory && (how.alters() || how.has(OFlags::CREATE)) {
        return Err(Errno::ISDIR);
    } else if how.has(OFlags::DIRECTORY) && !is_directory {
        return Err(Errno::NOTDIR);
    } else if object.kind() == FileType::Symlink {
        return Err(Errno::LOOP);
    }
    if how.alters() {
        // `/dev/stdout` and the like, which the walls grant wherever the file is.
        let is_output = || {
            request
                .broker
                .stdio
                .find(&object.stat)
                .is_some_and(|stream| stream.writable)
        };
        if how.is_for_writing() && is_output() {
            return Ok(Some(Reply::Resume));
        }
        request.permit_alteration(object, Act::Write)?;
        if how.is_for_writing() && object.tie == Tie::Named && is_granted(request, &object.path) {
            return Ok(Some(Reply::Resume));
        }
    }
    if how.access_mode() != OFlags::WRONLY {
        request.permit_read(object)?;
    }
    // In a `/proc` that the host has mounted elsewhere, the broker's entries cannot be told apart.
    if object.stat.st_blocks == 0
        && !object.path.starts_with("/proc")
        && resolve::is_procfs(&object.fd)?
    {
        return Err(Errno::ACCESS);
    }
    Ok(None)
}

/// Opens the very file that was judged.
fn reopen(request: &Request<'_>, object: &Object, how: How) -> Result<OwnedFd> {
    let flags = how.0.difference(OFlags::CREATE | OFlags::NOFOLLOW) | OFlags::NOCTTY;
    let open = |path: &str| rustix::fs::openat(CWD, path, flags, Mode::empty());
    match object.kind() {
        FileType::Fifo if !how.has(OFlags::NONBLOCK) => request.blocking(|| open(&object.handle())),
        FileType::CharacterDevice if object.stat.st_rdev == rustix::fs::makedev(5, 0) => {
            match request.own_terminal()? {
                Some(terminal) => open(&terminal),
                None => open(&object.handle()),
            }
        }
        FileType::CharacterDevice if object.stat.st_rdev == rustix::fs::makedev(5, 2) => {
            let master = open(&object.handle())?;
            let host = request.broker.host.as_ref();
            host.map_or(Ok(()), |host| host.note_terminal(&master))?;
            Ok(master)
        }
        _ => open(&object.handle()),
    }
}
