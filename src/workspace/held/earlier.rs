//! Hands a new session's broker the changes that earlier sessions left held.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_files::read_limited;
use cordon_sys::portable::find_at;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::change::{Change, Held};
use super::files::{self, MAX_BYTES, copy_at};
use super::items::{discard, in_effect};
use super::shadow::HELD;
use crate::journal::Header;
use crate::quarantine::{FILE, Item};
use crate::tree::{Tree, open_file_at};
use crate::{Doing, Error, stored};

/// Among the session's shadows. Only its own broker reads it, so it has no version.
const EARLIER: &str = "earlier";
const LIST: &str = "list";

#[derive(Serialize, Deserialize)]
pub struct Earlier {
    #[serde(with = "stored::path")]
    pub path: PathBuf,
    pub held: Held,
    /// The name of its file, beside the list.
    pub file: String,
}

/// Copies to the session's folder what its command is to see, and returns those paths.
pub(crate) fn hand_over(
    state_dir: &Path,
    header: &Header,
    session: &Path,
    tree: &mut Tree,
) -> Result<Vec<PathBuf>, Error> {
    let dir = session.join(HELD).join(EARLIER);
    let mut all = Vec::new();
    for item in in_effect(state_dir, &header.trees) {
        let is_wanted = |held: &Held| is_current(state_dir, &item, held, tree).unwrap_or(false);
        let Some(held) = item.held.clone().filter(is_wanted) else {
            continue;
        };
        stored::make_dir(&dir)?;
        let copy = || {
            let (from, to) = (File::open(&item.folder)?, File::open(&dir)?);
            copy_at(
                (from.as_fd(), FILE.as_ref()),
                (to.as_fd(), item.id.as_ref()),
            )
        };
        match copy() {
            // It has just been released or replaced.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            copied => copied.doing("copy", &item.folder)?,
        }
        let (path, file) = (item.path, item.id);
        all.push(Earlier { path, held, file });
    }
    if !all.is_empty() {
        let list = postcard::to_stdvec(&all).map_err(io::Error::other);
        let written = list.and_then(|list| fs::write(dir.join(LIST), list));
        written.doing("write", &dir)?;
    }
    Ok(all.into_iter().map(|earlier| earlier.path).collect())
}

/// Whether the host has something to mount on, and the user has left the path alone since. An item
/// goes once the user has made the same change.
fn is_current(state_dir: &Path, item: &Item, held: &Held, tree: &mut Tree) -> io::Result<bool> {
    if held.change != Change::Settings {
        if files::digest(tree, &item.path)? == held.new {
            let _ = discard(state_dir, item);
            return Ok(false);
        } else if !is_untouched(item, held, tree)? {
            return Ok(false);
        }
    }
    // No mount can take a file's name away.
    let is_hidden_whole = held.change == Change::Remove && held.top == item.path;
    Ok(!is_hidden_whole && tree.state(&held.top)?.is_some())
}

/// Whether the host's path is still as it was when the change was held.
pub(super) fn is_untouched(item: &Item, held: &Held, tree: &mut Tree) -> io::Result<bool> {
    let node = tree.state(&item.path)?;
    Ok(node.is_none_or(|node| node.changed <= item.time)
        && files::digest(tree, &item.path)? == held.old)
}

/// The list in the session's folder, if it has one, and the folder with the files.
pub fn receive(session: BorrowedFd<'_>) -> io::Result<Option<(Vec<Earlier>, OwnedFd)>> {
    let dir = match find_at(session, &Path::new(HELD).join(EARLIER), OFlags::DIRECTORY) {
        Err(rustix::io::Errno::NOENT) => return Ok(None),
        dir => dir?,
    };
    let list = match open_file_at(dir.as_fd(), LIST.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        list => read_limited(list?, MAX_BYTES)?,
    };
    let all = postcard::from_bytes(&list).map_err(io::Error::other)?;
    Ok(Some((all, dir)))
}
