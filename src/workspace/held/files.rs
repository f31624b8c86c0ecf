//! Compares and copies files and symbolic links, following no link.

use std::ffi::OsStr;
use std::fs::{File, FileTimes, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cordon_files::{read_limited, replace_at};
use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use sha2::{Digest as _, Sha256};

use crate::state::Node;
use crate::tree::{CHANGE, Tree, is_absent, open_file_at, state_at};

/// The largest file that is held, and the most that one shadow starts with.
pub const MAX_BYTES: u64 = 64 << 20;

/// Stands for what git would track: a link's target, or a file's bytes and whether it is a program.
pub type Digest = [u8; 32];

/// `None` for a folder, and where nothing stands.
pub fn digest(tree: &mut Tree, path: &Path) -> io::Result<Option<Digest>> {
    let Some((dir, node)) = tree.locate(path)?.filter(|(_, node)| !node.is_dir()) else {
        return Ok(None);
    };
    let mut hasher = Sha256::new();
    if let Some(target) = &node.target {
        hasher.update(b"l");
        hasher.update(target.as_bytes());
    } else {
        let file = open_file_at(dir.as_fd(), path.file_name().unwrap_or_default())?;
        hasher.update(if node.mode & 0o100 == 0 { b"f" } else { b"x" });
        hasher.update(read_limited(file, MAX_BYTES)?);
    }
    Ok(Some(hasher.finalize().into()))
}

/// Puts a copy of a file or a link in the place of `new`.
pub fn copy_at(
    (from, old): (BorrowedFd<'_>, &OsStr),
    (to, new): (BorrowedFd<'_>, &OsStr),
) -> io::Result<()> {
    match state_at(from, old)?.ok_or(Errno::NOENT)?.target {
        Some(target) => {
            let _ = rustix::fs::unlinkat(to, new, AtFlags::empty());
            Ok(rustix::fs::symlinkat(target, to, new)?)
        }
        None => copy_file(open_file_at(from, old)?, (to, new)),
    }
}

pub fn copy_file(original: File, (to, new): (BorrowedFd<'_>, &OsStr)) -> io::Result<()> {
    let node = original.metadata()?;
    let bytes = read_limited(original, MAX_BYTES)?;
    let copy = replace_at(to, new, |file| {
        io::Write::write_all(file, &bytes)?;
        file.set_times(FileTimes::new().set_modified(node.modified()?))?;
        file.set_permissions(Permissions::from_mode(node.mode() & 0o777))
    });
    copy.map(drop)
}

/// `top` and all that lies beneath it, parents first. Fails if that is more than `most`.
pub fn walk(tree: &mut Tree, top: &Path, most: usize) -> io::Result<Vec<(PathBuf, Node)>> {
    let (mut all, mut waiting) = (Vec::new(), vec![top.to_owned()]);
    while let Some(path) = waiting.pop() {
        let Some(node) = tree.state(&path)? else {
            continue;
        };
        if node.is_dir() {
            match tree.list(&path) {
                Err(error) if is_absent(&error) => continue,
                listing => waiting.extend(listing?.iter().map(|child| path.join(&child.name))),
            }
        }
        all.push((path, node));
        if all.len() + waiting.len() > most {
            return Err(io::Error::other(format!("it has over {most} files")));
        }
    }
    Ok(all)
}

/// The path that has the place under `to` which `path` has under `from`.
pub fn rebased(path: &Path, from: &Path, to: &Path) -> PathBuf {
    let rest = path.strip_prefix(from).unwrap_or(Path::new(""));
    to.iter().chain(rest).collect()
}

/// Makes the missing folders from `top` down to the one that holds `path`.
pub fn make_parents(tree: &mut Tree, top: &Path, path: &Path) -> io::Result<()> {
    let above = path.ancestors().skip(1);
    let folders: Vec<_> = above.take_while(|dir| dir.starts_with(top)).collect();
    for folder in folders.into_iter().rev() {
        if tree.state(folder)?.is_none() {
            let (dir, name) = tree.parent(folder, CHANGE)?;
            rustix::fs::mkdirat(&dir, name, Mode::from_raw_mode(0o777))?;
        }
    }
    Ok(())
}
