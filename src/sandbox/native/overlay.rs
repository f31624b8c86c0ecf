//! Copy-on-write mounts, as an ordinary user may make them in a user namespace.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Result;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};

/// The folders of one overlay, opened in the caller's own mount namespace.
pub struct Layers<'a> {
    /// What shows through, and is never written. Mounts beneath it do not show.
    pub lower: BorrowedFd<'a>,
    /// Receives every change. It must be writable, and no two mounts may share it.
    pub upper: BorrowedFd<'a>,
    /// The kernel's own, on the same mount as `upper`.
    pub work: BorrowedFd<'a>,
}

/// Makes a mount that never syncs, and does not attach it. The upper layers of `others` lie over the
/// lower one, and may be in use. The kernel marks the work folder as unfit for a second time.
pub fn mount_volatile(layers: &Layers<'_>, others: &[OwnedFd]) -> Result<OwnedFd> {
    let context = open()?;
    // Or the end of the mount would wait until the whole disk is synced.
    rustix::mount::fsconfig_set_flag(&context, "volatile")?;
    // With either, the lower layers must never change, even between two mounts.
    for feature in ["index", "xino"] {
        rustix::mount::fsconfig_set_string(&context, feature, "off")?;
    }
    create(context, layers, others)
}

fn open() -> Result<OwnedFd> {
    rustix::mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)
}

fn create(context: OwnedFd, layers: &Layers<'_>, between: &[OwnedFd]) -> Result<OwnedFd> {
    rustix::mount::fsconfig_set_flag(&context, "userxattr")?;
    // By descriptor, since the kernel would split a name at each comma and colon.
    let name = |folder: BorrowedFd<'_>| format!("/proc/self/fd/{}", folder.as_raw_fd());
    let lower = between.iter().map(AsFd::as_fd).chain([layers.lower]);
    for (key, name) in [
        ("lowerdir", Vec::from_iter(lower.map(name)).join(":")),
        ("upperdir", name(layers.upper)),
        ("workdir", name(layers.work)),
    ] {
        rustix::mount::fsconfig_set_string(&context, key, name)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, inert)
}
