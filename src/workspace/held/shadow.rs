//! A shadow's folder: `held/NUMBER` in that of its session. The broker fills it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cordon_files::{read_limited, replace_at};
use cordon_sys::portable::find_at;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::files::{self, Digest, MAX_BYTES, copy_at, rebased};
use crate::state::Node;
use crate::stored::{self, Format};
use crate::tree::{CHANGE, SEARCH, Tree, open_file_at};

pub(crate) const FORMAT: Format = Format("cordon shadow 1\n");

/// In a session's folder.
pub(super) const HELD: &str = "held";
pub(super) const NOTE: &str = "note";
/// What is mounted. It is missing once the command has removed it.
pub const VIEW: &str = "view";
/// The host's file, between its removal and the making of the next.
pub const ASIDE: &str = "aside";
/// For git's configuration, the lines that the view has and the host lacks.
pub const SETTINGS: &str = "settings";

/// The most files that one shadow starts with.
pub const MAX_FILES: usize = 5000;

/// Each file and link of a shadow, by its path from the top.
pub type Manifest = BTreeMap<OsString, Digest>;

/// All that is needed to settle a shadow.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Note {
    /// What it covers.
    #[serde(with = "stored::path")]
    pub path: PathBuf,
    /// The same, before the command moved a folder above it.
    #[serde(with = "stored::path")]
    pub origin: PathBuf,
    /// The folders that the session made around it, from its project's upwards.
    #[serde(with = "stored::paths")]
    pub new_folders: Vec<PathBuf>,
    /// What the command found.
    pub before: Manifest,
    /// The host had nothing there, and has an empty file or folder to mount on.
    pub is_placeholder: bool,
    /// For git's configuration, the keys that are held, fit for a terminal.
    pub keys: Option<String>,
}

/// What to mount for the shadow of this number.
pub fn view_in(session: &Path, number: u32) -> PathBuf {
    session.join(HELD).join(number.to_string()).join(VIEW)
}

/// Whether the session in this folder has any shadow.
pub(crate) fn any_in(session: &Path) -> bool {
    session.join(HELD).exists()
}

/// Removes a session's shadows, whatever modes the command gave their folders.
pub(crate) fn clear(session: &Path) {
    let top = session.join(HELD);
    if fs::remove_dir_all(&top).is_err() && top.exists() {
        let mut tree = Tree::open(std::slice::from_ref(&top));
        let all = files::walk(&mut tree, &top, usize::MAX).unwrap_or_default();
        for (path, _) in all.iter().filter(|(_, node)| node.is_dir()) {
            let _ = tree.chmod(path, 0o700);
        }
        let _ = fs::remove_dir_all(&top);
    }
}

pub(super) fn manifest(tree: &mut Tree, top: &Path) -> io::Result<Manifest> {
    let mut all = Manifest::new();
    for (path, _) in files::walk(tree, top, usize::MAX)? {
        let name = rebased(&path, top, Path::new("")).into_os_string();
        all.extend(files::digest(tree, &path)?.map(|digest| (name, digest)));
    }
    Ok(all)
}

pub struct Folder(OwnedFd);

impl Folder {
    pub fn create(session: BorrowedFd<'_>, number: u32) -> io::Result<Self> {
        let held = make_dir(session, HELD.as_ref(), 0o700)?;
        make_dir(held.as_fd(), number.to_string().as_ref(), 0o700).map(Self)
    }

    /// One of its files.
    pub fn at(&self, name: &'static str) -> (BorrowedFd<'_>, &'static OsStr) {
        (self.0.as_fd(), name.as_ref())
    }

    /// Its files, as if it were the root.
    fn tree(&self) -> io::Result<Tree> {
        Ok(Tree::new(vec![("/".into(), self.0.try_clone()?)]))
    }

