//! Devices and terminals, where the sandbox has the host's `/dev`.

use std::os::fd::OwnedFd;
use std::path::Path;

use cordon_policy::{Access, Rule};
use rustix::fs::FileType;
use rustix::io::Result;

use crate::object::{Inode, Object};
use crate::request::Request;

impl Request<'_> {
    /// Refuses the devices that a sandbox with its own `/dev` would not have.
    pub fn permit_device(&self, object: &Object, access: Access) -> Result<()> {
        let (broker, inode) = (self.broker, Inode::of(&object.stat));
        let is_device = matches!(
            object.kind(),
            FileType::CharacterDevice | FileType::BlockDevice
        );
        let Some(host) = broker.host.as_ref().filter(|_| is_device) else {
            return Ok(());
        };
        let is_it =
            |fd: &OwnedFd| rustix::fs::fstat(fd).is_ok_and(|stat| Inode::of(&stat) == inode);
        let is_own = match object.path.strip_prefix("/dev/pts") {
            Ok(name) if name != Path::new("ptmx") => host.terminals().iter().any(is_it),
            _ => broker.view.place_of(&object.path).is_some(),
        };
        if is_own || broker.stdio.find(&object.stat).is_some() {
            return Ok(());
        }
        let rule = Rule::built_in(
            "default",
            "the host's devices and terminals are out of reach",
        );
        Err(self.refuse(access, &object.path, &rule))
    }
}
