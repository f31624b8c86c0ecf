//! Moves and links in an overlay's lower layer. The kernel refuses to rename a folder there.
//!
//! On that `EXDEV`, `mv` copies, but `git mv` and most programs fail. So the broker builds the folder
//! again out of hard links, which copies each file up, renames that, and removes the old one. Until
//! the rename nothing has changed, and after it no kill can lose a file.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_files::TEMPORARY_PREFIX;
use cordon_policy::Access;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Stat, Timespec, Timestamps,
};
use rustix::io::{Errno, Result};

use super::object::{Entry, Object, kind_of};
use super::request::Request;
use super::walk::{self, Unlistable};

/// Does a permitted rename that the kernel has answered with `EXDEV`.
pub fn rename(request: &Request<'_>, from: &Entry, to: &Entry, flags: RenameFlags) -> Result<()> {
    let view = &request.broker.view;
    // An overlay of the host's has a journal, which could not follow these steps.
    let is_ours = |end: &Entry| view.draft.holds(&end.path) || view.place_of(&end.path).is_some();
    let is_overlay =
        rustix::fs::fstatfs(&from.dir)?.f_type as u32 == libc::OVERLAYFS_SUPER_MAGIC as u32;
    if !(is_overlay && is_ours(from) && is_ours(to)) {
        return Err(Errno::XDEV);
    }
    let give_name = |copy: &Path, to: &Entry, flags| {
        rustix::fs::renameat_with(&to.dir, copy, &to.dir, &to.name[..], flags)
    };
    if !flags.contains(RenameFlags::EXCHANGE) {
        let folder = Folder::list(request, from)?;
        let copy = folder.rebuild_in(&to.dir)?;
        give_name(&copy, to, flags).inspect_err(|_| folder.remove(&to.dir, &copy))?;
        folder.remove(&from.dir, folder.name);
        return Ok(());
    }
    for end in [from, to] {
        if end.occupant()?.as_ref().map(kind_of) == Some(FileType::Directory) {
            let folder = Folder::list(request, end)?;
            let copy = folder.rebuild_in(&end.dir)?;
            folder.remove(&end.dir, folder.name);
            give_name(&copy, end, RenameFlags::empty())?;
        }
    }
    rustix::fs::renameat_with(&from.dir, from.spelt(), &to.dir, to.spelt(), flags)
}

/// A link copies a file of the lower layer up, which gives it another inode number. `git clone`
/// takes that for tampering and stops, but copies the file if it cannot make the link at all.
pub fn spare_git(request: &Request<'_>, linked: &Object, link: &Entry) -> Result<()> {
    if request.broker.view.draft.holds(&link.path)
        && link
            .occupant()?
            .is_some_and(|it| it.st_ino != linked.stat.st_ino)
        && request.identity().1.is_some_and(|name| name == "git")
    {
        rustix::fs::unlinkat(&link.dir, &link.name[..], AtFlags::empty())?;
        return Err(Errno::XDEV);
    }
    Ok(())
}

/// A folder and all that it holds.
struct Folder<'a> {
    dir: &'a OwnedFd,
    name: &'a Path,
    /// By their paths from the folder, parents first. The first is the folder itself.
    folders: Vec<(PathBuf, Stat)>,
    files: Vec<PathBuf>,
}

impl<'a> Folder<'a> {
    fn list(request: &Request<'_>, entry: &'a Entry) -> Result<Self> {
        let name = OsStr::from_bytes(&entry.name);
        let own = entry.occupant()?.ok_or(Errno::NOENT)?;
        if kind_of(&own) != FileType::Directory {
            return Err(Errno::XDEV);
        }
        let (mut folders, mut files) = (vec![(PathBuf::new(), own)], Vec::new());
        walk::beneath(entry.dir.as_fd(), name, Unlistable::Fail, |found| {
            // The lower layer may have gained a hidden file since the move was judged.
            let path = entry.path.join(found.relative);
            let verdict = request.broker.view.read(&path);
            if !verdict.allowed {
                return Err(request.refuse(Access::Write, &path, verdict.rule));
            } else if found.kind == FileType::Directory {
                let stat = rustix::fs::statat(found.dir, found.name, AtFlags::SYMLINK_NOFOLLOW)?;
                folders.push((found.relative.to_owned(), stat));
            } else {
                files.push(found.relative.to_owned());
            }
            Ok(true)
        })?;
        Ok(Self {
            dir: &entry.dir,
            name: Path::new(name),
            folders,
            files,
        })
    }

