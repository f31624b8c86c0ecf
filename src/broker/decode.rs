//! Copies a call's arguments out of the caller.

use cordon_sys::{self as sys, seccomp::Notification};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::{Errno, Result};
use syscalls::Sysno;

use super::call::{Alteration, Call, Name, Node, Subject};
use super::moves::rename_end;
use super::request::Request;

const XATTR_NAME_MAX: usize = 255;
const XATTR_SIZE_MAX: u64 = 65536;
const TIOCSPGRP: u32 = 0x5410;

pub fn decode(request: &Request<'_>, notification: &Notification) -> Result<Call> {
    let number = Sysno::new(notification.number as usize).ok_or(Errno::NOSYS)?;
    let [a, b, c, d, e, _] = notification.args;
    let args = Arguments(request);
    let (cwd, nofollow) = (libc::AT_FDCWD as u64, libc::AT_SYMLINK_NOFOLLOW as u64);
    let alter = |subject, change| Ok(Call::Alter { subject, change });
    let open = Subject::Open(a as i32);
    let owner = |user: u64, group: u64| Alteration::Owner(user as u32, group as u32);
    match number {
        Sysno::openat => args.open(a, b, c, d),
        Sysno::mkdirat => args.make(a, b, Node::Directory(mode(c))),
        Sysno::mknodat => args.make(a, b, special(c)?),
        Sysno::symlinkat => args.make(b, c, Node::Symlink(args.path(a)?)),
        Sysno::unlinkat => args.remove(a, b, c),
        Sysno::renameat => args.rename(a, b, c, d, 0),
        Sysno::renameat2 => args.rename(a, b, c, d, e),
        Sysno::linkat => args.link(a, b, c, d, e),
        Sysno::truncate if (b as i64) < 0 => Err(Errno::INVAL),
        Sysno::truncate => alter(args.subject(cwd, a, 0)?, Alteration::Length(b)),
        Sysno::fchmod => alter(open, Alteration::Mode(mode(b))),
        Sysno::fchmodat => alter(args.subject(a, b, 0)?, Alteration::Mode(mode(c))),
        Sysno::fchmodat2 => alter(args.subject(a, b, d)?, Alteration::Mode(mode(c))),
        Sysno::fchown => alter(open, owner(b, c)),
        Sysno::fchownat => alter(args.subject(a, b, e)?, owner(c, d)),
        Sysno::utimensat => args.set_times(a, b, args.times(c, Precision::Nanoseconds)?, d),
        Sysno::setxattr | Sysno::lsetxattr | Sysno::fsetxattr => {
            let change = args.set_attribute(b, c, d, e)?;
            match number {
                Sysno::setxattr => alter(args.subject(cwd, a, 0)?, change),
                Sysno::lsetxattr => alter(args.subject(cwd, a, nofollow)?, change),
                _ => alter(open, change),
            }
        }
        Sysno::removexattr | Sysno::lremovexattr | Sysno::fremovexattr => {
            let change = Alteration::RemoveAttribute(args.attribute_key(b)?);
            match number {
                Sysno::removexattr => alter(args.subject(cwd, a, 0)?, change),
                Sysno::lremovexattr => alter(args.subject(cwd, a, nofollow)?, change),
                _ => alter(open, change),
            }
        }
        Sysno::ioctl if b as u32 == TIOCSPGRP => {
            let group = request
                .read_bytes(c, 4)?
                .try_into()
                .map_err(|_| Errno::FAULT)?;
            Ok(Call::TakeTerminal {
                group: i32::from_ne_bytes(group),
            })
        }
        Sysno::ioctl => {
            let size = sys::fs::inode_flags_size(b as u32).ok_or(Errno::NOTTY)?;
            alter(
                open,
                Alteration::Flags {
                    request: b as u32,
                    value: request.read_bytes(c, size)?,
                },
            )
        }
        Sysno::socket => Ok(Call::Socket {
            family: a as u16,
            kind: b as u32,
        }),
        Sysno::bind => Ok(Call::Bind {
            socket: a as i32,
            address: args.address(b, c)?,
        }),
        Sysno::connect => Ok(Call::Connect {
            socket: a as i32,
            address: args.address(b, c)?,
        }),
        Sysno::listen => Ok(Call::Listen {
            socket: a as i32,
            backlog: b as i32,
        }),
        Sysno::set_tid_address => Ok(Call::Begin),
        Sysno::mmap => Ok(Call::Oversize),
        Sysno::kill => Ok(Call::Kill {
            target: a as i32,
            signal: b as i32,
        }),
        Sysno::tkill | Sysno::tgkill | Sysno::rt_sigqueueinfo | Sysno::rt_tgsigqueueinfo => {
            Ok(Call::SignalOne { target: a as i32 })
        }
        #[cfg(target_arch = "x86_64")]
        older => match older {
            Sysno::open => args.open(cwd, a, b, c),
            Sysno::creat => args.open(
                cwd,
                a,
                (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64,
                b,
            ),
            Sysno::mkdir => args.make(cwd, a, Node::Directory(mode(b))),
            Sysno::mknod => args.make(cwd, a, special(b)?),
            Sysno::symlink => args.make(cwd, b, Node::Symlink(args.path(a)?)),
            Sysno::unlink => args.remove(cwd, a, 0),
            Sysno::rmdir => args.remove(cwd, a, libc::AT_REMOVEDIR as u64),
            Sysno::rename => args.rename(cwd, a, cwd, b, 0),
            Sysno::link => args.link(cwd, a, cwd, b, 0),
            Sysno::chmod => alter(args.subject(cwd, a, 0)?, Alteration::Mode(mode(b))),
            Sysno::chown => alter(args.subject(cwd, a, 0)?, owner(b, c)),
            Sysno::lchown => alter(args.subject(cwd, a, nofollow)?, owner(b, c)),
            Sysno::utime => args.set_times(cwd, a, args.times(b, Precision::Seconds)?, 0),
            Sysno::utimes => args.set_times(cwd, a, args.times(b, Precision::Microseconds)?, 0),
            Sysno::futimesat => args.set_times(a, b, args.times(c, Precision::Microseconds)?, 0),
            _ => Err(Errno::NOSYS),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => Err(Errno::NOSYS),
    }
}

fn mode(bits: u64) -> Mode {
    Mode::from_bits_retain(bits as u32 & 0o7777)
}

fn special(bits: u64) -> Result<Node> {
    let kind = match bits as u32 & libc::S_IFMT {
        0 => FileType::RegularFile,
        kind => FileType::from_raw_mode(kind),
    };
    match kind {
        FileType::Directory => Err(Errno::PERM),
        FileType::Symlink | FileType::Unknown => Err(Errno::INVAL),
        _ => Ok(Node::Special(kind, mode(bits))),
    }
}

fn at_flags(bits: u64, valid: AtFlags) -> Result<AtFlags> {
    let flags = AtFlags::from_bits_retain(bits as u32);
    valid.contains(flags).then_some(flags).ok_or(Errno::INVAL)
}

#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum Precision {
    Seconds,
    Microseconds,
    Nanoseconds,
}

/// Reads arguments, checking them in the order that the kernel does.
struct Arguments<'a>(&'a Request<'a>);

impl Arguments<'_> {
    fn path(&self, address: u64) -> Result<Vec<u8>> {
        Some(self.0.read_string(address)?)
            .filter(|path| !path.is_empty())
            .ok_or(Errno::NOENT)
    }

    /// An empty path is left for the lookup to refuse, after those of earlier arguments.
    fn name(&self, base: u64, address: u64) -> Result<Name> {
        Ok(Name {
            base: base as i32,
            path: self.0.read_string(address)?,
        })
    }

    fn subject(&self, base: u64, address: u64, flags: u64) -> Result<Subject> {
        let flags = at_flags(flags, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH)?;
        let name = self.name(base, address)?;
        Ok(
            if name.path.is_empty() && flags.contains(AtFlags::EMPTY_PATH) {
                Subject::Base(name.base)
            } else {
                Subject::Named {
                    name,
                    follow: !flags.contains(AtFlags::SYMLINK_NOFOLLOW),
                }
            },
        )
    }

    fn open(&self, base: u64, address: u64, flags: u64, bits: u64) -> Result<Call> {
        let flags = OFlags::from_bits_retain(flags as u32);
        Ok(Call::Open {
            name: self.name(base, address)?,
            flags,
            mode: mode(bits),
        })
    }

    fn make(&self, base: u64, address: u64, node: Node) -> Result<Call> {
        Ok(Call::Make {
            name: self.name(base, address)?,
            node,
        })
    }

    fn remove(&self, base: u64, address: u64, flags: u64) -> Result<Call> {
        let flags = at_flags(flags, AtFlags::REMOVEDIR)?;
        Ok(Call::Remove {
            name: self.name(base, address)?,
            flags,
        })
    }

    fn rename(&self, from_base: u64, from: u64, to_base: u64, to: u64, flags: u64) -> Result<Call> {
        let flags = RenameFlags::from_bits_retain(flags as u32);
        let plain = RenameFlags::NOREPLACE | RenameFlags::WHITEOUT;
        if flags != RenameFlags::EXCHANGE && !plain.contains(flags) {
            return Err(Errno::INVAL);
        }
        let from = self.name(from_base, from)?;
        let to = self
            .name(to_base, to)
            .map_err(|errno| rename_end(self.0, &from).err().unwrap_or(errno))?;
        Ok(Call::Rename { from, to, flags })
    }

    fn link(&self, from_base: u64, from: u64, to_base: u64, to: u64, flags: u64) -> Result<Call> {
        let flags = at_flags(flags, AtFlags::SYMLINK_FOLLOW | AtFlags::EMPTY_PATH)?;
        let mut lookup = flags & AtFlags::EMPTY_PATH;
        lookup.set(
            AtFlags::SYMLINK_NOFOLLOW,
            !flags.contains(AtFlags::SYMLINK_FOLLOW),
        );
        let from = self.subject(from_base, from, lookup.bits().into())?;
        let to = self
            .name(to_base, to)
            .map_err(|errno| self.0.object(&from).err().unwrap_or(errno))?;
        Ok(Call::Link { from, to })
    }

    fn times(&self, address: u64, precision: Precision) -> Result<Timestamps> {
        let at = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let both = |last_access, last_modification| {
            Ok(Timestamps {
                last_access,
                last_modification,
            })
        };
        if address == 0 {
            return both(at(0, libc::UTIME_NOW), at(0, libc::UTIME_NOW));
        }
        let count = if matches!(precision, Precision::Seconds) {
            2
        } else {
            4
        };
        let bytes = self.0.read_bytes(address, count * 8)?;
        let numbers: Vec<i64> = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| i64::from_ne_bytes(word))
            .collect();
        let is_micro = |fraction| (0..1_000_000).contains(&fraction);
        match (precision, &numbers[..]) {
            (Precision::Seconds, &[a, m]) => both(at(a, 0), at(m, 0)),
            (Precision::Nanoseconds, &[a, a_ns, m, m_ns]) => both(at(a, a_ns), at(m, m_ns)),
            (_, &[a, a_us, m, m_us]) if is_micro(a_us) && is_micro(m_us) => {
                both(at(a, a_us * 1000), at(m, m_us * 1000))
            }
            _ => Err(Errno::INVAL),
        }
    }

    fn set_times(&self, base: u64, address: u64, times: Timestamps, flags: u64) -> Result<Call> {
        if [times.last_access, times.last_modification]
            .iter()
            .all(|time| time.tv_nsec == libc::UTIME_OMIT)
        {
            return Ok(Call::Nothing);
        }
        let subject = if address == 0 && base as i32 != libc::AT_FDCWD {
            at_flags(flags, AtFlags::empty())?;
            Subject::Open(base as i32)
        } else {
            self.subject(base, address, flags)?
        };
        Ok(Call::Alter {
            subject,
            change: Alteration::Times(times),
        })
    }

    fn attribute_key(&self, address: u64) -> Result<Vec<u8>> {
        match self.0.read_string(address) {
            Ok(key) if (1..=XATTR_NAME_MAX).contains(&key.len()) => Ok(key),
            Ok(_) | Err(Errno::NAMETOOLONG) => Err(Errno::RANGE),
            Err(errno) => Err(errno),
        }
    }

    fn set_attribute(&self, key: u64, value: u64, size: u64, flags: u64) -> Result<Alteration> {
        let flags = XattrFlags::from_bits_retain(flags as u32);
        if !(XattrFlags::CREATE | XattrFlags::REPLACE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let key = self.attribute_key(key)?;
        if size > XATTR_SIZE_MAX {
            return Err(Errno::TOOBIG);
        }
        Ok(Alteration::SetAttribute {
            key,
            value: self.0.read_bytes(value, size as usize)?,
            flags,
        })
    }

    fn address(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        let length = length as u32 as usize;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL);
        }
        self.0.read_bytes(address, length)
    }
}
