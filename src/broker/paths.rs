//! From a path to a descriptor and back, however long the path is.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::object::{Inode, PATH_MAX};

/// Opens an absolute path that holds no symlink, without access to the file.
pub fn open_real(mut path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    let open = |dir: &Option<OwnedFd>, part: &[u8], flags| {
        let (dir, flags) = (
            dir.as_ref().map_or(CWD, AsFd::as_fd),
            flags | OFlags::PATH | OFlags::CLOEXEC,
        );
        rustix::fs::openat2(dir, part, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    let mut dir = None;
    while path.len() >= PATH_MAX {
        let slash = path[..PATH_MAX - 1]
            .rfind_byte(b'/')
            .ok_or(Errno::NAMETOOLONG)?;
        dir = Some(open(&dir, &path[..=slash], OFlags::DIRECTORY)?);
        path = match path[slash..].trim_start_with(|c| c == '/') {
            b"" => b".",
            rest => rest,
        };
    }
    open(&dir, path, flags)
}

/// What the kernel gives as the path of an open file. Only a worker thread may ask.
pub fn path_of(file: &OwnedFd) -> Result<Vec<u8>> {
    Ok(rustix::fs::readlink(file.as_raw_fd().to_string(), Vec::new())?.into_bytes())
}

/// The path of a directory that lies too deep for [`path_of`], found as `getcwd(3)` finds it.
pub fn path_of_deep(dir: &OwnedFd) -> Result<Vec<u8>> {
    let (mut dir, mut names) = (rustix::io::dup(dir)?, Vec::<OsString>::new());
    loop {
        match path_of(&dir) {
            Err(Errno::NAMETOOLONG) => {}
            top => {
                let mut path = PathBuf::from(OsString::from_vec(top?));
                path.extend(names.iter().rev());
                return Ok(path.into_os_string().into_vec());
            }
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        let parent = rustix::fs::openat(&dir, c"..", flags, Mode::empty())?;
        let name = name_of(
            Inode::of(&rustix::fs::fstat(&dir)?),
            &parent,
            list(&parent)?,
        );
        names.push(name.ok_or(Errno::NOENT)?);
        dir = parent;
    }
}

/// The names in a directory, but for the dots.
pub fn list(dir: &OwnedFd) -> Result<Vec<OsString>> {
    let listing = Dir::new(rustix::fs::openat(
        dir,
        c".",
        OFlags::DIRECTORY,
        Mode::empty(),
    )?)?;
    let names = listing.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).into()));
    let mut names: Vec<OsString> = names.collect::<Result<_>>()?;
    names.retain(|name| name != "." && name != "..");
    Ok(names)
}

/// The one among `names` that leads to `inode` in `dir`, unless none or several do.
pub fn name_of(inode: Inode, dir: &OwnedFd, mut names: Vec<OsString>) -> Option<OsString> {
    names.retain(|name| {
        let stat = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW);
        stat.is_ok_and(|stat| Inode::of(&stat) == inode)
    });
    names.pop().filter(|_| names.is_empty())
}

/// Appends `relative` to `path`, taking `..` by the letter.
pub fn extended(mut path: PathBuf, relative: &[u8]) -> PathBuf {
    path.reserve(relative.len() + 1);
    for component in relative.split_str("/") {
        match component {
            b"" | b"." => {}
            b".." => drop(path.pop()),
            name => path.push(OsStr::from_bytes(name)),
        }
    }
    path
}

/// Splits off the last component: what precedes it, the component, and whether a slash follows.
pub fn split_last(path: &[u8]) -> (&[u8], &[u8], bool) {
    let end = path
        .iter()
        .rposition(|&byte| byte != b'/')
        .map_or(0, |last| last + 1);
    let start = path[..end].rfind_byte(b'/').map_or(0, |slash| slash + 1);
    match end {
        0 => (path, b".", false),
        _ => (&path[..start], &path[start..end], end < path.len()),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn the_last_component_is_split_off_with_its_slash() {
        let split = |path: &'static str| {
            let (parent, last, slash) = split_last(path.as_bytes());
            (parent.to_str().unwrap(), last.to_str().unwrap(), slash)
        };
        assert_eq!(split("a"), ("", "a", false));
        assert_eq!(split("/a//b//"), ("/a//", "b", true));
        assert_eq!(split("a/.."), ("a/", "..", false));
        assert_eq!(split("//"), ("//", ".", false));
    }

    #[test]
    fn dots_never_lead_above_the_root() {
        assert_eq!(extended("/a".into(), b"./b//../../../c/"), Path::new("/c"));
    }
}
