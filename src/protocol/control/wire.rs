//! Lines and descriptors on a Unix stream socket.

use std::fs::File;
use std::io::{self, BufRead, Cursor, IoSlice, IoSliceMut, Read};
use std::mem::{MaybeUninit, take};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use cordon_files::{LineEnd, Lines};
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

/// Reads each line with the descriptors that came with it.
pub struct LineReader<S>(Lines<Receiver<S>>);

struct Receiver<S> {
    socket: S,
    chunk: Cursor<Vec<u8>>,
    /// The kernel ends a read with the bytes that carried descriptors, so these belong to the
    /// line that holds the chunk's last byte.
    arrived: Descriptors,
    /// Those of the line that is being read.
    taken: Descriptors,
}

#[derive(Default)]
struct Descriptors {
    open: Vec<OwnedFd>,
    are_too_many: bool,
}

impl<S: AsFd> LineReader<S> {
    pub fn new(socket: S) -> Self {
        let receiver = Receiver {
            socket,
            chunk: Cursor::default(),
            arrived: Descriptors::default(),
            taken: Descriptors::default(),
        };
        Self(Lines::new(receiver, LONGEST_LINE))
    }

    pub fn socket(&self) -> &S {
        &self.0.source.socket
    }

    /// `None` once the other end has closed. Half a line is dropped then.
    pub fn read(&mut self) -> io::Result<Option<Incoming>> {
        if self.0.skip_rest()? > 0 {
            self.0.source.taken = Descriptors::default();
        }
        while let Some(line) = self.0.read()? {
            let descriptors = take(&mut self.0.source.taken);
            return Ok(Some(match line.end {
                LineEnd::Eof => break,
                LineEnd::TooLong => Incoming::TooLong,
                _ if line.bytes.trim_ascii().is_empty() => continue,
                _ if descriptors.are_too_many => Incoming::TooManyDescriptors(line.bytes),
                _ => Incoming::Line(line.bytes, descriptors.open),
            }));
        }
        Ok(None)
    }
}

impl<S: AsFd> Receiver<S> {
    fn receive(&mut self) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        self.chunk.set_position(0);
        let chunk = self.chunk.get_mut();
        chunk.resize(CHUNK, 0);
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(chunk)];
            rustix::net::recvmsg(&self.socket, buffers, &mut control, portable::RECEIVE)
        });
        chunk.truncate(received.as_ref().map_or(0, |r| r.bytes));
        self.arrived.are_too_many = match received {
            // A peer that closes with messages unread resets the stream.
            Err(Errno::CONNRESET) => false,
            other => other?.flags.contains(ReturnFlags::CTRUNC),
        };
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.arrived
                    .open
                    .extend(descriptors.map(portable::withhold));
            }
        }
        Ok(())
    }

    fn is_drained(&self) -> bool {
        self.chunk.position() == self.chunk.get_ref().len() as u64
    }
}

impl<S: AsFd> BufRead for Receiver<S> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.is_drained() {
            self.receive()?;
        }
        self.chunk.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.consume(amount);
        if self.is_drained() {
            let (arrived, taken) = (take(&mut self.arrived), &mut self.taken);
            taken.open.extend(arrived.open);
            if arrived.are_too_many || taken.open.len() > MOST_DESCRIPTORS {
                taken.are_too_many = true;
                taken.open.clear();
            }
        }
    }
}

impl<S: AsFd> Read for Receiver<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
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
