//! Where the scrub puts what it takes, and the way back.
//!
//! Each item is a folder in the workspace's store, with an `entry` that describes it and the `file`
//! itself. The entry is written first, so a kill can leave an entry without a file, never the reverse.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cordon_files::read_limited;
use rustix::fs::{AtFlags, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::git::config::MAX_SIZE;
use super::held::change::Held;
use super::state::{self, Inode, Time};
use super::stored::{self, Format};
use super::tree::{CHANGE, Tree, copy, create_at, open_file_at, state_at};
use super::{Doing, Error, reserve};

const FORMAT: Format = Format("cordon quarantine 1\n");
/// The same and then a [`Held`], for an item that never reached the host.
const HELD_FORMAT: Format = Format("cordon quarantine 2\n");

/// The names in an item's folder.
const ENTRY: &str = "entry";
pub(crate) const FILE: &str = "file";

/// Ends the name of an item that could not be moved out, and was renamed where it stood.
pub const SUFFIX: &str = ".quarantined";

/// The largest item that is copied to another file system.
const MAX_COPY: u64 = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub session: String,
    pub time: Time,
    /// Where it stood.
    #[serde(with = "stored::path")]
    pub path: PathBuf,
    pub why: String,
    /// The digest of what the scrub left in its place, which a restore may replace.
    stand_in: Option<[u8; 32]>,
    /// What it was where it stood. Known only to the scrub that took it.
    #[serde(skip)]
    pub(super) inode: Option<Inode>,
    /// Set if it is a change that the host has yet to see.
    #[serde(skip)]
    pub held: Option<Held>,
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

impl Item {
    pub(crate) fn read(folder: &Path) -> Result<Self, Error> {
        let entry = folder.join(ENTRY);
        let (item, held): (Self, _) = match FORMAT.read(&entry) {
            Err(Error::Format(_)) => {
                let (item, held) = HELD_FORMAT.read(&entry)?;
                (item, Some(held))
            }
            item => (item?, None),
        };
        let folder = folder.to_owned();
        Ok(Self {
            held,
            folder,
            ..item
        })
    }

    /// Makes its folder, with the entry alone.
    pub(crate) fn write(&self) -> Result<(), Error> {
        stored::make_dir(&self.folder)?;
        match &self.held {
            Some(held) => HELD_FORMAT.write(&self.folder.join(ENTRY), &(self, held)),
            None => FORMAT.write(&self.folder.join(ENTRY), self),
        }
    }

    fn name_in_place(&self) -> OsString {
        let mut name = self.path.file_name().unwrap_or_default().to_owned();
        name.push(format!(".{}{SUFFIX}", self.id));
        name
    }
}

pub struct Quarantine {
    dir: PathBuf,
}

impl Quarantine {
    pub fn new(store: &Path) -> Self {
        Self {
            dir: store.join("quarantine"),
        }
    }

    /// An item that is not stored yet.
    pub(crate) fn new_item(
        &self,
        path: &Path,
        why: &str,
        session: &str,
        held: Option<Held>,
    ) -> Item {
        let id = stored::random_name();
        Item {
            folder: self.dir.join(&id),
            id,
            session: session.to_owned(),
            time: state::precise_now(),
            path: path.to_owned(),
            why: why.to_owned(),
            stand_in: None,
            inode: None,
            held,
        }
    }

    pub(super) fn take(
        &self,
        tree: &mut Tree,
        path: &Path,
        why: &str,
        session: &str,
        stand_in: Option<&[u8]>,
    ) -> Result<Item, Error> {
        let item = Item {
            stand_in: stand_in.map(|bytes| Sha256::digest(bytes).into()),
            inode: tree.state(path).ok().flatten().map(|node| node.inode),
            ..self.new_item(path, why, session, None)
        };
        let (dir, name) = tree.parent(path, CHANGE).doing("quarantine", path)?;
        // A directory has to be writable to get a new parent.
        let _ = tree.dir(path, CHANGE);
        let folder = self.dir.join(&item.id);
        let state_dir = super::state_dir_of(self.dir.parent().unwrap_or(&self.dir));
        let moved = reserve::with_room(state_dir, || {
            item.write()?;
            let folder = File::open(&folder).doing("open", &folder)?;
            transfer(dir.as_fd(), name, folder.as_fd(), FILE.as_ref()).doing("quarantine", path)
        });
        // A full disk must not leave it armed. Under another name it means nothing to git.
        if moved.is_err() {
            rename_new(dir.as_fd(), name, dir.as_fd(), &item.name_in_place())
                .doing("quarantine", path)?;
        }
        Ok(item)
    }

    /// Oldest first.
    pub fn list(&self) -> Result<Vec<Item>, Error> {
        let items = stored::entries(&self.dir)?
            .into_iter()
            .filter(|folder| folder.join(ENTRY).exists())
            .map(|folder| Item::read(&folder));
        let mut items: Vec<Item> = items.collect::<Result<_, _>>()?;
        items.retain(|item| self.location(item).is_some());
        items.sort_by(|one, other| (one.time, &one.path).cmp(&(other.time, &other.path)));
        Ok(items)
    }

    /// Where the item lies now.
    pub fn location(&self, item: &Item) -> Option<PathBuf> {
        let places = [
            item.folder.join(FILE),
            item.path.with_file_name(item.name_in_place()),
        ];
        places
            .into_iter()
            .find(|place| place.symlink_metadata().is_ok())
    }

    pub(super) fn open(&self, item: &Item) -> io::Result<File> {
        let place = self.location(item).ok_or(Errno::NOENT)?;
        Tree::open(&[PathBuf::from("/")]).open_file(&place)
    }

    /// Puts an item back, through no symbolic link and over nothing but the scrub's own stand-in.
    pub fn restore(&self, item: &Item) -> Result<(), Error> {
        let folder = self.dir.join(&item.id);
        let mut tree = Tree::open(&[PathBuf::from("/")]);
        let mut restore = || {
            let (dir, name) = tree.parent(&item.path, CHANGE).map_err(|error| {
                match Errno::from_io_error(&error) {
                    Some(Errno::LOOP | Errno::NOTDIR) => {
                        io::Error::other("a link or a file now stands in place of its folder")
                    }
                    Some(Errno::NOENT) => io::Error::other("its folder is gone"),
                    _ => error,
                }
            })?;
            if state_at(dir.as_fd(), name)?.is_some() {
                let present =
                    open_file_at(dir.as_fd(), name).and_then(|file| read_limited(file, MAX_SIZE));
                if !present.is_ok_and(|bytes| item.stand_in == Some(Sha256::digest(bytes).into())) {
                    return Err(io::Error::other(
                        "something else is there now; move that away first",
                    ));
                }
                rustix::fs::unlinkat(&dir, name, AtFlags::empty())?;
            }
            if folder.join(FILE).symlink_metadata().is_ok() {
                transfer(
                    File::open(&folder)?.as_fd(),
                    FILE.as_ref(),
                    dir.as_fd(),
                    name,
                )
            } else {
                Ok(rename_new(
                    dir.as_fd(),
                    &item.name_in_place(),
                    dir.as_fd(),
                    name,
                )?)
            }
        };
        restore().doing("restore", &item.path)?;
        fs::remove_dir_all(&folder).doing("remove", &folder)
    }
}

/// Renames to a name that is free.
fn rename_new(
    from: BorrowedFd<'_>,
    old: &OsStr,
    to: BorrowedFd<'_>,
    new: &OsStr,
) -> rustix::io::Result<()> {
    match rustix::fs::renameat_with(from, old, to, new, RenameFlags::NOREPLACE) {
        // NFS lacks the flag.
        Err(Errno::INVAL) if state_at(to, new)?.is_none() => {
            rustix::fs::renameat(from, old, to, new)
        }
        result => result,
    }
}

/// Moves anything within a file system, and a file or a symbolic link between two.
fn transfer(from: BorrowedFd<'_>, old: &OsStr, to: BorrowedFd<'_>, new: &OsStr) -> io::Result<()> {
    match rename_new(from, old, to, new) {
        Err(Errno::XDEV) => {}
        result => return Ok(result?),
    }
    let node = state_at(from, old)?
        .filter(|node| node.size <= MAX_COPY)
        .ok_or(Errno::XDEV)?;
    if let Some(target) = &node.target {
        rustix::fs::symlinkat(target, to, new)?;
    } else {
        let (mut original, mut file) = (open_file_at(from, old)?, create_at(to, new)?);
        let mode = Permissions::from_mode(node.permissions());
        if let Err(error) = copy(&mut original, &mut file).and_then(|()| file.set_permissions(mode))
        {
            let _ = rustix::fs::unlinkat(to, new, AtFlags::empty());
            return Err(error);
        }
    }
    Ok(rustix::fs::unlinkat(from, old, AtFlags::empty())?)
}
