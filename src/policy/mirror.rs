//! Two paths that show the same files, because a file system is mounted more than once.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::pattern::names;

/// What lies at `original` is also at `path`, and the denies of the first hold at the second.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    original: OsString,
    path: OsString,
    /// A deny that matches fewer names than this stays where it is.
    pub(super) least_depth: u32,
}

impl Mirror {
    /// `mount_point` is that of the mount on which `original` lies.
    ///
    /// To hide `/mnt` is not to hide all that is mounted there from the rest of the tree. So such a
    /// deny is not carried to the root, nor to a path that `holds_a_grant`.
    pub(super) fn new(
        original: &Path,
        mount_point: &Path,
        path: &Path,
        holds_a_grant: bool,
    ) -> Self {
        let least_depth = match depth(path) {
            0 => depth(original) + 1,
            _ if holds_a_grant => depth(mount_point).max(1),
            _ => 1,
        };
        Self {
            original: original.into(),
            path: path.into(),
            least_depth,
        }
    }

    pub fn original(&self) -> &Path {
        Path::new(&self.original)
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Where the mirror shows `original`.
    pub fn image_of(&self, original: &Path) -> Option<PathBuf> {
        rebase(original, self.original(), self.path())
    }

    /// What the mirror shows at `path`.
    pub(super) fn original_of(&self, path: &Path) -> Option<PathBuf> {
        rebase(path, self.path(), self.original())
    }
}

pub(super) fn depth(path: &Path) -> u32 {
    names(path).count() as u32
}

/// `Path::starts_with` for paths that are already normal, several times faster.
pub(super) fn is_within(path: &Path, dir: &Path) -> bool {
    let (path, dir) = (
        path.as_os_str().as_encoded_bytes(),
        dir.as_os_str().as_encoded_bytes(),
    );
    path.strip_prefix(dir)
        .is_some_and(|rest| dir == b"/" || matches!(rest.first(), None | Some(b'/')))
}

/// Ignores the case of ASCII letters in `from`, as the volume may.
fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    let mut rest = names(path);
    let mut same = names(from).map(|name| {
        rest.next()
            .is_some_and(|own| own.eq_ignore_ascii_case(name))
    });
    same.all(|is_same| is_same)
        .then(|| to.iter().chain(rest.map(OsStr::from_bytes)).collect())
}
