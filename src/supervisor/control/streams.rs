//! A command whose output goes to the client as it comes, and whose input and terminal the client drives.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use cordon_protocol::control::{self, Fault, Run, Size};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags, retry_on_intr};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use serde::Deserialize;
use serde_json::json;

use super::output::file_of;
use super::{Call, Peer, RpcResult, jobs, lock};

const CHUNK: usize = 64 << 10;
/// More than a pipe can hold, so all that a command wrote before its end is within this many reads.
const LAST_CHUNKS: usize = 256;
/// Input that the command has not read yet.
const MOST_INPUT: usize = 16 << 20;
const END_OF_FILE: u8 = 4;

pub struct Streams {
    peer: Arc<Peer>,
    outputs: Vec<(&'static str, OwnedFd)>,
    /// False once the result is due. Held while a piece is read and sent, so that they stay in order.
    is_open: Mutex<bool>,
    is_terminal: bool,
    input: Mutex<Option<Sender<Vec<u8>>>>,
    /// What the thread that writes the input starts with.
    feed: Mutex<Option<(OwnedFd, Receiver<Vec<u8>>)>>,
    unread: AtomicUsize,
}

impl Streams {
    /// Returns the command's three descriptors too.
    pub fn open(run: &Run, peer: &Arc<Peer>) -> io::Result<(Arc<Self>, [OwnedFd; 3])> {
        let pipe = || io::pipe().map(|(out, into)| (OwnedFd::from(out), OwnedFd::from(into)));
        let (outputs, input, stdio) = if let Some(size) = run.terminal {
            let (ours, theirs) = terminal(size)?;
            let stdio = [theirs.try_clone()?, theirs.try_clone()?, theirs];
            (vec![("stdout", ours.try_clone()?)], Some(ours), stdio)
        } else {
            let (stdin, input) = match run.input {
                true => pipe().map(|(theirs, ours)| (theirs, Some(ours)))?,
                false => (file_of(run.stdin.as_deref().unwrap_or_default())?, None),
            };
            let ((stdout, to_stdout), (stderr, mut to_stderr)) = (pipe()?, pipe()?);
            if run.merge_output {
                to_stderr = to_stdout.try_clone()?;
            }
            let outputs = vec![("stdout", stdout), ("stderr", stderr)];
            (outputs, input, [stdin, to_stdout, to_stderr])
        };
        for ours in outputs.iter().map(|(_, ours)| ours).chain(&input) {
            rustix::fs::fcntl_setfl(ours, OFlags::NONBLOCK)?;
        }
        let (sender, pieces) = mpsc::channel();
        let streams = Self {
            peer: Arc::clone(peer),
            outputs,
            is_open: Mutex::new(true),
            is_terminal: run.terminal.is_some(),
            input: Mutex::new(input.as_ref().map(|_| sender)),
            feed: Mutex::new(input.map(|input| (input, pieces))),
            unread: AtomicUsize::new(0),
        };
        Ok((Arc::new(streams), stdio))
    }

    /// Call it once the client has been told `id`.
    pub fn start(self: &Arc<Self>, id: u64) -> io::Result<()> {
        if let Some((input, pieces)) = lock(&self.feed).take() {
            let this = Arc::clone(self);
            thread::Builder::new().spawn(move || this.write_input(id, &input, pieces))?;
        }
        let this = Arc::clone(self);
        thread::Builder::new()
            .spawn(move || this.pump(id))
            .map(drop)
    }

    /// Sends what is left of the output. What the command left running is not heard after this.
    pub fn finish(&self, id: u64) {
        lock(&self.input).take();
        let mut is_open = lock(&self.is_open);
        for output in &self.outputs {
            let reads = (0..LAST_CHUNKS).map(|_| self.pass_on(id, output, true));
            reads.take_while(|read| matches!(read, Ok(1..))).count();
        }
        *is_open = false;
    }

