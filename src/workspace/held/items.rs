//! Held changes in the quarantine: which are in effect for later commands, and their ends.
//!
//! An item lies in the store of the workspace whose command made it. A clone is later a workspace of
//! its own, and worktrees share their hooks, so each item also has a link in one folder of the state.
//! The link is named for the store and the item, and its target is the item's path.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use cordon_files::read_limited;
use rustix::fs::AtFlags;

use super::change::{Change, Held};
use super::files::{self, copy_at};
use crate::git::config::MAX_SIZE;
use crate::git::held_keys::appended;
use crate::quarantine::{FILE, Item};
use crate::tree::{CHANGE, Tree, create_at, open_file_at};
use crate::{Doing, Error, stored};

/// In the state folder. The number is the version of its layout.
const LINKS: &str = "held-1";
/// In a session's folder: the items that it put an end to, which its undo brings back.
/// Every session that has changed what is held has this folder.
const REPLACED: &str = "replaced";
/// In an undo's folder: an empty file for each item that it brought back, named as the link is.
const RETURNED: &str = "returned";

/// Whether the session in this folder has changed what is held.
pub(crate) fn were_changed_by(session: &Path) -> bool {
    session.join(REPLACED).exists()
}

fn note_change(session: &Path) -> Result<(), Error> {
    stored::make_dir(&session.join(REPLACED))
}

fn link_name(item: &Item) -> String {
    let store = item.folder.ancestors().nth(2).and_then(Path::file_name);
    format!("{}.{}", store.unwrap_or_default().display(), item.id)
}

fn folder_of(state_dir: &Path, link: &Path) -> Option<PathBuf> {
    let store = state_dir.join("workspaces").join(link.file_stem()?);
    Some(store.join("quarantine").join(link.extension()?))
}

fn link(state_dir: &Path, item: &Item) -> Result<(), Error> {
    stored::make_dir(&state_dir.join(LINKS))?;
    let link = state_dir.join(LINKS).join(link_name(item));
    std::os::unix::fs::symlink(&item.path, &link).doing("create", &link)
}

/// The held changes within these trees, from whichever workspace, oldest first.
pub fn in_effect(state_dir: &Path, trees: &[PathBuf]) -> Vec<Item> {
    let open = |link: PathBuf| {
        let path = fs::read_link(&link).ok()?;
        trees.iter().find(|tree| path.starts_with(tree))?;
        let folder = folder_of(state_dir, &link)?;
        if !folder.exists() {
            let _ = fs::remove_file(&link);
        }
        Item::read(&folder).ok()
    };
    let links = stored::entries(&state_dir.join(LINKS)).unwrap_or_default();
    let mut items: Vec<_> = links.into_iter().filter_map(open).collect();
    items.sort_by(|one, other| (one.time, &one.path).cmp(&(other.time, &other.path)));
    items
}

