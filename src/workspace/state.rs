//! What stood at a path at one moment.

use std::ffi::OsString;

use rustix::fs::{FileType, RawMode, Stat};
use serde::{Deserialize, Serialize};

/// Seconds and nanoseconds since the epoch.
pub type Time = (i64, u32);

pub fn now() -> Time {
    // File times come from the coarse clock, so no later change can seem to be earlier.
    let now = rustix::time::clock_gettime(cordon_sys::portable::FILE_CLOCK);
    (now.tv_sec, now.tv_nsec as u32)
}

/// No earlier than the time of any change that has been made.
pub fn precise_now() -> Time {
    let now = jiff::Timestamp::now();
    (now.as_second(), now.subsec_nanosecond() as u32)
}

/// A file's identity, whatever its names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
}

impl Inode {
    /// A name for the next file that gets this one's number. No device number is so large.
    pub fn successor(self) -> Self {
        let device = self.device.wrapping_add(1 << 40);
        Self { device, ..self }
    }

    /// The name under which a session keeps this file's old content.
    pub fn backup_name(self) -> String {
        format!("{:x}-{:x}", self.device, self.number)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub inode: Inode,
    /// The type and the permission bits.
    pub mode: u32,
    pub links: u64,
    pub size: u64,
    pub modified: Time,
    pub changed: Time,
    /// Where a symbolic link leads.
    pub target: Option<OsString>,
}

/// `None` where nothing stood.
pub type State = Option<Node>;

impl Node {
    // The types of these fields differ between architectures.
    #[allow(clippy::unnecessary_cast)]
    pub fn new(stat: &Stat) -> Self {
        Self {
            inode: Inode {
                device: stat.st_dev as u64,
                number: stat.st_ino as u64,
            },
            mode: stat.st_mode as u32,
            links: stat.st_nlink as u64,
            size: stat.st_size as u64,
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as u32),
            target: None,
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as RawMode)
    }

    pub fn is_dir(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn is_file(&self) -> bool {
        self.kind() == FileType::RegularFile
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    /// When it changed, if that was after `time` and cannot have been through another name.
    pub fn changed_after(&self, time: Time) -> Option<Time> {
        let changed = if self.links > 1 {
            self.modified.min(self.changed)
        } else {
            self.changed
        };
        (!self.is_dir() && changed > time).then_some(self.changed)
    }

    /// Whether nothing at all was done to it in between. A program can forge every time but the
    /// time of change. What happens inside a directory does not count.
    pub fn is_untouched(&self, later: &Self) -> bool {
        (self.inode, self.mode) == (later.inode, later.mode)
            && (self.is_dir() || (self.changed, self.size) == (later.changed, later.size))
    }
}

/// Whether two states look the same to a build tool. A faithful copy looks like its original.
pub fn look_alike(one: &State, other: &State) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => {
            (one.mode, &one.target) == (other.mode, &other.target)
                && (!one.is_file() || (one.size, one.modified) == (other.size, other.modified))
        }
        (one, other) => one.is_none() && other.is_none(),
    }
}
