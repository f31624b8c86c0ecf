//! Copy-on-write mounts, as an ordinary user may make them in a user namespace.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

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

/// Makes the mount, and does not attach it.
pub fn mount(layers: &Layers<'_>) -> Result<OwnedFd> {
    let context = rustix::mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_flag(&context, "userxattr")?;
    for (key, folder) in [
        ("lowerdir", layers.lower),
        ("upperdir", layers.upper),
        ("workdir", layers.work),
    ] {
        // By descriptor, since the kernel would split a name at each comma and colon.
        let name = format!("/proc/self/fd/{}", folder.as_raw_fd());
        rustix::mount::fsconfig_set_string(&context, key, name)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, inert)
}
