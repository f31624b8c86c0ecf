//! Keeps a change from reaching a file outside the writable trees through a hard link.
//!
//! Package managers link a project's files to a store that all projects share. Before such a file
//! is changed, the project's name gets a copy of its own, as in overlayfs's copy-up.

use std::ffi::OsStr;
use std::fs::{File, FileTimes};
use std::io;
use std::os::unix::ffi::OsStrExt;

use bstr::ByteSlice;
use cordon_policy::{Access, Rule};
use cordon_workspace::Intent;
use rustix::fs::{FileType, Mode, OFlags, XattrFlags};
use rustix::io::{Errno, Result};

use super::call::Name;
use super::object::{Inode, Object, Tie, has_several_names};
use super::request::Request;

/// How often a call starts again because its name has come to lead to another file.
pub const ATTEMPTS: usize = 64;
/// The kernel's limit on an attribute, and on the list of a file's.
const XATTR_SIZE_MAX: usize = 65536;

impl Request<'_> {
    /// Whether a change to `object` would show under a name that the command may not write.
    pub fn is_linked_outside(&self, object: &Object) -> Result<bool> {
        let broker = self.broker;
        let stat = match object.tie {
            // The overlay makes the copy.
            Tie::Named | Tie::Unlinked if broker.view.draft.holds(&object.path) => {
                return Ok(false);
            }
            Tie::Named | Tie::Foreign if has_several_names(&object.stat) => object.stat,
            Tie::Unlinked if object.stat.st_nlink > 0 && object.kind() != FileType::Directory => {
                // The name that is left may be the journal's.
                self.keep_apart(object)?;
                rustix::fs::fstat(&object.fd)?
            }
            _ => return Ok(false),
        };
        // A cache's file may have been linked into the workspace.
        if broker.view.cache_of(&object.path).is_some() {
            return Ok(stat.st_nlink > 0);
        }
        let is_own = object.tie != Tie::Foreign && broker.view.place_of(&object.path).is_some();
        Ok(stat.st_nlink > 0 && !is_own && !broker.aliases.links.is_inside(&stat, &broker.view))
    }

    /// Puts a copy in the place of `object`, and returns the name under which the call has to start
    /// again. The lock on names must not be held.
    pub fn copy_up(&self, object: &Object) -> Result<Name> {
        let links = &self.broker.aliases.links;
        let name = Name {
            base: libc::AT_FDCWD,
            path: object.path.as_os_str().as_bytes().to_vec(),
        };
        let refuse = |why: &str| {
            let text = format!(
                "a file with a hard link outside the writable trees is changed only as a copy ({why})"
            );
            self.refuse(
                Access::Write,
                &object.path,
                &Rule::built_in("default", &text),
            )
        };
        if object.kind() != FileType::RegularFile {
            return Err(refuse("this is no regular file"));
        } else if object.tie == Tie::Unlinked {
            // A descriptor that was opened before the copy stands for the copy.
            return links
                .has_copy(object)
                .then_some(name)
                .ok_or_else(|| refuse("it has lost its name"));
        } else if object.stat.st_uid != rustix::process::geteuid().as_raw() {
            // The copy will be the user's, and must give no right that the original did not.
            rustix::fs::access(object.handle(), rustix::fs::Access::WRITE_OK)?;
        }
        let _held = self.hold_names_alone()?;
        let entry = self.entry(&name, Access::Write)?;
        let occupant = entry.occupant()?.map(|stat| Inode::of(&stat));
        if occupant == Some(Inode::of(&object.stat)) && entry.path == object.path {
            let replace = || {
                let fill = |copy: &mut File| duplicate(object, copy);
                cordon_files::replace_at(&entry.dir, OsStr::from_bytes(&entry.name), fill).map_err(
                    |error| match cordon_sys::errno_of(&error) {
                        errno @ (Errno::NOSPC | Errno::DQUOT) => errno,
                        errno => refuse(&errno.to_string()),
                    },
                )
            };
            self.recorded(Intent::Remove(&entry.path), replace)?;
            links.note_copy(object);
        }
        Ok(name)
    }
}

/// Gives `copy` the content, attributes, mode and times of `object`.
pub fn duplicate(object: &Object, copy: &mut File) -> io::Result<()> {
    // Whoever has a lease on the file must not be waited for under the lock.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK;
    let mut original = File::from(rustix::fs::open(object.handle(), flags, Mode::empty())?);
    let metadata = original.metadata()?;
    if !cordon_sys::portable::reflink(&original, copy) {
        io::copy(&mut original, copy)?;
    }
    // The user may be unable to set a group or an attribute, and `cp -a` passes over those too.
    let _ = std::os::unix::fs::fchown(&*copy, None, Some(object.stat.st_gid));
    let (mut keys, mut value) = (vec![0; XATTR_SIZE_MAX], vec![0; XATTR_SIZE_MAX]);
    let length = rustix::fs::flistxattr(&original, &mut keys[..]).unwrap_or(0);
    for key in keys[..length].split_str("\0") {
        if let Ok(size) = rustix::fs::fgetxattr(&original, key, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(&*copy, key, &value[..size], XattrFlags::empty());
        }
    }
    copy.set_permissions(metadata.permissions())?;
    let times = FileTimes::new().set_accessed(metadata.accessed()?);
    copy.set_times(times.set_modified(metadata.modified()?))
}