    /// Reads until the last writer has gone. A client that is behind holds the command back.
    fn pump(&self, id: u64) {
        let mut open: Vec<_> = self.outputs.iter().collect();
        while !open.is_empty() {
            let sources = open.iter().map(|(_, it)| PollFd::new(it, PollFlags::IN));
            let mut sources: Vec<_> = sources.collect();
            if retry_on_intr(|| poll(&mut sources, None)).is_err() {
                return;
            }
            let is_open = lock(&self.is_open);
            let read = |output| self.pass_on(id, output, *is_open);
            open.retain(|output| matches!(read(output), Ok(1..) | Err(Errno::AGAIN)));
        }
    }

    fn pass_on(
        &self,
        id: u64,
        (name, from): &(&str, OwnedFd),
        is_wanted: bool,
    ) -> Result<usize, Errno> {
        let mut chunk = Vec::with_capacity(CHUNK);
        let count =
            retry_on_intr(|| rustix::io::read(from, rustix::buffer::spare_capacity(&mut chunk)))?;
        if is_wanted && count > 0 {
            let piece = json!({"id": id, "stream": name, "data": BASE64_STANDARD.encode(chunk)});
            self.peer
                .send_in_turn(control::notification("command.data", &piece));
        }
        Ok(count)
    }

    /// Input that the command will never read counts as taken, so that no client waits for it.
    fn write_input(&self, id: u64, input: &OwnedFd, pieces: Receiver<Vec<u8>>) {
        let mut taken = 0;
        for piece in pieces {
            let mut rest = &piece[..];
            while !rest.is_empty() {
                let mut source = [PollFd::new(input, PollFlags::OUT)];
                let _ = poll(&mut source, None);
                match rustix::io::write(input, rest) {
                    Ok(count) => rest = &rest[count..],
                    Err(Errno::AGAIN | Errno::INTR)
                        if !source[0].revents().contains(PollFlags::HUP) => {}
                    Err(_) => break,
                }
            }
            self.unread.fetch_sub(piece.len(), SeqCst);
            taken += piece.len();
            self.peer
                .notify("command.taken", &json!({"id": id, "bytes": taken}));
        }
    }
}

/// A new pseudo-terminal: our end, and the command's.
fn terminal(size: Size) -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&ours, FdFlags::CLOEXEC)?;
    pty::grantpt(&ours).and_then(|()| pty::unlockpt(&ours))?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    set_size(&ours, size)?;
    Ok((ours, theirs))
}

fn set_size(terminal: &OwnedFd, Size { rows, columns }: Size) -> io::Result<()> {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(terminal, size)?)
}

fn find(call: &Call, id: u64) -> Result<Arc<Streams>, Fault> {
    let streams = jobs::find(call, id)?.streams.clone();
    streams.ok_or_else(|| Fault::params(format!("command {id} was not started with `stream`")))
}

/// `command.input`
pub fn input(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: u64,
        #[serde(default)]
        data: String,
        #[serde(default)]
        end: bool,
    }
    let Params { id, data, end } = call.params()?;
    let decoded = BASE64_STANDARD.decode(data);
    let mut bytes =
        decoded.map_err(|error| Fault::params(format!("`data` is not base64: {error}")))?;
    let streams = find(&call, id)?;
    let mut input = lock(&streams.input);
    let Some(sender) = &*input else {
        let message = format!("the input of command {id} is not open");
        return Err(Fault::new(Fault::NOT_FOUND, message));
    };
    bytes.extend((end && streams.is_terminal).then_some(END_OF_FILE));
    if streams.unread.load(SeqCst) + bytes.len() > MOST_INPUT {
        let message = format!("{MOST_INPUT} bytes of input wait at most: wait for `command.taken`");
        return Err(Fault::new(Fault::OVER_LIMIT, message));
    }
    if !bytes.is_empty() {
        streams.unread.fetch_add(bytes.len(), SeqCst);
        let _ = sender.send(bytes);
    }
    input.take_if(|_| end && !streams.is_terminal);
    Ok(json!({}))
}

/// `command.resize`
pub fn resize(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: u64,
        rows: u16,
        columns: u16,
    }
    let Params { id, rows, columns } = call.params()?;
    let streams = find(&call, id)?;
    if !streams.is_terminal {
        return Err(Fault::params(format!("command {id} has no terminal")));
    }
    let resized = set_size(&streams.outputs[0].1, Size { rows, columns });
    resized.map_err(|error| Fault::new(Fault::FAILED, error))?;
    Ok(json!({}))
}
