//! Who has touched a mask, and what they were after. A FUSE request names only a thread.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, Mode, OFlags};
use syscalls::Sysno;

/// A thread's folder in `/proc`.
pub struct Caller(pub OwnedFd);

pub enum Purpose {
    /// With the path as it was written, if that can be read.
    Open(Option<PathBuf>),
    /// It only looks, as `stat` does. That is no read.
    Other,
}

impl Caller {
    pub fn find(proc: &OwnedFd, thread: &str) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let found = rustix::fs::openat(proc, thread, flags, Mode::empty());
        found.ok().map(Self)
    }

    /// Each command has a pid namespace of its own.
    pub fn namespace(&self) -> Option<u64> {
        let found = rustix::fs::statat(&self.0, c"ns/pid", AtFlags::empty());
        found.ok().map(|stat| stat.st_ino)
    }

    /// Its process's id in its own sandbox, and that process's name.
    pub fn identity(&self, proc: &OwnedFd) -> Option<(u32, Option<String>)> {
        let ids = self.status("NStgid")?;
        let (mut ids, name) = (ids.split_whitespace(), |it: Self| it.read("comm"));
        let outer = ids.next()?;
        let name = Self::find(proc, outer).and_then(name);
        let name = name.map(|name| name.trim_end_with(|c| c == '\n').to_str_lossy().into());
        Some((ids.last().unwrap_or(outer).parse().ok()?, name))
    }

    pub fn has_ended(&self) -> bool {
        self.status("State")
            .is_none_or(|state| state.starts_with(['Z', 'X']))
    }

    /// In doubt it is an open: a refusal must not go unlogged.
    pub fn purpose(&self) -> Purpose {
        let Some((call, arguments)) = self.system_call() else {
            return Purpose::Open(None);
        };
        let (path, flags) = match (call.name(), &arguments[..]) {
            ("open", &[path, flags, ..]) | ("openat", &[_, path, flags, ..]) => (path, flags),
            _ => return Purpose::Other,
        };
        match flags as i32 & libc::O_PATH {
            0 => Purpose::Open(self.path_at(path)),
            _ => Purpose::Other,
        }
    }

    fn system_call(&self) -> Option<(Sysno, Vec<u64>)> {
        // The thread may not have gone to sleep yet, and then the file says only "running".
        let line = (0..200).find_map(|_| match self.read("syscall") {
            Some(line) if line.starts_with(b"running") => {
                std::thread::sleep(Duration::from_micros(100));
                None
            }
            other => Some(other),
        })??;
        let mut words = line.to_str().ok()?.split_whitespace();
        let call = Sysno::new(words.next()?.parse().ok()?)?;
        let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        Some((call, words.map_while(number).collect()))
    }

    fn path_at(&self, address: u64) -> Option<PathBuf> {
        let mut text = [0; libc::PATH_MAX as usize];
        let count = self.open("mem")?.read_at(&mut text, address).ok()?;
        let end = text[..count].find_byte(0)?;
        Some(OsStr::from_bytes(&text[..end]).into())
    }

    fn status(&self, field: &str) -> Option<String> {
        let status = self.read("status")?;
        // The first line holds a name that the process chose, with its newlines escaped.
        let mut lines = status.lines().skip(1);
        let value = lines.find_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b":"));
        Some(value?.trim().to_str().ok()?.to_owned())
    }

    fn open(&self, name: &str) -> Option<File> {
        let file = rustix::fs::openat(&self.0, name, OFlags::CLOEXEC, Mode::empty());
        file.ok().map(File::from)
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(2048);
        self.open(name)?.read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}

/// Where an open of `written` was going, when it was stopped at `reached`. The caller can change
/// `written`, which therefore never leads out of `reached`.
pub fn goal(reached: PathBuf, written: &Path) -> PathBuf {
    let names: Vec<_> = written.components().collect();
    let agreement = |end: &usize| {
        let pairs = names[..*end].iter().rev().zip(reached.components().rev());
        pairs.take_while(|(one, other)| *one == other).count()
    };
    let end = (1..=names.len()).max_by_key(agreement);
    let rest = &names[end.filter(|end| agreement(end) > 0).unwrap_or(names.len())..];
    match rest.iter().all(|name| matches!(name, Component::Normal(_))) {
        true => reached.components().chain(rest.iter().copied()).collect(),
        false => reached,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_a_path_is_added_to_the_part_that_was_reached() {
        for (written, expected) in [
            ("/h/.aws/sso/cache/key", "/h/.aws/sso/cache/key"),
            ("../.aws/./sso/sso/key", "/h/.aws/sso/sso/key"),
            ("link/sso/key", "/h/.aws/sso/key"),
            ("link", "/h/.aws/sso"),
            (".aws/sso/../../notes", "/h/.aws/sso"),
        ] {
            let found = goal("/h/.aws/sso".into(), written.as_ref());
            assert_eq!(found, Path::new(expected), "{written}");
        }
    }
}
