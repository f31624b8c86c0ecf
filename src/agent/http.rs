//! HTTP by way of the supervisor, which makes each request at its gateway.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Cursor, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use cordon_protocol::Channel;
use cordon_protocol::agent::{Piece, Request};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde_json::json;

use super::cancel::{Cancel, Guard};
use super::supervisor::Supervisor;

/// How long a server may say nothing.
const SILENCE: Duration = Duration::from_secs(300);
/// How long each of the pieces after a complete reply may take, and how many are read.
const GRACE: Duration = Duration::from_millis(250);
const LAST_PIECES: usize = 4;
/// The most that is read of one response, in bytes.
const LARGEST: u64 = 64 << 20;

/// Reading it gives the body.
pub struct Response {
    pub status: u16,
    /// By lower-case name.
    headers: BTreeMap<String, String>,
    channel: Channel,
    data: Cursor<Vec<u8>>,
    left: u64,
    has_ended: bool,
    _guard: Guard,
}

/// An error of the kind `PermissionDenied` will not pass with time.
pub fn send(supervisor: &Supervisor, request: &Request, cancel: &Cancel) -> io::Result<Response> {
    exchange(supervisor, request, &[], Some((SILENCE, LARGEST)), cancel)
}

/// As [`send`], for a response that may be silent and may grow for as long as `cancel` lets it.
pub fn open(
    supervisor: &Supervisor,
    request: &Request,
    files: &[BorrowedFd<'_>],
    cancel: &Cancel,
) -> io::Result<Response> {
    exchange(supervisor, request, files, None, cancel)
}

fn exchange(
    supervisor: &Supervisor,
    request: &Request,
    files: &[BorrowedFd<'_>],
    limits: Option<(Duration, u64)>,
    cancel: &Cancel,
) -> io::Result<Response> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(limits.map(|(silence, _)| silence))?;
    let guard = cancel.hang_up(&ours)?;
    let asked = supervisor.call_with("agent.http", json!({}), &[theirs.as_fd()], cancel);
    asked.map_err(io::Error::other)?;
    drop(theirs);
    let channel = Channel::from(std::os::fd::OwnedFd::from(ours));
    channel.send(request, files)?;
    let Piece::Head { status, headers } = next(&channel)? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    Ok(Response {
        status,
        headers,
        channel,
        data: Cursor::default(),
        left: limits.map_or(u64::MAX, |(_, largest)| largest),
        has_ended: false,
        _guard: guard,
    })
}

fn next(channel: &Channel) -> io::Result<Piece> {
    match channel.receive() {
        Ok(Some((
            Piece::Failed {
                why,
                may_pass: true,
            },
            _,
        ))) => Err(io::Error::other(why)),
        Ok(Some((Piece::Failed { why, .. }, _))) => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
        }
        Ok(Some((piece, _))) => Ok(piece),
        Ok(None) => Err(io::Error::other("the connection was closed")),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(io::Error::other("the server has gone silent"))
        }
        Err(error) => Err(error),
    }
}

impl Response {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Waits a moment for the end of a body whose meaning is complete. Hanging up before that
    /// would close the connection, which the next request can use.
    pub fn finish(self) {
        if !self.has_ended && set_socket_timeout(&self.channel, Timeout::Recv, Some(GRACE)).is_ok()
        {
            (0..LAST_PIECES).all(|_| matches!(next(&self.channel), Ok(Piece::Data(_))));
        }
    }

    /// The body's first `most` bytes.
    pub fn bytes(&mut self, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.data.read(buffer)
    }
}

impl BufRead for Response {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.data.fill_buf()?.is_empty() && !self.has_ended {
            let Piece::Data(data) = next(&self.channel)? else {
                self.has_ended = true;
                break;
            };
            let too_large =
                || io::Error::other(format!("the response is over {} MiB", LARGEST >> 20));
            self.left = self
                .left
                .checked_sub(data.len() as u64)
                .ok_or_else(too_large)?;
            self.data = Cursor::new(data);
        }
        self.data.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.data.consume(amount);
    }
}

/// The data of the next server-sent event that has any. Half an event at the end is dropped.
pub fn next_event(stream: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut data = String::new();
    for line in stream.lines() {
        let line = line?;
        if let Some(more) = line.trim_start_matches('\u{feff}').strip_prefix("data:") {
            data.extend([more, "\n"]);
        } else if line.is_empty() && !data.trim().is_empty() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_may_have_a_bom_crlf_comments_and_several_lines() {
        let mut stream =
            "\u{feff}data: [1,\r\n: hi\r\ndata:2]\r\n\r\nid: 1\ndata:\n\ndata: half".as_bytes();
        assert_eq!(next_event(&mut stream).unwrap().unwrap(), " [1,\n2]\n");
        assert_eq!(next_event(&mut stream).unwrap(), None);
    }
}
