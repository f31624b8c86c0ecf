//! Messages and descriptors between two of Cordon's own processes, which are of one version.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use cordon_sys::portable;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The kernel's `SCM_MAX_FD`.
const MOST_DESCRIPTORS: usize = 253;
const LARGEST_MESSAGE: usize = 256 << 20;

/// One end of a stream of length-prefixed messages. Any thread may send; one receives.
pub struct Channel {
    stream: UnixStream,
    sending: Mutex<()>,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        Ok((OwnedFd::from(one).into(), OwnedFd::from(other).into()))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
        let length = frame.len() - 4;
        frame[..4].copy_from_slice(&(length as u32).to_ne_bytes());
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let fits =
            descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors));
        if !fits || length > LARGEST_MESSAGE {
            return Err(io::Error::other("the message is too large"));
        }
        let _turn = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let sent = retry_on_intr(|| {
                rustix::net::sendmsg(
                    &self.stream,
                    &[IoSlice::new(rest)],
                    &mut control,
                    portable::SEND,
                )
            })?;
            rest = &rest[sent..];
            control.clear();
        }
        Ok(())
    }

    /// The next message, or `None` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut header = [0; 4];
        let (count, descriptors) = match receive_descriptors(&self.stream, &mut header) {
            // A peer that closes with messages unread resets the stream.
            Ok((0, _)) | Err(rustix::io::Errno::CONNRESET) => return Ok(None),
            other => other?,
        };
        (&self.stream).read_exact(&mut header[count..])?;
        let length = u32::from_ne_bytes(header) as usize;
        if length > LARGEST_MESSAGE {
            return Err(io::Error::other("the message is too large"));
        }
        let mut body = vec![0; length];
        (&self.stream).read_exact(&mut body)?;
        let message = postcard::from_bytes(&body).map_err(io::Error::other)?;
        Ok(Some((message, descriptors)))
    }
}

/// Reads some bytes, and the descriptors that came with them. No child inherits those.
pub fn receive_descriptors(
    socket: impl AsFd,
    bytes: &mut [u8],
) -> rustix::io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = portable::RECEIVE;
    let received = retry_on_intr(|| {
        rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received.map(portable::withhold));
        }
    }
    Ok((received.bytes, descriptors))
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Self {
            stream: fd.into(),
            sending: Mutex::new(()),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