/// Stores a new item of the session in the folder `session`, with a copy of `file`.
pub(super) fn add(
    state_dir: &Path,
    item: &Item,
    file: (BorrowedFd<'_>, &OsStr),
    session: &Path,
) -> Result<(), Error> {
    note_change(session)?;
    item.write()?;
    let folder = File::open(&item.folder).doing("open", &item.folder)?;
    copy_at(file, (folder.as_fd(), FILE.as_ref())).doing("hold", &item.path)?;
    link(state_dir, item)
}

/// Deletes an item of any kind.
pub fn discard(state_dir: &Path, item: &Item) -> Result<(), Error> {
    let _ = fs::remove_file(state_dir.join(LINKS).join(link_name(item)));
    fs::remove_dir_all(&item.folder).doing("remove", &item.folder)
}

/// Takes an item out of the quarantine, to the folder of the session that has put an end to it.
pub(super) fn retire(state_dir: &Path, item: &Item, session: &Path) -> Result<(), Error> {
    note_change(session)?;
    let _ = fs::remove_file(state_dir.join(LINKS).join(link_name(item)));
    match fs::rename(&item.folder, session.join(REPLACED).join(link_name(item))) {
        // Another session was quicker.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        moved => moved.doing("move", &item.folder),
    }
}

/// Takes back what the sessions filed in `store` under the names `parts` did to held files.
/// `undo` is the folder of the session that does so. It `is_redo` if they are undos themselves: what
/// a live session's own undo brought back was held before that session too.
pub(crate) fn undo(
    store: &Path,
    parts: &[String],
    undo: &Path,
    is_redo: bool,
) -> Result<(), Error> {
    let state_dir = crate::state_dir_of(store);
    let is_its = |session: &str| parts.iter().any(|part| part == session);
    for item in in_effect(state_dir, &["/".into()]) {
        if is_its(&item.session) {
            retire(state_dir, &item, undo)?;
        }
    }
    for filed in stored::entries(&store.join("history"))? {
        let label = filed.file_name().unwrap_or_default().to_string_lossy();
        if !label.splitn(3, '_').nth(2).is_some_and(is_its) {
            continue;
        }
        for returned in stored::entries(&filed.join(RETURNED))? {
            let folder = folder_of(state_dir, &returned).filter(|_| is_redo);
            if let Some(item) = folder.and_then(|folder| Item::read(&folder).ok()) {
                retire(state_dir, &item, undo)?;
            }
        }
        for replaced in stored::entries(&filed.join(REPLACED))? {
            let was_earlier = Item::read(&replaced).is_ok_and(|item| !is_its(&item.session));
            if let Some(folder) = folder_of(state_dir, &replaced).filter(|_| was_earlier) {
                stored::make_dir(folder.parent().unwrap_or(&folder))?;
                fs::rename(&replaced, &folder).doing("create", &folder)?;
                let item = Item::read(&folder)?;
                link(state_dir, &item)?;
                note_change(undo)?;
                stored::make_dir(&undo.join(RETURNED))?;
                let mark = undo.join(RETURNED).join(link_name(&item));
                File::create(&mark).doing("create", &mark)?;
            }
        }
    }
    Ok(())
}

/// Makes a held change on the host, through no symbolic link and over nothing that has changed since.
pub fn release(state_dir: &Path, item: &Item, held: &Held) -> Result<(), Error> {
    let mut tree = Tree::open(&[PathBuf::from("/")]);
    let mut release = || {
        let folder = File::open(&item.folder)?;
        let file = (folder.as_fd(), OsStr::new(FILE));
        files::make_parents(&mut tree, &held.top, &item.path)?;
        let (dir, name) = tree.parent(&item.path, CHANGE)?;
        if held.change == Change::Settings {
            return add_settings(file, (dir.as_fd(), name));
        }
        let now = files::digest(&mut tree, &item.path)?;
        if now == held.new {
            Ok(())
        } else if now.is_some() && now != held.old {
            let why = "it has changed since this was held; move it away first";
            Err(io::Error::other(why))
        } else if held.change == Change::Write {
            copy_at(file, (dir.as_fd(), name))
        } else {
            Ok(rustix::fs::unlinkat(&dir, name, AtFlags::empty())?)
        }
    };
    release().doing("release", &item.path)?;
    discard(state_dir, item)
}

/// Saves the configuration as git does, under its lock.
fn add_settings(
    (folder, file): (BorrowedFd<'_>, &OsStr),
    (dir, name): (BorrowedFd<'_>, &OsStr),
) -> io::Result<()> {
    let lines = read_limited(open_file_at(folder, file)?, MAX_SIZE)?;
    let mut lock_name = name.to_owned();
    lock_name.push(".lock");
    let mut lock = create_at(dir, &lock_name)?;
    let mut save = || -> io::Result<()> {
        let config = open_file_at(dir, name)?;
        lock.set_permissions(config.metadata()?.permissions())?;
        lock.write_all(&appended(read_limited(config, MAX_SIZE)?, &lines))?;
        Ok(rustix::fs::renameat(dir, &lock_name, dir, name)?)
    };
    save().inspect_err(|_| {
        let _ = rustix::fs::unlinkat(dir, &lock_name, AtFlags::empty());
    })
}
