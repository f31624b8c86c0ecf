//! Performs each call on a shadow. A name is resolved only to learn its path: what is then changed is
//! reached from the root of the shadow's mount, and so is never the host's.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_policy::Access;
use cordon_workspace::Intent;
use cordon_workspace::git::guard::Act;
use cordon_workspace::held::files::{copy_at, copy_file};
use cordon_workspace::held::shadow::VIEW;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::mounter::Mounter;
use super::shadows::{Shadow, Shadows};
use super::top;
use crate::call::{Alteration, Call, Name, Node, Subject};
use crate::journal::errno;
use crate::judge::Change;
use crate::metadata;
use crate::moves::rename_end;
use crate::object::{Entry, Lookup, Object, Tie, kind_of};
use crate::request::{Reply, Request};

/// `None` if the call is not one that can be held.
type Outcome = Result<Option<Reply>>;

const DONE: Outcome = Ok(Some(Reply::Done));

/// A path that is held, and the top of its shadow.
struct Spot {
    top: PathBuf,
    path: PathBuf,
}

struct Calls<'a> {
    request: &'a Request<'a>,
    shadows: &'a mut Shadows,
}

pub fn handle(request: &Request<'_>, call: Call) -> Outcome {
    let held = request.hold_names_alone()?;
    let mut shadows = request.broker.holder.lock();
    let mut calls = Calls {
        request,
        shadows: &mut shadows,
    };
    match call {
        Call::Open { name, flags, mode } => calls.open(&name, flags, mode),
        Call::Make { name, node } => calls.make(&name, &node),
        Call::Remove { name, flags } => calls.remove(&name, flags),
        Call::Rename { from, to, flags } => calls.rename(&from, &to, flags),
        Call::Link { from, to } => calls.link(&from, &to),
        Call::Alter { subject, change } if !matches!(change, Alteration::Flags { .. }) => {
            let Some(object) = calls.counterpart(&subject)? else {
                return Ok(None);
            };
            // Truncating waits for whoever has a lease on the file.
            drop((shadows, held));
            metadata::perform(&object, false, &change).and(DONE)
        }
        _ => Ok(None),
    }
}

impl Spot {
    fn is_top(&self) -> bool {
        self.top == self.path
    }
}

