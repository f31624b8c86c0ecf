//! Lines and descriptors on a Unix stream socket.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use bstr::ByteSlice;
use cordon_sys::portable::{self, LONGEST_ADDRESS};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage,
};

use super::{LONGEST_LINE, MOST_DESCRIPTORS};

const CHUNK: usize = 16 << 10;

pub enum Incoming {
    Line(Vec<u8>, Vec<OwnedFd>),
    /// Reported as soon as the limit is passed. The rest of the line is dropped as it comes.
    TooLong,
    /// The line came with too many descriptors, which were closed.
    TooManyDescriptors(Vec<u8>),
}

/// Reads lines in bounded memory.
#[derive(Default)]
pub struct LineReader {
    line: Vec<u8>,
    descriptors: Vec<OwnedFd>,
    overflowed: bool,
    skipping: bool,
    chunk: Vec<u8>,
    taken: usize,
    /// The kernel ends a read with the bytes that carried descriptors, so these belong to the
    /// line that holds the chunk's last byte.
    arrived: (Vec<OwnedFd>, bool),
}

impl LineReader {
    /// `None` once the other end has closed. Half a line is dropped then.
    pub fn next(&mut self, stream: &UnixStream) -> io::Result<Option<Incoming>> {
        loop {
            if self.taken == self.chunk.len() && !self.fill(stream)? {
                return Ok(None);
            }
            let rest = &self.chunk[self.taken..];
            let end = rest.find_byte(b'\n');
            if !self.skipping {
                self.line.extend(&rest[..end.unwrap_or(rest.len())]);
            }
            self.taken += end.map_or(rest.len(), |end| end + 1);
            if self.taken == self.chunk.len() {
                let (descriptors, truncated) = std::mem::take(&mut self.arrived);
                self.descriptors.extend(descriptors);
                if truncated || self.descriptors.len() > MOST_DESCRIPTORS {
                    self.overflowed = true;
                    self.descriptors.clear();
                }
            }
            let is_too_long = self.line.len() > LONGEST_LINE;
            if end.is_none() && !is_too_long {
                continue;
            }
            let line = std::mem::take(&mut self.line);
            let descriptors = std::mem::take(&mut self.descriptors);
            let overflowed = std::mem::take(&mut self.overflowed);
            self.skipping = end.is_none();
            if is_too_long {
                return Ok(Some(Incoming::TooLong));
            } else if line.trim_ascii().is_empty() {
                continue;
            } else if overflowed {
                return Ok(Some(Incoming::TooManyDescriptors(line)));
            }
            return Ok(Some(Incoming::Line(line, descriptors)));
        }
    }

    fn fill(&mut self, stream: &UnixStream) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        self.chunk.resize(CHUNK, 0);
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut self.chunk)];
            rustix::net::recvmsg(stream, buffers, &mut control, portable::RECEIVE)
        });
        self.taken = 0;
        self.chunk
            .truncate(received.as_ref().map_or(0, |r| r.bytes));
        self.arrived.1 = match received {
            // A peer that closes with messages unread resets the stream.
            Err(Errno::CONNRESET) => false,
            other => other?.flags.contains(ReturnFlags::CTRUNC),
        };
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.arrived.0.extend(descriptors.map(portable::withhold));
            }
        }
        Ok(!self.chunk.is_empty())
    }
}

/// Sends `line`, which ends in a newline, and its descriptors.
pub fn send_line(
    stream: &UnixStream,
    mut line: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors"));
    }
    while !line.is_empty() {
        let sent = retry_on_intr(|| {
            let buffers = [IoSlice::new(line)];
            rustix::net::sendmsg(stream, &buffers, &mut control, portable::SEND)
        })?;
        line = &line[sent..];
        control.clear();
    }
    Ok(())
}

/// Connects to a socket whose folder may lie at any depth.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    by_short_name(path, |path| UnixStream::connect(path))
}

/// Makes a socket that only the user can connect to, in a folder at any depth.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    by_short_name(path, |path| {
        let socket = portable::unix_socket()?;
        rustix::net::bind(&socket, &rustix::net::SocketAddrUnix::new(path)?)?;
        rustix::net::listen(&socket, libc::SOMAXCONN)?;
        Ok(socket.into())
    })
}

fn by_short_name<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let parts = path.parent().zip(path.file_name());
    let Some((dir, name)) = parts.filter(|_| path.as_os_str().len() > LONGEST_ADDRESS) else {
        return act(path);
    };
    let flags = portable::FIND | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let dir = File::from(rustix::fs::open(dir, flags, Mode::empty())?);
    act(&portable::handle(&dir).join(name))
}
