//! The supervisor's part. No process inside a pid namespace can start one outside it.

use std::os::fd::AsFd;

use cordon_protocol::Channel;
use rustix::fs::{Access, FileType};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::fuse;
use crate::wire;

/// The process that becomes, or forks, a sandbox's mask server. It ends after the sandbox.
pub struct Launcher(Pid);

impl Launcher {
    /// Gives the channel that leads to it too. There is none where FUSE is not for this user.
    pub fn start() -> Option<(Self, Channel)> {
        rustix::fs::access(fuse::DEVICE, Access::READ_OK | Access::WRITE_OK).ok()?;
        let node = rustix::fs::stat(fuse::DEVICE).ok()?;
        let is_device = FileType::from_raw_mode(node.st_mode) == FileType::CharacterDevice;
        if !is_device || node.st_rdev != rustix::fs::makedev(10, 229) {
            return None;
        }
        let (ours, theirs) = Channel::pair().ok()?;
        let pid =
            cordon_sys::process::reexecute_detached(c"mask-server", wire::MASKS, theirs.as_fd());
        Some((Self(pid.ok()?), ours))
    }
}

impl Drop for Launcher {
    /// Closing inotify takes the kernel many milliseconds, for which nobody should wait.
    fn drop(&mut self) {
        let pid = self.0;
        let reap = move || rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        let _ = std::thread::Builder::new().spawn(reap);
    }
}
