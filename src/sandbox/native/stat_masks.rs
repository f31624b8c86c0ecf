//! Masks that show the size, times and inode number of the file that they hide.
//!
//! Git takes a tracked file for unchanged, without opening it, if those are what its index says.
//! No file of ours can have another's inode number and change time, but an overlay passes them on.
//! It opens the real file with the rights of whoever made the overlay, so one that is made inside
//! a Landlock domain which may read nothing shows metadata and opens no file.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use super::landlock::Domain;
use super::locate;

/// An empty folder of the workshop's.
pub const EMPTY: &str = "folder";
/// The folder there on which the sources of masks are attached, since only an attached mount can be cloned.
pub const MOUNT_POINT: &str = "sources";
/// Each costs the kernel a while to take apart.
const MOST_OVERLAYS: usize = 32;

/// The writable tree that holds `path`, if git may track a file there.
pub fn tracking_root<'a>(path: &Path, writable: &'a [PathBuf]) -> Option<&'a Path> {
    let root = writable.iter().find(|root| path.starts_with(root))?;
    let mut folders = path.ancestors().skip(1);
    let is_in_a_repository = folders.any(|dir| dir.join(".git").symlink_metadata().is_ok());
    is_in_a_repository.then_some(root)
}

pub struct StatMasks<'a> {
    workshop: &'a OwnedFd,
    writable: &'a [PathBuf],
    /// By lower layer. `None` where the kernel would make none.
    overlays: HashMap<PathBuf, Option<OwnedFd>>,
}

impl<'a> StatMasks<'a> {
    pub fn new(workshop: &'a OwnedFd, writable: &'a [PathBuf]) -> Self {
        Self {
            workshop,
            writable,
            overlays: HashMap::new(),
        }
    }

    /// A mask for `path` that is ready to be attached. Without one, a plain mask will do.
    pub fn make(&mut self, path: &Path) -> Option<OwnedFd> {
        let root = tracking_root(path, self.writable)?;
        // A tree with one of the host's mounts in it cannot be a layer.
        let layers = [root, path.parent()?];
        layers.into_iter().find_map(|top| self.make_in(top, path))
    }

    fn make_in(&mut self, top: &Path, path: &Path) -> Option<OwnedFd> {
        if !self.overlays.contains_key(top) && self.overlays.len() < MOST_OVERLAYS {
            self.overlays.insert(top.into(), self.overlay(top));
        }
        let overlay = self.overlays.get(top)?.as_ref()?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
        let mask = rustix::mount::open_tree(overlay, path.strip_prefix(top).ok()?, flags).ok()?;
        let real = rustix::fs::fstat(locate(path).ok()?).ok()?;
        let shown = rustix::fs::fstat(&mask).ok()?;
        let is_alike = shown.st_ino == real.st_ino
            && FileType::from_raw_mode(shown.st_mode) == FileType::RegularFile;
        // This thread may read anything of the user's, so only the overlay can be what refuses.
        let opens = || rustix::fs::open(by_number(&mask), OFlags::CLOEXEC, Mode::empty());
        (is_alike && matches!(opens(), Err(Errno::ACCESS))).then_some(mask)
    }

    fn overlay(&self, top: &Path) -> Option<OwnedFd> {
        let lower = locate(top).ok()?;
        // With no upper layer, the kernel wants two lower ones.
        let layers = format!("{}:{}/{EMPTY}", by_number(&lower), by_number(self.workshop));
        let mount = || {
            Domain::reading_nothing().and_then(Domain::enter).ok()?;
            mount_read_only(&layers).ok()
        };
        let overlay = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, mount);
            thread.ok()?.join().ok()?
        })?;
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        rustix::mount::move_mount(&overlay, "", self.workshop, MOUNT_POINT, flags).ok()?;
        Some(overlay)
    }
}

fn by_number(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn mount_read_only(layers: &str) -> rustix::io::Result<OwnedFd> {
    let context = rustix::mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_flag(&context, "userxattr")?;
    // It would put the layer's number into each inode's.
    rustix::mount::fsconfig_set_string(&context, "xino", "off")?;
    rustix::mount::fsconfig_set_string(&context, "lowerdir", layers)?;
    rustix::mount::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_RDONLY
        | MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}
