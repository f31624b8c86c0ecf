//! The process that mounts shadows of held files in a running sandbox.
//!
//! The supervisor starts it when a broker first asks. It joins the sandbox's user and mount namespaces
//! but not its pid namespace, so no command can see it. All that it does for the broker is to mount a
//! shadow of that one session, and to unmount what it has mounted.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use cordon_protocol::Channel;
use cordon_sys as sys;

use super::wire;

/// Dropping it ends the process.
pub struct Mounter(Child);

impl Mounter {
    /// `broker` is the socket that it serves, and `session` the session's folder.
    pub fn start(broker: OwnedFd, session: &Path) -> io::Result<Self> {
        let (channel, inside) = Channel::pair()?;
        let mut command = Command::new(sys::process::own_binary()?);
        command.arg0("sandbox-shadows").env_clear().process_group(0);
        command.arg(OsStr::from_bytes(wire::SHADOWS.to_bytes()));
        command.stdin(std::os::fd::AsFd::as_fd(&inside).try_clone_to_owned()?);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mounter = Self(command.spawn()?);
        channel.send(&session.as_os_str(), &wire::borrow(&[broker]))?;
        Ok(mounter)
    }
}

impl Drop for Mounter {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
