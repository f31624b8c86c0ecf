//! Changing a file without opening it: modes, owners, times, attributes and length.
//!
//! None of these is ever resumed, because Landlock would allow it on any file.

use cordon_sys as sys;
use cordon_workspace::Intent;
use cordon_workspace::git::guard::Act;
use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};

use super::call::{Alteration, Name, Subject};
use super::hard_links::ATTEMPTS;
use super::object::Object;
use super::request::{Reply, Request};
use super::spelling::SHORT_NAME_ATTRIBUTE;

pub fn alter(request: &Request<'_>, subject: &Subject, change: &Alteration) -> Result<Reply> {
    let mut copy = None;
    for _ in 0..ATTEMPTS {
        match attempt(request, copy.as_ref().unwrap_or(subject), change)? {
            Some(name) => {
                copy = Some(Subject::Named {
                    name,
                    follow: false,
                })
            }
            None => return Ok(Reply::Done),
        }
    }
    Err(Errno::AGAIN)
}

/// Makes the change, or returns the name of a copy to which it has to be made instead.
fn attempt(request: &Request<'_>, subject: &Subject, change: &Alteration) -> Result<Option<Name>> {
    let held = request.hold_names()?;
    let object = request.object(subject)?;
    let act = match change {
        Alteration::Length(_) => Act::Write,
        Alteration::Mode(mode) => Act::Chmod {
            flipped: (mode.bits() ^ object.stat.st_mode) & 0o7777,
        },
        _ => Act::Retouch,
    };
    match (change, object.kind()) {
        (Alteration::Length(_), FileType::Directory) => return Err(Errno::ISDIR),
        (Alteration::Length(_), kind) if kind != FileType::RegularFile => return Err(Errno::INVAL),
        (Alteration::SetAttribute { key, .. }, _) if key == SHORT_NAME_ATTRIBUTE => {
            return Err(Errno::OPNOTSUPP);
        }
        _ => request.permit_alteration(&object, act)?,
    }
    request.check_waiting()?;
    // Package managers set the mode of each program that they have linked from a store.
    if matches!(change, Alteration::Mode(mode) if mode.bits() == object.stat.st_mode & 0o7777)
        && object.kind() == FileType::RegularFile
        && object.stat.st_nlink > 1
    {
        return Ok(None);
    }
    if request.is_linked_outside(&object)? {
        drop(held);
        return request.copy_up(&object).map(Some);
    }
    let intent = if act == Act::Write {
        Intent::Write
    } else {
        Intent::Metadata
    };
    request.recorded_on(&object, intent, || {
        // Truncating waits for whoever has a lease on the file.
        drop(held);
        let is_open = matches!(subject, Subject::Open(_)) && request.fresh_sockets().is_none();
        perform(&object, is_open, change)
    })?;
    Ok(None)
}

/// The descriptor forms are quicker, but need a file that `is_open` and not just found.
pub fn perform(object: &Object, is_open: bool, change: &Alteration) -> Result<()> {
    let fd = &object.fd;
    match change {
        Alteration::Mode(mode) if is_open => rustix::fs::fchmod(fd, *mode),
        Alteration::Mode(_) if object.kind() == FileType::Symlink => Err(Errno::OPNOTSUPP),
        Alteration::Mode(mode) => rustix::fs::chmod(object.handle(), *mode),
        &Alteration::Owner(user, group) => {
            let user = (user != u32::MAX).then(|| Uid::from_raw(user));
            let group = (group != u32::MAX).then(|| Gid::from_raw(group));
            // Other users have no number in the sandbox; outside, they are just not permitted.
            rustix::fs::chownat(fd, c"", user, group, AtFlags::EMPTY_PATH).map_err(|errno| {
                if errno == Errno::INVAL {
                    Errno::PERM
                } else {
                    errno
                }
            })
        }
        Alteration::Times(times) if is_open => rustix::fs::futimens(fd, times),
        Alteration::Times(times) => {
            rustix::fs::utimensat(CWD, object.handle(), times, AtFlags::empty())
        }
        Alteration::SetAttribute { key, value, flags } => {
            rustix::fs::setxattr(object.handle(), &key[..], value, *flags)
        }
        Alteration::RemoveAttribute(key) => rustix::fs::removexattr(object.handle(), &key[..]),
        Alteration::Flags { request, value } if is_open => {
            sys::fs::set_inode_flags(fd, *request, value)
        }
        Alteration::Flags { request, value } => match object.kind() {
            FileType::RegularFile | FileType::Directory => {
                let file = rustix::fs::open(object.handle(), OFlags::NONBLOCK, Mode::empty())?;
                sys::fs::set_inode_flags(file, *request, value)
            }
            _ => Err(Errno::NOTTY),
        },
        Alteration::Length(length) => rustix::fs::ftruncate(
            rustix::fs::open(object.handle(), OFlags::WRONLY, Mode::empty())?,
            *length,
        ),
    }
}
