//! What the broker and the gateway agree on.
//!
//! They share two packet sockets. On `control` the broker sends a [`Report`] and, where it says
//! so, waits for an [`Admission`]. On `inward` the gateway sends one byte, [`INWARD_V4`] or
//! [`INWARD_V6`], and gets back a fresh TCP socket of the sandbox's network namespace.

use std::ffi::OsString;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use cordon_policy::Rule;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::{Deserialize, Serialize};

// The command cannot bind ports below 1024, so these never collide with its own servers.
/// HTTP, CONNECT and SOCKS5.
pub const PROXY_PORT: u16 = 1021;
/// Where the broker sends the connections of programs that ask for no proxy.
pub const TRANSPARENT_PORT: u16 = 1022;
pub const DNS_PORT: u16 = 53;

/// The first address of 198.18.0.0/15, which is reserved for benchmarks and routed nowhere. The
/// sandbox's loopback interface has it, and the DNS stub hands out the others.
pub const SYNTHETIC_BASE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const SYNTHETIC_PREFIX: u8 = 15;

pub const INWARD_V4: u8 = 4;
pub const INWARD_V6: u8 = 6;

/// No message is longer.
pub const MAX_MESSAGE: usize = 256;

/// Whether a connection to `address` stays inside the sandbox, unless a rule grants the port.
pub fn is_sandbox_local(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_loopback() || address.is_unspecified() || address == SYNTHETIC_BASE
}

/// Both ends of a `control` or an `inward` socket.
pub fn socket_pair() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    cordon_sys::portable::packet_pair()
}

/// The gateway's ends. The listeners belong to the sandbox's network namespace.
#[derive(Debug)]
pub struct Sockets {
    pub control: OwnedFd,
    pub inward: OwnedFd,
    pub proxy: OwnedFd,
    pub dns: OwnedFd,
    pub transparent: OwnedFd,
    /// Absent where the kernel has no IPv6.
    pub transparent_v6: Option<OwnedFd>,
}

impl Sockets {
    pub fn into_list(self) -> Vec<OwnedFd> {
        let always = [
            self.control,
            self.inward,
            self.proxy,
            self.dns,
            self.transparent,
        ];
        always.into_iter().chain(self.transparent_v6).collect()
    }

    /// Gives the gateway a sibling's own listeners, as the first message on its `control` socket.
    pub fn send_listeners(&self, control: &OwnedFd) -> rustix::io::Result<()> {
        let always = [&self.proxy, &self.dns, &self.transparent].into_iter();
        let listeners: Vec<_> = always
            .chain(&self.transparent_v6)
            .map(AsFd::as_fd)
            .collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(&listeners));
        rustix::net::sendmsg(
            control,
            &[IoSlice::new(&[0])],
            &mut rights,
            SendFlags::empty(),
        )
        .map(drop)
    }

    pub fn from_list(list: impl IntoIterator<Item = OwnedFd>) -> Option<Self> {
        let mut list = list.into_iter();
        Some(Self {
            control: list.next()?,
            inward: list.next()?,
            proxy: list.next()?,
            dns: list.next()?,
            transparent: list.next()?,
            transparent_v6: list.next(),
        })
    }
}

/// What the broker needs to know of the network policy.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Needs {
    /// The host's Unix sockets that may be reached: these real paths, and what lies beneath them.
    pub unix_sockets: Vec<(OsString, Rule)>,
    /// Sockets that the environment names in the host's `/tmp`, which a sandbox does not show.
    pub unseen_sockets: Vec<OsString>,
    /// The gateway will ask for sockets on `inward`.
    pub inward: bool,
    /// The gateway wants [`Report::Listening`].
    pub listens: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub pid: u32,
    pub process: String,
    /// In a live session, the command whose sandbox it is in.
    pub command_id: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// A program wants to reach an address outside the sandbox, or a loopback port on which
    /// nothing inside listens. Answered.
    Wants {
        destination: SocketAddr,
        caller: Caller,
    },
    /// A socket is now connected to one of the gateway's ports. For [`TRANSPARENT_PORT`], it
    /// is the socket of the `Wants` just before.
    Connected {
        source: SocketAddr,
        port: u16,
        caller: Caller,
    },
    /// A program has started a TCP server. Answered once the port is published.
    Listening { address: SocketAddr, caller: Caller },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Admission {
    Proceed,
    /// A rule forbids it.
    Denied,
    /// The gateway has no way there. The call gets what the sandbox's own network gives.
    Unserved,
}
