//! Renames and hard links: the calls that give an existing file another path.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_policy::{Access, Layer, Verdict};
use cordon_workspace::Intent;
use cordon_workspace::git::guard::Act;
use rustix::fs::{AtFlags, CWD, FileType, RenameFlags, Stat, StatxFlags};
use rustix::io::{Errno, Result};

use super::call::{Name, Subject};
use super::entries::{occupant, vacancy};
use super::journal::errno;
use super::judge::Change;
use super::lower_layer;
use super::object::{Entry, Tie, kind_of};
use super::request::{Reply, Request};
use super::walk::{self, Unlistable};

pub fn rename(request: &Request<'_>, from: &Name, to: &Name, flags: RenameFlags) -> Result<Reply> {
    let _held = request.hold_names_alone()?;
    let (from, to) = (rename_end(request, from)?, rename_end(request, to)?);
    // The kernel says this first too. `mv` then copies, and each file is judged as it is made.
    if mount_of(&from.dir)? != mount_of(&to.dir)? {
        return Err(Errno::XDEV);
    }
    let are_names = !from.is_dots() && !to.is_dots();
    if are_names && request.save_configuration(&from, &to, flags)? {
        return Ok(Reply::Done);
    }
    if are_names {
        let moved = occupant(request, &from)?.ok_or(Errno::NOENT)?;
        let replaced = occupant(request, &to)?;
        match &replaced {
            Some(_) if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST),
            None if flags.contains(RenameFlags::EXCHANGE) => return Err(Errno::NOENT),
            // It would leave a device node behind.
            _ if flags.contains(RenameFlags::WHITEOUT) => return Err(Errno::PERM),
            _ => permit_move(request, &from, &moved, &to)?,
        }
        match &replaced {
            Some(other) if flags.contains(RenameFlags::EXCHANGE) => {
                permit_move(request, &to, other, &from)?
            }
            Some(other) => request.permit_removal(&to, other)?,
            None => {}
        }
    }
    request.check_waiting()?;
    let rename = || rustix::fs::renameat_with(&from.dir, from.spelt(), &to.dir, to.spelt(), flags);
    let intent = Intent::Rename {
        from: &from.path,
        to: &to.path,
        exchange: flags.contains(RenameFlags::EXCHANGE),
    };
    if are_names {
        match request.recorded(intent, rename) {
            Err(Errno::XDEV) => lower_layer::rename(request, &from, &to, flags)?,
            renamed => renamed?,
        }
    } else {
        rename()?
    }
    if are_names && !flags.contains(RenameFlags::EXCHANGE) {
        // The rename has happened, whatever becomes of the shadows that it moved.
        let holder = &request.broker.holder;
        let _ = holder.follow(request.scene(), &from.path, &to.path);
    }
    Ok(Reply::Done)
}

/// Resolves one end of a rename, with every error that the kernel gives before it turns to the next.
pub fn rename_end(request: &Request<'_>, name: &Name) -> Result<Entry> {
    let entry = request.entry(name, Access::Write)?;
    if let Err(errno) = rustix::fs::statat(&entry.dir, c".", AtFlags::empty()) {
        let parent = entry.path.parent().unwrap_or(&entry.path);
        return Err(request.dead_end(Access::Write, parent, &entry.path, errno));
    }
    Ok(entry)
}

pub fn link(request: &Request<'_>, from: &Subject, to: &Name) -> Result<Reply> {
    let _held = request.hold_names_alone()?;
    let object = request.object(from)?;
    let entry = vacancy(request, to, FileType::RegularFile)?;
    request.permit_read(&object)?;
    request.permit_creation(&entry, object.kind())?;
    request.keep_git_from_linking(&object, &entry)?;
    // No refusal: package managers try to link from a read-only store, and copy when they can't.
    if mount_of(&object.fd)? != mount_of(&entry.dir)? {
        return request.link_across(&object, &entry);
    }
    // A write through the new name would be a write to the old one.
    if object.tie != Tie::Unlinked || object.stat.st_nlink > 0 {
        request.permit(Change::Alter, &object.path, &object.aliases)?;
    }
    if enters_a_place(request, &object.path, &entry) && request.is_linked_outside(&object)? {
        return Err(Errno::XDEV);
    }
    request.check_waiting()?;
    request.keep_apart(&object)?;
    let from = (object.tie == Tie::Named).then_some(object.path.as_path());
    request.recorded(
        Intent::Link {
            from,
            to: &entry.path,
        },
        || {
            rustix::fs::linkat(
                CWD,
                object.handle(),
                &entry.dir,
                &entry.name[..],
                AtFlags::SYMLINK_FOLLOW,
            )
        },
    )?;
    lower_layer::spare_git(request, &object, &entry)?;
    request.broker.aliases.links.note_link(&object);
    Ok(Reply::Done)
}

