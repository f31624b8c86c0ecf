//! What a [`Mounter`](crate::Mounter) does.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::process::ExitCode;

use cordon_broker::Holds;
use cordon_policy::Backend;
use cordon_protocol::Channel;
use cordon_protocol::broker::MountOrder;
use cordon_sys as sys;
use cordon_workspace::held::shadow;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::locate;
use crate::{Plan, Role, wire};

struct Namespaces {
    /// A copy of the host's mounts, in which the session's folder is not hidden.
    host: OwnedFd,
    sandbox: OwnedFd,
    /// This process's `/proc/self/fd`, which the sandbox's `/proc` does not have.
    descriptors: OwnedFd,
    mounts: HashMap<u32, OwnedFd>,
}

/// An agent's own process has its key, and must not take orders from a held file. A draft keeps all
/// changes from the host as it is.
pub fn holds(plan: &Plan) -> Holds {
    match (plan.role, plan.backend) {
        (Role::Agent, _) => Holds::Nothing,
        _ if plan.view.draft.is_on() => Holds::Nothing,
        (_, Backend::Native) => Holds::Files,
        _ => Holds::Removals,
    }
}

pub fn main() -> ExitCode {
    let Some(supervisor) = wire::channel_on_stdin() else {
        return wire::misused();
    };
    // Its parent's death closes the broker's socket too, which ends this.
    match serve(&supervisor) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn serve(supervisor: &Channel) -> io::Result<()> {
    let (session, mut socket): (OsString, _) = supervisor.receive()?.ok_or(Errno::NOTCONN)?;
    let broker = Channel::from(socket.pop().ok_or(Errno::BADF)?);
    let mut joined: Option<Namespaces> = None;
    while let Some((order, given)) = broker.receive::<MountOrder>()? {
        let done = match (order, &mut joined, &given[..]) {
            (MountOrder::Join, joined @ None, [user, mounts]) => {
                Namespaces::join(user, mounts).map(|it| drop(joined.replace(it)))
            }
            (MountOrder::Mount(number), Some(joined), [target]) => {
                joined.mount(session.as_ref(), number, target)
            }
            (MountOrder::Unmount(number), Some(joined), []) => joined.unmount(number),
            _ => Err(Errno::INVAL),
        };
        let mount = match (order, &joined) {
            (MountOrder::Mount(number), Some(joined)) => joined.mounts.get(&number),
            _ => None,
        };
        let mount = Vec::from_iter(mount.map(AsFd::as_fd));
        broker.send(&done.map_err(Errno::raw_os_error), &mount)?;
    }
    Ok(())
}

fn enter(mounts: &OwnedFd) -> Result<()> {
    move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))
}

impl Namespaces {
    fn join(user: &OwnedFd, mounts: &OwnedFd) -> Result<Self> {
        let open = |path, flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty());
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        sys::process::unshare(UnshareFlags::NEWNS)?;
        Ok(Self {
            host: open(c"/proc/self/ns/mnt", OFlags::RDONLY)?,
            sandbox: rustix::io::fcntl_dupfd_cloexec(mounts, 0)?,
            descriptors: open(c"/proc/self/fd", OFlags::PATH)?,
            mounts: HashMap::new(),
        })
    }

    fn mount(&mut self, session: &Path, number: u32, target: &OwnedFd) -> Result<()> {
        enter(&self.host)?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH;
        let tree = rustix::mount::open_tree(locate(&shadow::view_in(session, number))?, "", flags)?;
        let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        sys::fs::restrict_mounts(&tree, inert)?;
        enter(&self.sandbox)?;
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        rustix::mount::move_mount(&tree, "", target, "", flags)?;
        self.mounts.insert(number, tree);
        Ok(())
    }

    fn unmount(&mut self, number: u32) -> Result<()> {
        let tree = self.mounts.get(&number).ok_or(Errno::NOENT)?;
        enter(&self.sandbox)?;
        rustix::process::fchdir(&self.descriptors)?;
        match rustix::mount::unmount(tree.as_raw_fd().to_string(), UnmountFlags::DETACH) {
            // The kernel has done it, because the host replaced or removed what it covered.
            Ok(()) | Err(Errno::INVAL | Errno::NOENT) => {}
            Err(errno) => return Err(errno),
        }
        self.mounts.remove(&number);
        Ok(())
    }
}
