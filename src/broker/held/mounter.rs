//! Asks for mounts. Landlock keeps the broker from making any, so the supervisor starts a process
//! for that when the first is needed.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cordon_protocol::Channel;
use cordon_protocol::broker::{MountOrder, Report};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

pub struct Mounter {
    supervisor: Arc<Channel>,
    proc: OwnedFd,
    /// `Some(None)` once it has failed to start.
    channel: Option<Option<Channel>>,
}

impl Mounter {
    pub fn new(supervisor: Arc<Channel>, proc: OwnedFd) -> Self {
        Self {
            supervisor,
            proc,
            channel: None,
        }
    }

    pub fn connect(&mut self) -> io::Result<&Channel> {
        if self.channel.is_none() {
            self.channel = Some(self.start().ok());
        }
        let channel = self.channel.as_ref().and_then(Option::as_ref);
        Ok(channel.ok_or(Errno::NOTCONN)?)
    }

    fn start(&self) -> io::Result<Channel> {
        let (channel, other) = Channel::pair()?;
        self.supervisor
            .send(&Report::NeedsMounter, &[other.as_fd()])?;
        drop(other);
        let open = |name| rustix::fs::openat(&self.proc, name, OFlags::CLOEXEC, Mode::empty());
        let (user, mounts) = (open(c"self/ns/user")?, open(c"self/ns/mnt")?);
        ask(&channel, MountOrder::Join, &[user.as_fd(), mounts.as_fd()])?;
        Ok(channel)
    }

    /// Mounts the view of a shadow on `target`, and returns the mount's root.
    pub fn mount(&mut self, number: u32, target: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        let mut mounts = ask(self.connect()?, MountOrder::Mount(number), &[target])?;
        Ok(mounts.pop().ok_or(Errno::BADF)?)
    }

    pub fn unmount(&mut self, number: u32) -> io::Result<()> {
        ask(self.connect()?, MountOrder::Unmount(number), &[]).map(drop)
    }
}

fn ask(channel: &Channel, order: MountOrder, with: &[BorrowedFd<'_>]) -> io::Result<Vec<OwnedFd>> {
    channel.send(&order, with)?;
    let (reply, descriptors): (Result<(), i32>, _) = channel.receive()?.ok_or(Errno::NOTCONN)?;
    reply.map_err(io::Error::from_raw_os_error)?;
    Ok(descriptors)
}
