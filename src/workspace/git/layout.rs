//! Recognises git directories and follows their pointer files, by the rules of git's `setup.c`.
//!
//! These functions only read, and they follow symbolic links because git does.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_files::{open_regular, read_regular, resolve};
use rustix::fs::Access;

/// Git refuses a larger `.git` file. It sets no limit on `commondir`.
pub const MAX_POINTER: u64 = 1 << 20;

/// A git directory, by its real paths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GitDir {
    pub path: PathBuf,
    /// Where its configuration, hooks, objects and refs are.
    pub common: PathBuf,
}

impl GitDir {
    /// The git directory at `path`, if git would take it for one.
    pub fn open(path: &Path) -> Option<Self> {
        if !is_head(&path.join("HEAD")) {
            return None;
        }
        let dir = Self::assume(path).ok()?;
        let has = |name| rustix::fs::access(dir.common.join(name), Access::EXEC_OK).is_ok();
        (has("objects") && has("refs")).then_some(dir)
    }

    /// What `path` would be as a git directory, whether or not it is complete or even there. Fails
    /// if it has a `commondir` that cannot be read here, which git may read all the same.
    pub fn assume(path: &Path) -> io::Result<Self> {
        let mut dir = Self::alone(path);
        match read_regular(&dir.path.join("commondir"), MAX_POINTER) {
            Ok(text) => dir.common = resolve(&dir.path.join(line(&text))),
            Err(error) if is_missing(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(dir)
    }

    /// The same, leaving aside any `commondir`.
    pub fn alone(path: &Path) -> Self {
        let path = resolve(path);
        let common = path.clone();
        Self { path, common }
    }

    /// Whether this is a linked worktree's directory, in its place within a whole repository.
    pub fn is_linked(&self) -> bool {
        self.path.parent() == Some(&self.common.join("worktrees"))
            && Self::open(&self.common).is_some_and(|main| main.common == self.common)
    }

    /// The working tree that a linked worktree's directory names as its own.
    pub fn linked_tree(&self) -> Option<PathBuf> {
        if !self.is_linked() {
            return None;
        }
        let text = read_regular(&self.path.join("gitdir"), MAX_POINTER).ok()?;
        let pointer = self.path.join(line(&text));
        // The last step is not resolved: a `.git` that links elsewhere lends no other tree its name.
        (pointer.file_name()? == ".git").then(|| pointer.parent().map(resolve))?
    }
}

/// Where the `.git` in `tree` leads: to itself, or to what it links or points to.
pub fn dot_git_target(tree: &Path) -> Option<PathBuf> {
    let dot_git = tree.join(".git");
    if fs::metadata(&dot_git).is_ok_and(|metadata| metadata.is_file()) {
        let text = read_regular(&dot_git, MAX_POINTER).ok()?;
        return Some(resolve(&tree.join(pointer_target(&text)?)));
    }
    fs::symlink_metadata(&dot_git).ok()?;
    Some(resolve(&dot_git))
}

/// The path in the text of a `.git` file.
pub fn pointer_target(text: &[u8]) -> Option<&Path> {
    Some(line(text.strip_prefix(b"gitdir: ")?)).filter(|path| !path.as_os_str().is_empty())
}

/// A path as git reads it from a file: less the line ends that close it, and up to a NUL.
pub fn line(text: &[u8]) -> &Path {
    let end = text.rfind_not_byteset(b"\r\n").map_or(0, |last| last + 1);
    let end = text[..end].find_byte(0).unwrap_or(end);
    Path::new(OsStr::from_bytes(&text[..end]))
}

/// Whether `path` names a branch or a commit, as `HEAD` must.
pub fn is_head(path: &Path) -> bool {
    if let Ok(target) = fs::read_link(path) {
        return target.as_os_str().as_bytes().starts_with(b"refs/");
    }
    open_regular(path).is_ok_and(names_a_head)
}

pub fn names_a_head(file: File) -> bool {
    let mut text = Vec::new();
    if file.take(255).read_to_end(&mut text).is_err() {
        return false;
    }
    match text.strip_prefix(b"ref:") {
        Some(name) => name.trim_ascii_start().starts_with(b"refs/"),
        None => text.len() >= 40 && text[..40].iter().all(u8::is_ascii_hexdigit),
    }
}

/// Whether a failure to read a file shows that git would find none either.
pub fn is_missing(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory)
}
