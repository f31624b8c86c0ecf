//! A folder of the agent's state. The agent has written there, and may be doing so now, so nothing
//! here follows a symlink.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

use cordon_files::{read_limited, replace_at};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::config::LARGEST;

pub struct Folder(OwnedFd);

impl Folder {
    /// `path` is one that no agent can replace.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(File::open(path)?.into()))
    }

    /// Makes each folder on the way that is missing or something else.
    pub fn enter(&self, path: &Path) -> io::Result<Self> {
        let mut at = self.0.try_clone()?;
        for name in path {
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let open = || rustix::fs::openat(&at, name, flags, Mode::empty());
            at = match open() {
                Err(errno @ (Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {
                    if errno != Errno::NOENT {
                        rustix::fs::unlinkat(&at, name, AtFlags::empty())?;
                    }
                    rustix::fs::mkdirat(&at, name, Mode::RWXU)?;
                    open()?
                }
                opened => opened?,
            };
        }
        Ok(Self(at))
    }

    /// Makes `name` lead to `target`. A folder that the agent has made under that name is put aside.
    pub fn link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        match rustix::fs::readlinkat(&self.0, name, Vec::new()) {
            Ok(old) if old.as_bytes() == target.as_os_str().as_encoded_bytes() => return Ok(()),
            Err(Errno::NOENT) => {}
            _ if self.remove(name).is_ok() => {}
            _ => {
                let aside = format!(
                    "{}.{}",
                    name.display(),
                    jiff::Timestamp::now().as_nanosecond()
                );
                rustix::fs::renameat(&self.0, name, &self.0, aside)?;
            }
        }
        Ok(rustix::fs::symlinkat(target, &self.0, name)?)
    }

    /// Removes a file or a link, if there is one.
    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        match rustix::fs::unlinkat(&self.0, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    pub fn is_link(&self, name: &OsStr) -> bool {
        rustix::fs::readlinkat(&self.0, name, Vec::new()).is_ok()
    }

    /// A file's content, and when it was written.
    pub fn read(&self, name: &str) -> io::Result<(Vec<u8>, SystemTime)> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(&self.0, name, flags, Mode::empty())?);
        let written = file.metadata()?.modified()?;
        Ok((read_limited(file, LARGEST)?, written))
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        replace_at(&self.0, name, |file| file.write_all(bytes)).map(drop)
    }
}
