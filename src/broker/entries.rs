//! Making and removing names.

use cordon_policy::Access;
use cordon_workspace::Intent;
use rustix::fs::{AtFlags, FileType};
use rustix::io::{Errno, Result};

use super::call::{Name, Node};
use super::object::{Entry, has_several_names};
use super::request::{Reply, Request};

pub fn make(request: &Request<'_>, name: &Name, node: &Node) -> Result<Reply> {
    let kind = match node {
        Node::Directory(_) => FileType::Directory,
        Node::Symlink(_) => FileType::Symlink,
        Node::Special(kind, _) => *kind,
    };
    let _held = request.hold_names()?;
    let entry = vacancy(request, name, kind)?;
    if matches!(kind, FileType::BlockDevice | FileType::CharacterDevice) {
        return Err(Errno::PERM);
    } else if kind == FileType::Directory && request.make_cache(&entry.path)? {
        return Ok(Reply::Done);
    }
    request.permit_creation(&entry, kind)?;
    let umask = (kind != FileType::Symlink).then(|| request.adopt_umask());
    let _umask = umask.transpose()?;
    request.check_waiting()?;
    let (dir, name) = (&entry.dir, &entry.name[..]);
    let intent = match node {
        Node::Directory(_) => Intent::CreateDir(&entry.path),
        _ => Intent::Create(&entry.path),
    };
    request.recorded(intent, || match node {
        Node::Directory(mode) => rustix::fs::mkdirat(dir, name, *mode),
        Node::Symlink(target) => rustix::fs::symlinkat(&target[..], dir, name),
        Node::Special(_, mode) => rustix::fs::mknodat(dir, name, kind, *mode, 0),
    })?;
    Ok(Reply::Done)
}

pub fn remove(request: &Request<'_>, name: &Name, flags: AtFlags) -> Result<Reply> {
    let held = request.hold_names()?;
    let (mut entry, has_other_names) = permit_remove(request, name, flags)?;
    // A write that found the file by this name must not count its links after the name is gone.
    let _held = if has_other_names {
        drop(held);
        let alone = request.hold_names_alone()?;
        (entry, _) = permit_remove(request, name, flags)?;
        alone
    } else {
        held
    };
    request.check_waiting()?;
    let unlink = || rustix::fs::unlinkat(&entry.dir, entry.spelt(), flags);
    if entry.is_dots() {
        unlink()?
    } else {
        request.recorded(Intent::Remove(&entry.path), unlink)?
    }
    Ok(Reply::Done)
}

/// Resolves a name that may be removed, and says whether its file has others.
fn permit_remove(request: &Request<'_>, name: &Name, flags: AtFlags) -> Result<(Entry, bool)> {
    let entry = request.entry(name, Access::Write)?;
    if name.path.iter().all(|&byte| byte == b'/') && flags.contains(AtFlags::REMOVEDIR) {
        return Err(Errno::BUSY);
    } else if entry.is_dots() {
        return Ok((entry, false));
    }
    let stat = occupant(request, &entry)?.ok_or(Errno::NOENT)?;
    request.permit_removal(&entry, &stat)?;
    Ok((entry, has_several_names(&stat)))
}

/// Resolves a name that something of type `kind` is to be made under. A name that is taken is no
/// refusal, wherever it is: `mkdir -p` tries every ancestor.
pub fn vacancy(request: &Request<'_>, name: &Name, kind: FileType) -> Result<Entry> {
    let entry = request.entry(name, Access::Write)?;
    if occupant(request, &entry)?.is_some() {
        Err(Errno::EXIST)
    } else if entry.slash && kind != FileType::Directory {
        Err(Errno::NOENT)
    } else {
        Ok(entry)
    }
}

/// What has the name. Under a mask nothing seems to, and that is a refusal: `rm -f` would take
/// "no such file" for success.
pub fn occupant(request: &Request<'_>, entry: &Entry) -> Result<Option<rustix::fs::Stat>> {
    let parent = entry.path.parent().unwrap_or(&entry.path);
    let at_dead_end = |errno| request.dead_end(Access::Write, parent, &entry.path, errno);
    match entry.occupant().map_err(at_dead_end)? {
        None if at_dead_end(Errno::NOENT) != Errno::NOENT => Err(Errno::ACCESS),
        occupant => Ok(occupant),
    }
}
