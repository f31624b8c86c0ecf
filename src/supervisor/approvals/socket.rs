//! How sessions and `cordon approve` find each other.
//!
//! Each `cordon approve` listens on a socket in the state folder, which no sandbox can see. A
//! session calls them all when it has a question, so it needs no thread until then, and knows at
//! once when nobody is there.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_files::{LineEnd, Lines};
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use cordon_sys::portable::terminal;
use cordon_sys::{self as sys, portable};

const FOLDER: &str = "approvers";
pub const MAX_MESSAGE: usize = 64 << 10;

/// Where one `cordon approve` is called.
pub struct ApproverSocket {
    listener: UnixListener,
    path: PathBuf,
}

/// One question's connection, on which sending never blocks.
pub struct Connection {
    lines: Lines<BufReader<UnixStream>>,
    peer_pid: u32,
}

impl ApproverSocket {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join(FOLDER);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)?;
        let folder = File::open(&path)?;
        let name = format!(
            "{}-{}",
            std::process::id(),
            jiff::Timestamp::now().as_nanosecond()
        );
        // Callers remove a socket that refuses them, so it gets its name only once it listens.
        let listener = UnixListener::bind(short(&folder).join(&name))?;
        listener.set_nonblocking(true)?;
        let (draft, path) = (path.join(&name), path.join(name + ".sock"));
        fs::rename(draft, &path)?;
        Ok(Self { listener, path })
    }

    pub fn accept(&self) -> Option<Connection> {
        Connection::new(self.listener.accept().ok()?.0).ok()
    }
}

impl Drop for ApproverSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl AsFd for ApproverSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// A connection to every `cordon approve`.
pub fn call_all(state_dir: &Path) -> Vec<Connection> {
    let Ok(folder) = File::open(state_dir.join(FOLDER)) else {
        return Vec::new();
    };
    let entries = fs::read_dir(short(&folder)).into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    let sockets = paths.filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "sock")
    });
    sockets.filter_map(|path| call(&path).ok()).collect()
}

fn call(path: &Path) -> io::Result<Connection> {
    let socket = portable::unix_socket()?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    let connected = rustix::net::connect(&socket, &SocketAddrUnix::new(path)?);
    if connected == Err(Errno::CONNREFUSED) {
        let _ = fs::remove_file(path);
    }
    connected?;
    Connection::new(socket.into())
}

/// A socket's path has room for 107 bytes, which the state folder's alone may exceed.
fn short(folder: &File) -> PathBuf {
    portable::handle(folder)
}

impl Connection {
    fn new(stream: UnixStream) -> io::Result<Self> {
        let (peer_pid, user) = sys::net::peer_of(&stream)?;
        if user != rustix::process::geteuid().as_raw() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        stream.set_nonblocking(true)?;
        Ok(Self {
            lines: Lines::new(BufReader::new(stream), MAX_MESSAGE),
            peer_pid,
        })
    }

    /// Who is at the other end, by the kernel's word.
    pub fn approver(&self) -> String {
        format!("{} (cordon approve, pid {})", user_name(), self.peer_pid)
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.lines
            .source
            .get_mut()
            .write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Self::new(self.lines.source.get_ref().try_clone()?)
    }

    /// Waits for the next message. Fails if the other end has hung up.
    pub fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> io::Result<T> {
        let start = Instant::now();
        loop {
            if let Some(message) = self.try_receive()? {
                return Ok(message);
            }
            let left = patience.checked_sub(start.elapsed());
            let left = Timespec::try_from(left.ok_or(ErrorKind::TimedOut)?).ok();
            let mut fds = [PollFd::new(&*self, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut fds, left.as_ref()))?;
        }
    }

    fn try_receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        match self.lines.read() {
            Ok(Some(line)) if line.end == LineEnd::Newline => serde_json::from_slice(&line.bytes)
                .map(Some)
                .map_err(|e| io::Error::new(ErrorKind::InvalidData, e)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            _ => Err(ErrorKind::ConnectionAborted.into()),
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lines.source.get_ref().as_fd()
    }
}

/// Only this user's processes can answer.
pub fn user_name() -> String {
    let name = uzers::get_effective_username().map(printable);
    name.unwrap_or_else(|| format!("uid {}", uzers::get_effective_uid()))
}
