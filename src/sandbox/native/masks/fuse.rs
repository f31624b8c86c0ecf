//! As much of the kernel's FUSE protocol, version 7.31, as a file system without content needs.
//! `<linux/fuse.h>` has the layouts.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::process::{getegid, geteuid};

pub const DEVICE: &str = "/dev/fuse";
pub const ROOT: u64 = 1;
/// The kernel wants room for a write, although it will send none.
pub const BUFFER: usize = 16 << 10;
const IN_HEADER: usize = 40;
const OUT_HEADER: usize = 16;
/// In seconds.
const FOR_EVER: u64 = 1 << 30;

pub enum Operation<'a> {
    Init,
    Lookup(&'a [u8]),
    GetAttributes,
    ReadLink,
    Open,
    /// With the mode of `access(2)`.
    Access(u32),
    StatFs,
    /// One that the kernel stops sending once it has got `ENOSYS`. An open must never get that:
    /// the kernel would take it to mean that every open succeeds.
    Optional,
    /// One that gets no reply.
    Notice,
    Other,
}

pub struct Request<'a> {
    pub operation: Operation<'a>,
    pub id: u64,
    pub node: u64,
    /// In the pid namespace of the mount's maker, or 0 for one outside it.
    pub thread: u32,
}

/// What `stat` shows of a node.
#[derive(Default)]
pub struct Attributes {
    inode: u64,
    size: u64,
    mode: u32,
    /// Of access, modification and change.
    times: [(i64, u32); 3],
    lifetime: u64,
}

/// Returns the server's end, and a mount that is not attached.
pub fn mount() -> Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let device = rustix::fs::open(DEVICE, flags, Mode::empty())?;
    let context = rustix::mount::fsopen("fuse", FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [
        ("source", "cordon-masks".to_owned()),
        ("fd", device.as_raw_fd().to_string()),
        ("rootmode", "40000".to_owned()),
        ("user_id", geteuid().as_raw().to_string()),
        ("group_id", getegid().as_raw().to_string()),
    ] {
        rustix::mount::fsconfig_set_string(&context, key, value)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_RDONLY
        | MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NODEV;
    let root = rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?;
    Ok((device, root))
}

impl<'a> Request<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let short = |at: usize| Some(u32::from_ne_bytes(*message.get(at..)?.first_chunk()?));
        let long = |at: usize| Some(u64::from_ne_bytes(*message.get(at..)?.first_chunk()?));
        let operation = match short(4)? {
            1 => Operation::Lookup(message.get(IN_HEADER..)?.split(|&byte| byte == 0).next()?),
            3 => Operation::GetAttributes,
            5 => Operation::ReadLink,
            // Of a file and of a directory.
            14 | 27 => Operation::Open,
            17 => Operation::StatFs,
            26 => Operation::Init,
            34 => Operation::Access(short(IN_HEADER)?),
            // GETXATTR, LISTXATTR and STATX.
            22 | 23 | 52 => Operation::Optional,
            // FORGET, INTERRUPT and BATCH_FORGET.
            2 | 36 | 42 => Operation::Notice,
            _ => Operation::Other,
        };
        Some(Self {
            operation,
            id: long(8)?,
            node: long(16)?,
            thread: short(32)?,
        })
    }

    /// It fails only if the caller has been killed.
    pub fn reply(&self, device: &OwnedFd, outcome: Result<Vec<u8>>) {
        let error = outcome
            .as_ref()
            .err()
            .map_or(0, |e| -Errno::raw_os_error(*e));
        let body = outcome.unwrap_or_default();
        let length = ((OUT_HEADER + body.len()) as u32).to_ne_bytes();
        let parts: [&[u8]; 4] = [&length, &error.to_ne_bytes(), &self.id.to_ne_bytes(), &body];
        let _ = rustix::io::write(device, &parts.concat());
    }
}

fn pack(longs: &[u64], shorts: &[u32]) -> Vec<u8> {
    let longs = longs.iter().flat_map(|long| long.to_ne_bytes());
    let shorts = shorts.iter().flat_map(|short| short.to_ne_bytes());
    longs.chain(shorts).collect()
}

/// `fuse_init_out`: the version, no features, and the least `max_write`.
pub fn greeting() -> Vec<u8> {
    pack(&[], &[7, 31, 0, 0, 0, 4096, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0])
}

/// `fuse_statfs_out`: empty, with the usual sizes of a block and a name.
pub fn no_space() -> Vec<u8> {
    pack(&[0; 5], &[4096, 255, 4096, 0, 0, 0, 0, 0, 0, 0])
}

impl Attributes {
    pub fn blank(node: u64, mode: u32) -> Self {
        Self {
            inode: node,
            mode,
            lifetime: FOR_EVER,
            ..Self::default()
        }
    }

    /// The kernel asks for these anew each time, since the real file may change.
    pub fn like(real: &Stat) -> Self {
        Self {
            inode: real.st_ino,
            size: real.st_size as u64,
            mode: real.st_mode,
            times: [
                (real.st_atime, real.st_atime_nsec as u32),
                (real.st_mtime, real.st_mtime_nsec as u32),
                (real.st_ctime, real.st_ctime_nsec as u32),
            ],
            lifetime: 0,
        }
    }

    /// `fuse_attr_out`
    pub fn alone(&self) -> Vec<u8> {
        [pack(&[self.lifetime], &[0, 0]), self.packed()].concat()
    }

    /// `fuse_entry_out`
    pub fn as_entry(&self, node: u64) -> Vec<u8> {
        let head = pack(&[node, 0, FOR_EVER, self.lifetime], &[0, 0]);
        [head, self.packed()].concat()
    }

    /// `fuse_attr`
    fn packed(&self) -> Vec<u8> {
        let [a, m, c] = self.times.map(|(seconds, _)| seconds as u64);
        let [fine_a, fine_m, fine_c] = self.times.map(|(_, nanoseconds)| nanoseconds);
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        pack(
            &[self.inode, self.size, 0, a, m, c],
            &[fine_a, fine_m, fine_c, self.mode, 1, user, group, 0, 0, 0],
        )
    }
}
