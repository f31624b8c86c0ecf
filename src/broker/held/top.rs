//! Makes, replaces and removes the top of a shadow, which is a mount point.
//!
//! These are the only changes that holding makes on the host: an empty placeholder where there is
//! nothing to mount on, a removal that the rules allow, and the return of a file so removed.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use cordon_workspace::Intent;
use cordon_workspace::held::files::{self, copy_at};
use cordon_workspace::held::shadow::{ASIDE, VIEW};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::mounter::Mounter;
use super::rules::Scene;
use super::shadows::{Shadow, locate, tree_around};
use crate::journal::errno;
use crate::object::kind_of;
use crate::request::Request;

impl Request<'_> {
    pub fn scene(&self) -> Scene<'_> {
        Scene {
            view: &self.broker.view,
            guard: &self.broker.guard,
            journal: &self.broker.journal,
        }
    }
}

/// Has `make` put something in the place of the view, and mounts that.
pub fn put(
    request: &Request<'_>,
    (shadow, mounter): (&mut Shadow, &mut Mounter),
    is_dir: bool,
    make: impl FnOnce((BorrowedFd<'_>, &OsStr)) -> io::Result<()>,
) -> Result<()> {
    let top = shadow.note.path.clone();
    let (parent, name) = top.parent().zip(top.file_name()).ok_or(Errno::INVAL)?;
    let dir = locate(parent)?;
    let present = match rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => None,
        stat => Some(kind_of(&stat?)),
    };
    match present {
        Some(FileType::Directory) if !is_dir => return Err(Errno::ISDIR),
        Some(_) if is_dir => return Err(Errno::EXIST),
        _ if shadow.mount.is_none() => shadow.folder.remove(VIEW),
        _ => {}
    }
    make(shadow.folder.at(VIEW)).map_err(errno)?;
    shadow.unmount(mounter).map_err(errno)?;
    if present.is_none() {
        let returns = shadow.has_aside && !is_dir;
        (shadow.note.is_placeholder, shadow.is_over_nothing) = (!returns, !returns);
        let rules = request.broker.holder.rules(request.scene());
        shadow.note.new_folders = rules.new_folders(request.scene(), &top);
        shadow.folder.save(&shadow.note).map_err(errno)?;
        let (mode, flags) = (Mode::from_raw_mode, OFlags::CREATE | OFlags::EXCL);
        let made = match is_dir {
            true => request.recorded(Intent::CreateDir(&top), || {
                rustix::fs::mkdirat(&dir, name, mode(0o777))
            }),
            false => request.recorded(Intent::Create(&top), || match returns {
                true => copy_at(shadow.folder.at(ASIDE), (dir.as_fd(), name)).map_err(errno),
                false => rustix::fs::openat(&dir, name, flags, mode(0o666)).map(drop),
            }),
        };
        made.inspect_err(|_| shadow.folder.remove(VIEW))?;
    }
    shadow.is_pretended = false;
    shadow.mount(mounter).map_err(errno)
}

/// Removes the view, as `unlinkat` would with `flags`.
pub fn remove(
    request: &Request<'_>,
    (shadow, mounter): (&mut Shadow, &mut Mounter),
    flags: AtFlags,
) -> Result<()> {
    let (holder, scene) = (&request.broker.holder, request.scene());
    let top = shadow.note.path.clone();
    let mount = shadow.mount.as_ref().ok_or(Errno::NOENT)?;
    let is_dir = kind_of(&rustix::fs::fstat(mount)?) == FileType::Directory;
    let may_remove = holder.rules(scene).may_remove(scene, &top);
    let is_real = may_remove || shadow.is_over_nothing;
    match (is_dir, flags.contains(AtFlags::REMOVEDIR)) {
        (true, false) => return Err(Errno::ISDIR),
        (false, true) => return Err(Errno::NOTDIR),
        (true, true) if !crate::paths::list(mount)?.is_empty() => return Err(Errno::NOTEMPTY),
        // The empty mount has to go on hiding what the host keeps.
        (true, true) if !is_real => return Err(Errno::BUSY),
        _ => {}
    }
    shadow.unmount(mounter).map_err(errno)?;
    if !is_real {
        shadow.is_pretended = true;
        holder.has_pretended.store(true, SeqCst);
    } else if let Err(error) = remove_from_host(request, shadow, may_remove) {
        let _ = shadow.mount(mounter);
        return Err(errno(error));
    }
    shadow.folder.remove(VIEW);
    Ok(())
}

fn remove_from_host(request: &Request<'_>, shadow: &mut Shadow, is_whole: bool) -> io::Result<()> {
    let top: &Path = &shadow.note.path;
    let mut tree = tree_around(top)?;
    let all = files::walk(&mut tree, top, if is_whole { usize::MAX } else { 1 })?;
    let firm = &request.broker.holder.rules(request.scene()).firm;
    if !all.iter().all(|(path, _)| firm.write(path).allowed) {
        return Err(Errno::ACCESS.into());
    }
    for (path, node) in all.iter().rev() {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let dir = locate(parent)?;
        // Git replaces a file by removing it first, and the host is to keep the old one then.
        if path == top && !node.is_dir() && !(shadow.note.is_placeholder && node.size == 0) {
            copy_at((dir.as_fd(), name), shadow.folder.at(ASIDE))?;
            shadow.has_aside = true;
        }
        let flags = match node.is_dir() {
            true => AtFlags::REMOVEDIR,
            false => AtFlags::empty(),
        };
        let unlink = || rustix::fs::unlinkat(&dir, name, flags);
        request.recorded(Intent::Remove(path), unlink)?;
    }
    shadow.note.is_placeholder = false;
    shadow.folder.save(&shadow.note)
}