    /// Makes the view a copy of `top`, if `may_copy` passes all that is there. Returns how much that is.
    pub fn copy_in(
        &self,
        from: &mut Tree,
        top: &Path,
        may_copy: impl Fn(&Path, &Node) -> bool,
    ) -> io::Result<usize> {
        let all = files::walk(from, top, MAX_FILES)?;
        if all.iter().map(|(_, node)| node.size).sum::<u64>() > MAX_BYTES {
            return Err(Errno::FBIG.into());
        } else if !all.iter().all(|(path, node)| may_copy(path, node)) {
            return Err(Errno::ACCESS.into());
        }
        let mut tree = self.tree()?;
        for (path, node) in &all {
            let copy = rebased(path, top, &Path::new("/").join(VIEW));
            let (to, new) = tree.parent(&copy, CHANGE)?;
            if node.is_dir() {
                make_dir(to.as_fd(), new, node.mode & 0o777 | 0o700)?;
            } else {
                let (dir, old) = from.parent(path, SEARCH)?;
                copy_at((dir.as_fd(), old), (to.as_fd(), new))?;
            }
        }
        Ok(all.len())
    }

    /// Puts `file` into the view of `top` at `path`. With none, removes what is there.
    pub fn apply(
        &self,
        (top, path): (&Path, &Path),
        file: Option<(BorrowedFd<'_>, &OsStr)>,
    ) -> io::Result<()> {
        let (mut tree, view) = (self.tree()?, Path::new("/").join(VIEW));
        let path = rebased(path, top, &view);
        files::make_parents(&mut tree, &view, &path)?;
        let (dir, name) = tree.parent(&path, CHANGE)?;
        match file {
            Some(file) => copy_at(file, (dir.as_fd(), name)),
            None => Ok(rustix::fs::unlinkat(&dir, name, AtFlags::empty())?),
        }
    }

    /// Of [`VIEW`] or [`SETTINGS`].
    pub fn manifest(&self, name: &str) -> io::Result<Manifest> {
        manifest(&mut self.tree()?, &Path::new("/").join(name))
    }

    /// All that the view holds, with the paths that it has when it is mounted on `top`.
    pub fn list(&self, top: &Path) -> io::Result<Vec<(PathBuf, Node)>> {
        let view = Path::new("/").join(VIEW);
        let all = files::walk(&mut self.tree()?, &view, usize::MAX)?.into_iter();
        let mounted = |(path, node): (PathBuf, Node)| (rebased(&path, &view, top), node);
        Ok(all.map(mounted).collect())
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        read_limited(open_file_at(self.0.as_fd(), name.as_ref())?, MAX_BYTES)
    }

    pub fn write(&self, name: &str, bytes: &[u8], mode: u32) -> io::Result<()> {
        let written = replace_at(&self.0, name, |file| {
            file.write_all(bytes)?;
            file.set_permissions(Permissions::from_mode(mode))
        });
        written.map(drop)
    }

    /// Removes a file, a link or an empty folder, if it is there.
    pub fn remove(&self, name: &str) {
        let remove = |flags| rustix::fs::unlinkat(&self.0, name, flags);
        let _ = remove(AtFlags::empty()).or_else(|_| remove(AtFlags::REMOVEDIR));
    }

    pub fn save(&self, note: &Note) -> io::Result<()> {
        let bytes = postcard::to_extend(note, FORMAT.0.as_bytes().to_vec());
        self.write(NOTE, &bytes.map_err(io::Error::other)?, 0o600)
    }
}

/// The broker's umask is the command's, so the mode is set apart.
fn make_dir(dir: BorrowedFd<'_>, name: &OsStr, mode: u32) -> io::Result<OwnedFd> {
    let mode = Mode::from_raw_mode(mode as rustix::fs::RawMode);
    match rustix::fs::mkdirat(dir, name, mode) {
        Err(Errno::EXIST) => {}
        made => made.and_then(|()| rustix::fs::chmodat(dir, name, mode, AtFlags::empty()))?,
    }
    Ok(find_at(dir, name.as_ref(), OFlags::DIRECTORY)?)
}
