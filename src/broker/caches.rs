//! Copy-on-write cache folders: those that are yet to be mounted, and hard links across their edges.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::PoisonError;

use cordon_policy::{Access, Rule};
use cordon_protocol::Channel;
use cordon_protocol::broker::Report;
use cordon_workspace::Intent;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::fs::{StatxAttributes, StatxFlags};
use rustix::io::{Errno, Result};
use rustix::process::PidfdFlags;

use super::hard_links::duplicate;
use super::object::{Entry, Inode, Object, Tie};
use super::request::{Reply, Request};

impl Request<'_> {
    /// If the vacant `path` is a cache folder or leads to one, has it made, and returns true.
    pub fn make_cache(&self, path: &Path) -> Result<bool> {
        let view = &self.broker.view;
        let is_wanted = view.leads_to_a_cache(path)
            && !view.leads_to_a_grant(path)
            && view.files.write(path).by_default;
        if is_wanted {
            self.provide(path)?;
        }
        Ok(is_wanted)
    }

    /// Fails if `path` lies in a cache folder that is still the host's: it has appeared there since
    /// the start. The error is `EROFS` if the call will find a mount when it is repeated.
    pub fn require_private(&self, path: &Path) -> Result<()> {
        match self.broker.view.cache_of(path) {
            Some(folder) if !is_mounted(folder) => self.provide(folder).and(Err(Errno::ROFS)),
            _ => Ok(()),
        }
    }

    fn provide(&self, path: &Path) -> Result<()> {
        let caches = &self.broker.caches;
        let _turn = (caches.mounting.lock()).unwrap_or_else(PoisonError::into_inner);
        let ask = || {
            let (answer, theirs) = Channel::pair()?;
            let own = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
            let request = Report::WantsCache {
                layer: caches.layer.clone(),
                path: path.into(),
            };
            (self.broker.supervisor).send(&request, &[theirs.as_fd(), own.as_fd()])?;
            drop(theirs);
            let answer = answer.receive::<std::result::Result<(), String>>()?;
            let (outcome, _) = answer.ok_or(std::io::ErrorKind::UnexpectedEof)?;
            outcome.map_err(std::io::Error::other)
        };
        let outcome = match caches.exposed.iter().any(|it| it.starts_with(path)) {
            _ if is_mounted(path) => Ok(()),
            true => Err(std::io::Error::other("it was removed during the run")),
            false => ask(),
        };
        outcome.map_err(|why| {
            let text = format!("a cache is written only in a private copy ({why})");
            self.refuse(Access::Write, path, &Rule::built_in("default", &text))
        })
    }

    /// `git clone` stops if a link has another inode than its source, as one that involves a cache
    /// may. If it cannot make the link at all, it copies the file.
    pub fn keep_git_from_linking(&self, object: &Object, to: &Entry) -> Result<()> {
        let is_cached = |path: &Path| self.broker.view.cache_of(path).is_some();
        let is_gits = (is_cached(&object.path) || is_cached(&to.path))
            && to.path.iter().any(|name| name == "objects")
            && self.identity().1.is_some_and(|name| name == "git");
        if is_gits { Err(Errno::XDEV) } else { Ok(()) }
    }

    /// Makes the link that the kernel refuses between two mounts, if one of them is a cache.
    ///
    /// Out of a cache, it is a link to the file behind the overlay, and a later change through either
    /// name is made to a copy. Otherwise the new name gets a copy at once.
    pub fn link_across(&self, object: &Object, to: &Entry) -> Result<Reply> {
        let view = &self.broker.view;
        let leaves_a_cache = view.cache_of(&object.path).is_some();
        if !(leaves_a_cache || view.cache_of(&to.path).is_some())
            || (object.tie, object.kind()) != (Tie::Named, FileType::RegularFile)
        {
            return Err(Errno::XDEV);
        }
        self.check_waiting()?;
        let may_link = !view.draft.is_on()
            && leaves_a_cache
            && view.place_of(&to.path).is_none()
            && view.write(&object.path).allowed;
        let intent = Intent::Link {
            from: None,
            to: &to.path,
        };
        self.recorded(intent, || {
            match may_link && self.link_on_host(object, to).is_some() {
                true => Ok(()),
                false => copy(object, to),
            }
        })?;
        Ok(Reply::Done)
    }

    /// Finds both ends again on the host's own mounts, and links them if they are what was judged.
    fn link_on_host(&self, object: &Object, to: &Entry) -> Option<()> {
        let (broker, caches) = (self.broker, &self.broker.caches);
        let root = caches
            .host_root
            .get_or_init(|| root_above(&broker.names_lock));
        let find = |path: &Path| {
            let (flags, how) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
            let (root, path) = (root.as_ref().ok()?, path.strip_prefix("/").ok()?);
            let file = rustix::fs::openat2(root, path, flags, Mode::empty(), how).ok()?;
            Some((rustix::fs::fstat(&file).ok()?, file))
        };
        // An overlay gives its own device, and the rest as the file behind it has it.
        let traits = |it: &Stat| {
            (
                it.st_ino,
                it.st_mode,
                it.st_size,
                it.st_mtime,
                it.st_mtime_nsec,
            )
        };
        let behind = |path: &Path| find(path).filter(|it| traits(&it.0) == traits(&object.stat));
        let changed = || {
            behind(
                &caches
                    .upper
                    .as_ref()?
                    .join(object.path.strip_prefix("/").ok()?),
            )
        };
        let (stat, file) = behind(&object.path).or_else(changed)?;
        let judged = Inode::of(&rustix::fs::fstat(&to.dir).ok()?);
        let (_, dir) = find(to.path.parent()?).filter(|it| Inode::of(&it.0) == judged)?;
        broker.aliases.links.forget(&stat);
        let handle = file.as_raw_fd().to_string();
        rustix::fs::linkat(CWD, handle, dir, &to.name[..], AtFlags::SYMLINK_FOLLOW).ok()
    }
}

fn is_mounted(folder: &Path) -> bool {
    let found = rustix::fs::statx(CWD, folder, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// The root of the tree of mounts in which `dir` was opened.
fn root_above(dir: &OwnedFd) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let inode = |dir: &OwnedFd| rustix::fs::fstat(dir).map(|stat| Inode::of(&stat));
    let mut dir = rustix::fs::openat(dir, c".", flags, Mode::empty())?;
    loop {
        let parent = rustix::fs::openat(&dir, c"..", flags, Mode::empty())?;
        if inode(&parent)? == inode(&dir)? {
            return Ok(dir);
        }
        dir = parent;
    }
}

fn copy(object: &Object, to: &Entry) -> Result<()> {
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::openat(&to.dir, &to.name[..], flags, Mode::RUSR | Mode::WUSR)?;
    duplicate(object, &mut File::from(file)).map_err(|error| {
        let _ = rustix::fs::unlinkat(&to.dir, &to.name[..], AtFlags::empty());
        cordon_sys::errno_of(&error)
    })
}