    /// Makes a likeness in `dir` that the kernel can rename, and returns its name.
    fn rebuild_in(&self, dir: &OwnedFd) -> Result<PathBuf> {
        let random = RandomState::new().hash_one(self.name);
        let copy = PathBuf::from(format!("{TEMPORARY_PREFIX}{random:016x}"));
        let built = self.open_up(self.dir, self.name).and_then(|()| {
            for (folder, _) in &self.folders {
                let (parent, name) = locate(dir, &copy, folder)?;
                rustix::fs::mkdirat(parent, name, Mode::RWXU)?;
            }
            for file in &self.files {
                let (old, name) = locate(self.dir, self.name, file)?;
                let (new, _) = locate(dir, &copy, file)?;
                rustix::fs::linkat(old, name, new, name, AtFlags::empty())?;
            }
            self.restore(dir, &copy)
        });
        if let Err(errno) = built {
            self.remove(dir, &copy);
            let _ = self.restore(self.dir, self.name);
            // Something is mounted in it. With `EXDEV`, `mv` would take the folder apart.
            return Err(if errno == Errno::XDEV {
                Errno::BUSY
            } else {
                errno
            });
        }
        self.restore(self.dir, self.name)?;
        Ok(copy)
    }

    /// Lets the owner into each folder beneath `top`.
    fn open_up(&self, dir: &OwnedFd, top: &Path) -> Result<()> {
        let mut shut = self.folders.iter();
        shut.try_for_each(|(folder, stat)| match stat.st_mode & 0o700 {
            0o700 => Ok(()),
            _ => rustix::fs::chmod(handle(&enter(dir, top, folder)?), Mode::RWXU),
        })
    }

    /// Gives the folders beneath `top` their modes and times.
    fn restore(&self, dir: &OwnedFd, top: &Path) -> Result<()> {
        for (folder, stat) in self.folders.iter().rev() {
            let time = |tv_sec, nanoseconds| Timespec {
                tv_sec,
                tv_nsec: nanoseconds as _,
            };
            let times = Timestamps {
                last_access: time(stat.st_atime, stat.st_atime_nsec),
                last_modification: time(stat.st_mtime, stat.st_mtime_nsec),
            };
            let folder = enter(dir, top, folder)?;
            rustix::fs::utimensat(CWD, handle(&folder), &times, AtFlags::empty())?;
            rustix::fs::chmod(handle(&folder), Mode::from_raw_mode(stat.st_mode))?;
        }
        Ok(())
    }

    /// Removes from beneath `top` what was listed. What has come since stays, with its folders.
    fn remove(&self, dir: &OwnedFd, top: &Path) {
        let _ = self.open_up(dir, top);
        let files = self.files.iter().map(|file| (file, AtFlags::empty()));
        let folders = self.folders.iter().rev();
        for (path, flags) in files.chain(folders.map(|(path, _)| (path, AtFlags::REMOVEDIR))) {
            let _ = locate(dir, top, path)
                .and_then(|(parent, name)| rustix::fs::unlinkat(parent, name, flags));
        }
    }
}

/// Opens the folder `inner` of `top` in `dir`, through no symlink and on no other mount.
fn enter(dir: &OwnedFd, top: &Path, inner: &Path) -> Result<OwnedFd> {
    let how = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let flags = OFlags::PATH | OFlags::DIRECTORY;
    rustix::fs::openat2(dir, top.join(inner), flags, Mode::empty(), how)
}

/// The folder that holds `inner` of `top`, and its name there.
fn locate<'a>(dir: &OwnedFd, top: &'a Path, inner: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
    match inner.parent().zip(inner.file_name()) {
        Some((parent, name)) => Ok((enter(dir, top, parent)?, name)),
        None => Ok((rustix::io::dup(dir)?, top.as_os_str())),
    }
}

/// A path that leads a worker thread to exactly this folder.
fn handle(folder: &OwnedFd) -> String {
    folder.as_raw_fd().to_string()
}