impl Calls<'_> {
    fn spot(&self, path: &Path, aliases: &[PathBuf], is_link: bool) -> Option<Spot> {
        let (holder, scene) = (&self.request.broker.holder, self.request.scene());
        let top = holder.top_of(scene, path, is_link)?;
        let is_refused = |alias: &PathBuf| {
            scene.view.refuses_alias(Access::Write, alias).is_some()
                && !holder.rules(scene).firm.write(alias).allowed
        };
        let path = path.to_owned();
        (!aliases.iter().any(is_refused)).then_some(Spot { top, path })
    }

    /// Gives `spot` a shadow, and says whether that could be done.
    fn cover(&mut self, spot: &Spot) -> Result<bool> {
        let request = self.request;
        request.check_waiting()?;
        let paths = [spot.top.as_path()].into_iter();
        request.worker.names_lock.check(paths)?;
        let holder = &request.broker.holder;
        let opened = holder.open(self.shadows, request.scene(), &spot.top, |_| Ok(()));
        Ok(opened.is_ok())
    }

    /// As [`Self::spot`], with its shadow.
    fn covered(&mut self, path: &Path, aliases: &[PathBuf], is_link: bool) -> Result<Option<Spot>> {
        match self.spot(path, aliases, is_link) {
            Some(spot) => Ok(self.cover(&spot)?.then_some(spot)),
            None => Ok(None),
        }
    }

    fn shadow(&mut self, spot: &Spot) -> Result<(&mut Shadow, &mut Mounter)> {
        let shadow = self.shadows.all.get_mut(&spot.top).ok_or(Errno::NOENT)?;
        Ok((shadow, &mut self.shadows.mounter))
    }

    fn mount(&self, spot: &Spot) -> Result<&OwnedFd> {
        let shadow = self.shadows.all.get(&spot.top);
        shadow.and_then(|it| it.mount.as_ref()).ok_or(Errno::NOENT)
    }

    /// The folder that holds `spot` in its shadow, and its name there.
    fn parent(&mut self, spot: &Spot) -> Result<(OwnedFd, OsString)> {
        if spot.is_top() {
            let (dir, name) = self.shadow(spot)?.0.folder.at(VIEW);
            return Ok((rustix::io::fcntl_dupfd_cloexec(dir, 0)?, name.into()));
        }
        let rest = spot
            .path
            .strip_prefix(&spot.top)
            .map_err(|_| Errno::INVAL)?;
        let (folder, name) = rest.parent().zip(rest.file_name()).ok_or(Errno::INVAL)?;
        let dir = rustix::fs::openat2(
            self.mount(spot)?,
            Path::new(".").join(folder),
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH | ResolveFlags::NO_XDEV,
        )?;
        Ok((dir, name.into()))
    }

    /// Has `make` give something the name of `spot`.
    fn put(
        &mut self,
        spot: &Spot,
        is_dir: bool,
        make: impl FnOnce((BorrowedFd<'_>, &OsStr)) -> io::Result<()>,
    ) -> Result<()> {
        let request = self.request;
        let _umask = request.adopt_umask()?;
        if spot.is_top() {
            return top::put(request, self.shadow(spot)?, is_dir, make);
        }
        let (dir, name) = self.parent(spot)?;
        let shadow = self.shadow(spot)?.0;
        let recorded = shadow.record(request.scene(), &spot.path, is_dir);
        recorded
            .and_then(|()| make((dir.as_fd(), &name)))
            .map_err(errno)
    }

    fn unlink(&mut self, spot: &Spot, flags: AtFlags) -> Result<()> {
        if spot.is_top() {
            return top::remove(self.request, self.shadow(spot)?, flags);
        }
        let (dir, name) = self.parent(spot)?;
        rustix::fs::unlinkat(dir, name, flags)
    }

    fn open(&mut self, name: &Name, flags: OFlags, mode: Mode) -> Outcome {
        let creates = flags.contains(OFlags::CREATE);
        let is_exclusive = creates && flags.contains(OFlags::EXCL);
        let follows = !flags.contains(OFlags::NOFOLLOW) && !is_exclusive;
        let (path, aliases) = match self.request.lookup(name, follows, creates, Access::Write)? {
            Lookup::Missing(entry) => (entry.path, entry.aliases),
            Lookup::Found(it) if it.tie == Tie::Named && it.kind() != FileType::Directory => {
                (it.path, it.aliases)
            }
            Lookup::Found(_) => return Ok(None),
        };
        let Some(spot) = self.covered(&path, &aliases, false)? else {
            return Ok(None);
        };
        // Whoever has a lease on the file must not be waited for under the lock.
        let how = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
        let again = how.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW);
        let reopen = |it: &OwnedFd| rustix::fs::open(it.as_raw_fd().to_string(), again, mode);
        let mut made = None;
        let file = if !spot.is_top() {
            self.put(&spot, false, |(dir, name)| {
                made = Some(rustix::fs::openat(dir, name, how | OFlags::NOFOLLOW, mode)?);
                Ok(())
            })?;
            made.ok_or(Errno::NOENT)?
        } else if self.mount(&spot).is_ok() && is_exclusive {
            return Err(Errno::EXIST);
        } else if self.mount(&spot).is_ok() || !creates {
            reopen(self.mount(&spot)?)?
        } else {
            self.put(&spot, false, |(dir, name)| {
                let flags = OFlags::CREATE | OFlags::EXCL;
                made = Some(rustix::fs::openat(dir, name, flags, mode)?);
                Ok(())
            })?;
            // The command's descriptor has to be of the mount, and a new file opens whatever its mode.
            let made = made.ok_or(Errno::NOENT)?;
            let wanted = Mode::from_raw_mode(rustix::fs::fstat(&made)?.st_mode);
            rustix::fs::fchmod(&made, Mode::RUSR | Mode::WUSR)?;
            let file = reopen(self.mount(&spot)?);
            rustix::fs::fchmod(&made, wanted).and(file)?
        };
        rustix::fs::fcntl_setfl(&file, flags)?;
        let close_on_exec = flags.contains(OFlags::CLOEXEC);
        Ok(Some(Reply::File {
            file,
            close_on_exec,
        }))
    }

    fn make(&mut self, name: &Name, node: &Node) -> Outcome {
        let entry = self.request.entry(name, Access::Write)?;
        let is_link = matches!(node, Node::Symlink(_));
        if entry.is_dots() || matches!(node, Node::Special(..)) || is_link && entry.slash {
            return Ok(None);
        }
        let is_pretended = |shadow: &Shadow| shadow.is_pretended;
        if entry.occupant()?.is_some()
            && !self.shadows.all.get(&entry.path).is_some_and(is_pretended)
        {
            return Ok(None);
        }
        let Some(spot) = self.covered(&entry.path, &entry.aliases, is_link)? else {
            return Ok(None);
        };
        self.put(&spot, !is_link, |(dir, name)| match node {
            Node::Symlink(target) => Ok(rustix::fs::symlinkat(&target[..], dir, name)?),
            Node::Directory(mode) => Ok(rustix::fs::mkdirat(dir, name, *mode)?),
            Node::Special(..) => Err(Errno::PERM.into()),
        })?;
        DONE
    }

    fn remove(&mut self, name: &Name, flags: AtFlags) -> Outcome {
        let (request, scene) = (self.request, self.request.scene());
        let entry = request.entry(name, Access::Write)?;
        let kind = kind_of(&entry.occupant()?.ok_or(Errno::NOENT)?);
        if entry.is_dots() || entry.slash && kind != FileType::Directory {
            return Ok(None);
        }
        let Some(spot) = self.spot(&entry.path, &entry.aliases, kind == FileType::Symlink) else {
            // Keys that are held go with the configuration of a nested repository.
            let Shadows { all, mounter, .. } = &mut *self.shadows;
            if let Some(shadow) = all.get_mut(&entry.path)
                && shadow.note.keys.is_some()
                && scene.guard.allows(Act::Leave, &entry.path, scene.journal)
            {
                shadow.unmount(mounter).map_err(errno)?;
                shadow.set_settings(&[], mounter).map_err(errno)?;
            }
            return Ok(None);
        };
        let rules = request.broker.holder.rules(scene);
        let is_nested = rules.is_nested(scene, &spot.top);
        // `rm -r` climbs back by `..`, and would not know the folder if a mount had come over it.
        let is_walking = name.base != libc::AT_FDCWD
            && (kind == FileType::Directory || !spot.is_top())
            && !self.shadows.all.contains_key(&spot.top);
        if !(is_nested && is_walking) && self.cover(&spot)? {
            self.unlink(&spot, flags)?;
        } else if is_nested {
            let unlink = || rustix::fs::unlinkat(&entry.dir, entry.spelt(), flags);
            request.recorded(Intent::Remove(&entry.path), unlink)?;
        } else {
            return Ok(None);
        }
        DONE
    }

    /// Into a shadow or out of one, a file is copied and then removed.
    fn rename(&mut self, from: &Name, to: &Name, flags: RenameFlags) -> Outcome {
        let request = self.request;
        let (from, to) = (rename_end(request, from)?, rename_end(request, to)?);
        if from.is_dots() || to.is_dots() || !RenameFlags::NOREPLACE.contains(flags) {
            return Ok(None);
        }
        let (Some(moved), replaced) = (from.occupant()?, to.occupant()?) else {
            return Ok(None);
        };
        let kind = kind_of(&moved);
        let spot = |end: &Entry| self.spot(&end.path, &end.aliases, kind == FileType::Symlink);
        let (source, target) = (spot(&from), spot(&to));
        let ends = || source.iter().chain(&target);
        match kind {
            _ if ends().next().is_none() => return Ok(None),
            _ if replaced.is_some() && !flags.is_empty() => return Err(Errno::EXIST),
            // `mv` then copies it, and each file is judged as it is made.
            FileType::Directory if !ends().any(Spot::is_top) => return Err(Errno::XDEV),
            FileType::RegularFile | FileType::Symlink if !from.slash && !to.slash => {}
            _ => return Ok(None),
        }
        if from.path == to.path {
            return DONE;
        } else if request.broker.holder.is_hidden(&moved) {
            return Ok(None);
        }
        if source.is_none() {
            request.permit_removal(&from, &moved)?;
        }
        if target.is_none() {
            request.permit(Change::Move(kind), &to.path, &to.aliases)?;
            replaced.map_or(Ok(()), |stat| request.permit_removal(&to, &stat))?;
        }
        let on_host = [from.path.as_path(), to.path.as_path()].into_iter();
        let on_host = on_host.filter(|path| request.broker.view.place_of(path).is_none());
        request.worker.names_lock.check(on_host)?;
        for spot in ends() {
            if !self.cover(spot)? {
                return Ok(None);
            }
        }
        let (dir, name) = match &source {
            Some(spot) => self.parent(spot)?,
            None => (
                rustix::io::fcntl_dupfd_cloexec(&from.dir, 0)?,
                OsStr::from_bytes(&from.name).to_owned(),
            ),
        };
        let file = (dir.as_fd(), name.as_os_str());
        match (&source, &target) {
            (Some(source), Some(target)) if source.top == target.top => {
                let rename = |(to, new): (BorrowedFd<'_>, &OsStr)| -> io::Result<()> {
                    Ok(rustix::fs::renameat(&dir, &name, to, new)?)
                };
                return self.put(target, false, rename).and(DONE);
            }
            (_, Some(target)) => self.put(target, false, |place| copy_at(file, place))?,
            (_, None) => request.recorded(Intent::Remove(&to.path), || {
                copy_at(file, (to.dir.as_fd(), OsStr::from_bytes(&to.name))).map_err(errno)
            })?,
        }
        match &source {
            Some(spot) => self.unlink(spot, AtFlags::empty())?,
            None => request.recorded(Intent::Remove(&from.path), || {
                rustix::fs::unlinkat(&dir, &name, AtFlags::empty())
            })?,
        }
        DONE
    }

    /// The new name gets a copy, which serves those who link a finished file into its place.
    fn link(&mut self, from: &Subject, to: &Name) -> Outcome {
        let request = self.request;
        let object = request.object(from)?;
        let entry = crate::entries::vacancy(request, to, FileType::RegularFile)?;
        if object.kind() != FileType::RegularFile || entry.is_dots() {
            return Ok(None);
        }
        request.permit_read(&object)?;
        let Some(spot) = self.covered(&entry.path, &entry.aliases, false)? else {
            return Ok(None);
        };
        let flags = OFlags::RDONLY | OFlags::NONBLOCK;
        let file = File::from(rustix::fs::open(object.handle(), flags, Mode::empty())?);
        self.put(&spot, false, |place| copy_file(file, place))?;
        DONE
    }

    /// What stands in a shadow for the file that a call is about.
    fn counterpart(&mut self, subject: &Subject) -> Result<Option<Object>> {
        let object = self.request.object(subject)?;
        let is_link = object.kind() == FileType::Symlink;
        if object.tie != Tie::Named {
            return Ok(None);
        }
        let Some(spot) = self.covered(&object.path, &object.aliases, is_link)? else {
            return Ok(None);
        };
        let (dir, name) = self.parent(&spot)?;
        let fd = rustix::fs::openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())?;
        let stat = rustix::fs::fstat(&fd)?;
        Ok(Some(Object { fd, stat, ..object }))
    }
}
