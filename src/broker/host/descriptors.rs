//! Reaches a caller's descriptors where `pidfd_getfd` is refused, as in a default container.
//!
//! A file is found through `/proc/PID/fd`. A socket cannot be opened there, so the broker makes each
//! one itself and keeps a copy until it is connected or listens. The caller's options, its address and
//! its place in an epoll set are therefore those of the socket that the broker connects.

use std::collections::HashSet;
use std::os::fd::OwnedFd;

use bstr::ByteSlice;
use cordon_sys::errno_of;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::fresh_sockets::{Copies, FreshSockets, Kept};
use crate::object::kind_of;
use crate::process_tree;
use crate::request::{Reply, Request};

/// With fewer copies than this, nobody looks for those whose originals have been closed.
const FEW: usize = 32;

impl Request<'_> {
    pub fn fresh_sockets(&self) -> Option<&FreshSockets> {
        self.broker.host.as_ref()?.fresh_sockets.as_ref()
    }

    /// A copy of the caller's socket `number`.
    pub fn socket(&self, number: i32) -> Result<OwnedFd> {
        match self.fresh_sockets() {
            Some(fresh) => fresh.find(self, number),
            None => self.descriptor(number),
        }
    }

    /// The flags of the caller's descriptor `number`, for which [`Self::descriptor`] gave `copy`.
    pub fn flags_of(&self, number: i32, copy: &OwnedFd) -> Result<OFlags> {
        match self.fresh_sockets() {
            Some(_) => flags(self, number),
            None => rustix::fs::fcntl_getfl(copy),
        }
    }
}

impl FreshSockets {
    /// The filter has seen to it that this is a Unix or a TCP socket.
    pub fn make(&self, request: &Request<'_>, family: u16, kind: u32) -> Result<Reply> {
        let flags = SocketFlags::from_bits_retain(kind & !0xf);
        let (family, kind) = (
            AddressFamily::from_raw(family),
            SocketType::from_raw(kind & 0xf),
        );
        let file = rustix::net::socket_with(family, kind, flags, None)?;
        let kept = Kept {
            socket: rustix::io::dup(&file)?,
            call: request.id,
            has_a_port: false,
        };
        let mut copies = self.copies();
        if copies.all.len() >= FEW.max(2 * copies.left) {
            copies.sweep(request);
        }
        copies.all.insert(rustix::fs::fstat(&file)?.st_ino, kept);
        Ok(Reply::File {
            file,
            close_on_exec: flags.contains(SocketFlags::CLOEXEC),
        })
    }

    /// The caller's socket `number`. `EISCONN` if it is in use already.
    pub fn find(&self, request: &Request<'_>, number: i32) -> Result<OwnedFd> {
        let inode = socket_inode(request, number)?;
        rustix::io::dup(&self.copies().all.get(&inode).ok_or(Errno::ISCONN)?.socket)
    }

    /// From now on the socket ends when the caller closes it.
    pub fn release(&self, socket: &OwnedFd) {
        if let Ok(stat) = rustix::fs::fstat(socket) {
            self.copies().all.remove(&stat.st_ino);
        }
    }

    /// Programs find a free port by binding a socket and closing it, and a copy must not keep that.
    pub fn before_taking_a_port(&self, request: &Request<'_>, number: i32) -> Result<()> {
        let inode = socket_inode(request, number)?;
        let mut copies = self.copies();
        if copies.all.values().any(|kept| kept.has_a_port) {
            copies.sweep(request);
        }
        if let Some(kept) = copies.all.get_mut(&inode) {
            kept.has_a_port = true;
        }
        Ok(())
    }
}

impl Copies {
    /// Drops the copies of sockets that no process has any more.
    fn sweep(&mut self, request: &Request<'_>) {
        let is_delivered = |kept: &Kept| request.broker.listener.check_waiting(kept.call).is_err();
        let delivered = self.all.iter().filter(|(_, kept)| is_delivered(kept));
        let mut unseen: HashSet<u64> = delivered.map(|(&inode, _)| inode).collect();
        // One look can miss a socket that passes to a new child meanwhile.
        for _ in 0..2 {
            if !unseen.is_empty() {
                for inode in process_tree::members().into_iter().flat_map(sockets_of) {
                    unseen.remove(&inode);
                }
            }
        }
        self.all.retain(|inode, _| !unseen.contains(inode));
        self.left = self.all.len();
    }
}

fn sockets_of(pid: i32) -> impl Iterator<Item = u64> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd"));
    entries.into_iter().flatten().filter_map(|entry| {
        let target = entry.ok()?.path().read_link().ok()?;
        let number = target.to_str()?.strip_prefix("socket:[")?;
        number.strip_suffix(']')?.parse().ok()
    })
}

fn link(request: &Request<'_>, number: i32) -> String {
    format!("{}/fd/{number}", request.thread)
}

fn closed(errno: Errno) -> Errno {
    if errno == Errno::NOENT {
        Errno::BADF
    } else {
        errno
    }
}

pub fn socket_inode(request: &Request<'_>, number: i32) -> Result<u64> {
    let found = rustix::fs::statat(
        &request.broker.proc,
        link(request, number),
        AtFlags::empty(),
    );
    let stat = found.map_err(closed)?;
    let is_socket = kind_of(&stat) == FileType::Socket;
    is_socket.then_some(stat.st_ino).ok_or(Errno::NOTSOCK)
}

/// The file behind the caller's descriptor `number`, found and not opened.
pub fn locate(request: &Request<'_>, number: i32) -> Result<OwnedFd> {
    let link = link(request, number);
    rustix::fs::openat(&request.broker.proc, link, OFlags::PATH, Mode::empty()).map_err(closed)
}

/// The flags that the caller's descriptor `number` was opened with.
pub fn flags(request: &Request<'_>, number: i32) -> Result<OFlags> {
    let info = std::fs::read(format!("/proc/{}/fdinfo/{number}", request.thread));
    let info = info.map_err(|error| closed(errno_of(&error)))?;
    let field = info.lines().find_map(|line| line.strip_prefix(b"flags:"));
    let bits = field.and_then(|field| u32::from_str_radix(field.trim().to_str().ok()?, 8).ok());
    bits.map(OFlags::from_bits_retain).ok_or(Errno::BADF)
}
