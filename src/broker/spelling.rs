//! Other spellings of a name, on file systems that have them.
//!
//! Windows' file systems and shares take `CLAUDE~1` for `.claude`, `a.` and `a ` for `a`, and `a:b`
//! for a stream of `a`. A path is judged by the names that its directories list. Letter case and
//! Unicode forms need nothing here, because a deny ignores them on every file system.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_policy::{Access, Rule};
use rustix::fs::{AtFlags, OFlags};
use rustix::io::{Errno, Result};

use super::object::Inode;
use super::paths::{list, name_of, open_real};
use super::request::Request;

/// The attribute through which ntfs-3g gives a file any short name, even one with no `~`.
pub const SHORT_NAME_ATTRIBUTE: &[u8] = b"system.ntfs_dos_name";

/// Whether a file system could take one of the names in `path` for another.
pub fn is_ambiguous(path: &Path) -> bool {
    let mut names = path.as_os_str().as_bytes().split(|&byte| byte == b'/');
    names.any(is_ambiguous_name)
}

fn is_ambiguous_name(name: &[u8]) -> bool {
    let is_short = |pair: &[u8]| pair[0] == b'~' && pair[1].is_ascii_alphanumeric();
    stem(name).len() < name.len() || name.contains(&b'\\') || name.windows(2).any(is_short)
}

/// `name` without a stream, and without the dots and spaces at its end.
fn stem(name: &[u8]) -> &[u8] {
    let mut stem = &name[..name.find_byte(b':').unwrap_or(name.len())];
    while let [rest @ .., b'.' | b' '] = stem {
        stem = rest;
    }
    stem
}

/// Whether the file system is one of Linux's own, which know no such spellings.
fn is_literal(dir: &OwnedFd) -> Result<bool> {
    const ZFS_SUPER_MAGIC: u32 = 0x2fc1_2fc1;
    let own = [
        libc::BTRFS_SUPER_MAGIC,
        libc::CGROUP2_SUPER_MAGIC,
        libc::EXT4_SUPER_MAGIC,
        libc::F2FS_SUPER_MAGIC,
        libc::OVERLAYFS_SUPER_MAGIC,
        libc::PROC_SUPER_MAGIC,
        libc::SYSFS_MAGIC,
        libc::TMPFS_MAGIC,
        libc::XFS_SUPER_MAGIC,
    ];
    let kind = rustix::fs::fstatfs(dir)?.f_type as u32;
    Ok(kind == ZFS_SUPER_MAGIC || own.iter().any(|&magic| magic as u32 == kind))
}

impl Request<'_> {
    /// Spells the real path `path` as its directories do. Its old spelling joins `aliases`.
    pub fn respell(
        &self,
        access: Access,
        path: &mut PathBuf,
        aliases: &mut Vec<PathBuf>,
    ) -> Result<()> {
        if !is_ambiguous(path) {
            return Ok(());
        }
        let mut listed = PathBuf::new();
        for name in path.iter() {
            // The way to the workspace is spelt as the rules spell it.
            let is_settled = !is_ambiguous_name(name.as_bytes())
                || self.broker.view.leads_to_a_grant(&listed.join(name));
            match is_settled {
                true => listed.push(name),
                false => listed.push(self.listed_name(access, &listed, name)?),
            }
        }
        if listed != *path {
            aliases.push(std::mem::replace(path, listed));
        }
        Ok(())
    }

    /// The name under which the directory `at` lists what `name` leads to.
    fn listed_name(&self, access: Access, at: &Path, name: &OsStr) -> Result<OsString> {
        let dir = open_real(at.as_os_str().as_bytes(), OFlags::DIRECTORY)?;
        if is_literal(&dir)? {
            return Ok(name.into());
        }
        let stat = match rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) if access == Access::Read => return Ok(name.into()),
            Err(Errno::NOENT) => return self.permit_stem(at, name).map(|()| name.into()),
            stat => stat?,
        };
        let names = list(&dir)?;
        if names.iter().any(|listed| listed.eq_ignore_ascii_case(name)) {
            return Ok(name.into());
        }
        name_of(Inode::of(&stat), &dir, names).ok_or_else(|| {
            let rule = Rule::built_in(
                "default",
                "a file is reached by the name that its folder lists",
            );
            self.refuse(access, &at.join(name), &rule)
        })
    }

    /// To make `name` may be to make its stem, or a stream of that.
    fn permit_stem(&self, at: &Path, name: &OsStr) -> Result<()> {
        let stem = OsStr::from_bytes(stem(name.as_bytes()));
        if stem == name || stem.is_empty() {
            return Ok(());
        }
        let (view, path) = (
            &self.broker.view,
            at.join(self.listed_name(Access::Write, at, stem)?),
        );
        let denial =
            Some(view.write(&path)).filter(|verdict| !verdict.allowed && !verdict.by_default);
        match denial.or_else(|| view.guards_beneath(&path)) {
            Some(verdict) => Err(self.refuse(Access::Write, &path, verdict.rule)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_windows_reads_otherwise_cost_a_second_look() {
        for path in [
            "/a/CLAUDE~1/b",
            "/GI7EBA~1",
            "/.envrc. .",
            "/a /b",
            "/a::$DATA",
            r"/a\b",
        ] {
            assert!(is_ambiguous(Path::new(path)), "{path}");
        }
        for path in ["/", "/a/.git/b.c", "/my notes/backup~"] {
            assert!(!is_ambiguous(Path::new(path)), "{path}");
        }
        assert_eq!(stem(b".envrc. :stream:$DATA"), b".envrc");
    }
}
