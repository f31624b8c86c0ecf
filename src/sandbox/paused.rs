//! A sandbox in which nothing runs, from outside.

use std::os::fd::{AsFd, BorrowedFd};

use cordon_protocol::Channel;
use cordon_protocol::broker::Order;
use rustix::process::Pid;

use super::Sandbox;

/// Dropping it lets the sandbox go on.
pub struct Paused(Channel);

impl Sandbox {
    /// Returns once no confined process can run. Somebody else must be reading the reports.
    pub fn pause(&self) -> Result<Paused, String> {
        let ask = || {
            let (ours, theirs) = Channel::pair()?;
            self.channel.send(&Order::Pause, &[theirs.as_fd()])?;
            drop(theirs);
            std::io::Result::Ok((ours.receive::<Result<(), String>>()?, ours))
        };
        match ask() {
            Ok((Some((outcome, _)), line)) => outcome.map(|()| Paused(line)),
            _ => Err("this sandbox cannot be paused".to_owned()),
        }
    }
}

impl Paused {
    /// Whether no process has appeared that the pause missed.
    pub fn has_held(&self) -> bool {
        self.0.send(&(), &[]).is_ok() && matches!(self.0.receive(), Ok(Some((true, _))))
    }

    /// Whether the process group has a member that descends from this process, or has none at all.
    pub fn holds_group(&self, group: Pid) -> bool {
        #[cfg(target_os = "linux")]
        let mut members = cordon_broker::process_tree::members().into_iter();
        #[cfg(not(target_os = "linux"))]
        let mut members = std::iter::empty();
        members.any(|pid| cordon_sys::group::visible_group(pid) == Ok(Some(group)))
            || rustix::process::test_kill_process_group(group) == Err(rustix::io::Errno::SRCH)
    }
}

/// Readable once the sandbox has ended, or has been told to.
impl AsFd for Paused {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
