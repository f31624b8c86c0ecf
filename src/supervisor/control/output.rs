//! The output of a command whose client has passed no descriptors.

use std::collections::VecDeque;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use cordon_protocol::control::Ran;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use rustix::io::{Errno, retry_on_intr};

use super::lock;

/// The most that is kept of each stream between two looks. Escaped, both still fit on a line.
const KEPT: usize = 512 << 10;
const CHUNK: usize = 64 << 10;

/// Standard output and standard error.
pub struct Output([Stream; 2]);

struct Stream {
    pipe: OwnedFd,
    tail: Mutex<Tail>,
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    dropped: usize,
    /// The result has been given. What the command left running may still write.
    is_closed: bool,
}

/// To be a command's input.
pub fn file_of(text: &str) -> io::Result<OwnedFd> {
    let mut file = cordon_sys::portable::nameless_file()?;
    file.write_all(text.as_bytes())?;
    file.rewind().map(|()| file.into())
}

impl Output {
    /// Returns the command's three descriptors too.
    pub fn capture(input: &str, is_merged: bool) -> io::Result<(Arc<Self>, [OwnedFd; 3])> {
        let stdin = file_of(input)?;
        let ((stdout, to_stdout), (stderr, to_stderr)) = (Stream::new()?, Stream::new()?);
        let to_stderr = if is_merged {
            to_stdout.try_clone()?
        } else {
            to_stderr
        };
        let output = Arc::new(Self([stdout, stderr]));
        let pumped = Arc::clone(&output);
        std::thread::Builder::new().spawn(move || pumped.pump())?;
        Ok((output, [stdin, to_stdout, to_stderr]))
    }

    /// Reads until the last writer has gone, so that a server left running never blocks or breaks.
    fn pump(&self) {
        let mut open: Vec<_> = self.0.iter().collect();
        while !open.is_empty() {
            let mut pipes: Vec<_> = open
                .iter()
                .map(|s| PollFd::new(&s.pipe, PollFlags::IN))
                .collect();
            if retry_on_intr(|| poll(&mut pipes, None)).is_err() {
                return;
            }
            open.retain(|stream| stream.read(&mut lock(&stream.tail), CHUNK));
        }
    }

    /// Moves what has been written so far into `result`.
    pub fn take(&self, result: &mut Ran) {
        let is_last = !result.running;
        for (stream, text) in self.0.iter().zip([&mut result.stdout, &mut result.stderr]) {
            let mut tail = lock(&stream.tail);
            let waiting = rustix::io::ioctl_fionread(&stream.pipe).unwrap_or(0);
            if waiting > 0 {
                stream.read(&mut tail, waiting as usize);
            }
            let mut bytes = Vec::from(std::mem::take(&mut tail.bytes));
            if !is_last {
                // Half a character waits for its other half.
                let rest = bytes
                    .utf8_chunks()
                    .last()
                    .map_or(0, |chunk| chunk.invalid().len());
                tail.bytes = bytes.split_off(bytes.len() - rest).into();
            }
            tail.is_closed = is_last;
            result.dropped_bytes += std::mem::take(&mut tail.dropped) as u64;
            *text = String::from_utf8_lossy(&bytes).into();
        }
    }
}

impl Stream {
    fn new() -> io::Result<(Self, OwnedFd)> {
        let (pipe, write_end) = io::pipe().map(|(out, into)| (OwnedFd::from(out), into.into()))?;
        rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        Ok((
            Self {
                pipe,
                tail: Mutex::default(),
            },
            write_end,
        ))
    }

    /// False at the end.
    fn read(&self, tail: &mut Tail, most: usize) -> bool {
        let mut chunk = Vec::with_capacity(most);
        match rustix::io::read(&self.pipe, rustix::buffer::spare_capacity(&mut chunk)) {
            Ok(1..) if !tail.is_closed => tail.bytes.extend(chunk),
            Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => {}
            _ => return false,
        }
        let excess = tail.bytes.len().saturating_sub(KEPT);
        tail.bytes.drain(..excess);
        tail.dropped += excess;
        true
    }
}