/// The walls let the command write in the sandbox's own places, so no file with a name outside may
/// get there. With namespaces they are mounts of their own, and the kernel gives `EXDEV` itself.
fn enters_a_place(request: &Request<'_>, from: &Path, to: &Entry) -> bool {
    let view = &request.broker.view;
    view.place_of(&to.path).is_some() && view.place_of(from).is_none()
}

fn mount_of(file: impl AsFd) -> Result<u64> {
    Ok(rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}

fn permit_move(request: &Request<'_>, from: &Entry, moved: &Stat, to: &Entry) -> Result<()> {
    request.permit_removal(from, moved)?;
    request.permit(Change::Move(kind_of(moved)), &to.path, &to.aliases)?;
    let view = &request.broker.view;
    // The other mounts of a directory are known by the paths that they had at the start.
    if view.files.holds_a_mirror(&from.path) {
        return Err(Errno::BUSY);
    }
    if enters_a_place(request, &from.path, to)
        && (moved.st_nlink > 1 || kind_of(moved) == FileType::Directory)
    {
        return Err(Errno::XDEV);
    }
    let is_plain = |entry: &Entry| {
        view.place_of(&entry.path)
            .is_some_and(|place| place.is_plain)
    };
    if kind_of(moved) == FileType::Directory && !(is_plain(from) && is_plain(to)) {
        permit_contents(request, from, to)?;
    }
    Ok(())
}

/// A directory is judged by what lies beneath it, at both ends.
fn permit_contents(request: &Request<'_>, from: &Entry, to: &Entry) -> Result<()> {
    request.broker.holder.drop_stale().map_err(errno)?;
    let view = &request.broker.view;
    let denial = |path: &Path, kind| {
        let verdict = view.write(path);
        match kind {
            _ if !verdict.allowed => Some(verdict),
            FileType::Symlink => view.guards_beneath(path),
            _ => None,
        }
    };
    // A project with a `.git` or `.vscode` of its own may move as a whole, since a built-in rule
    // that holds at any depth goes on protecting those. They may not move to another project.
    let moves_whole =
        view.guards_beneath(&from.path).is_none() && view.guards_beneath(&to.path).is_none();
    let stays_protected = |before: Verdict<'_>, after: Verdict<'_>| {
        moves_whole && before.rule == after.rule && before.rule.origin.layer == Layer::Default
    };
    walk::beneath(
        from.dir.as_fd(),
        OsStr::from_bytes(&from.name),
        Unlistable::Fail,
        |found| {
            let (old, new) = (from.path.join(found.relative), to.path.join(found.relative));
            // What may not come into a git directory may still move with the one that it is in.
            let (guard, journal) = (&request.broker.guard, &request.broker.journal);
            let act = if found.kind == FileType::Directory {
                Act::MakeDir
            } else {
                Act::Place
            };
            if guard
                .forbids(Act::Place, Some(found.kind), &old, journal)
                .is_none()
            {
                request.check_git_dir(act, Some(found.kind), &new)?;
            }
            let (before, after) = (denial(&old, found.kind), denial(&new, found.kind));
            // Another repository's control files may move, and land where they stay protected.
            let arrival = if before.is_some_and(|before| before.git_control) {
                Act::Ride
            } else {
                Act::Place
            };
            let may_leave =
                before.is_none_or(|before| request.is_excepted(before, Act::Leave, &old));
            if may_leave && after.is_none_or(|after| request.is_excepted(after, arrival, &new)) {
                return Ok(true);
            }
            match (before, after) {
                (None, None) => Ok(true),
                (Some(before), Some(after)) if stays_protected(before, after) => Ok(true),
                (Some(before), _) => Err(request.refuse(Access::Write, &old, before.rule)),
                (None, Some(after)) => Err(request.refuse(Access::Write, &new, after.rule)),
            }
        },
    )
}
