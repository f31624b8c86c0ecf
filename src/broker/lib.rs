//! Judges and performs the calls that the walls cannot judge.
//!
//! Landlock gives the command no right to write where a rule could apply. Such calls arrive here
//! over seccomp user notification, and each goes through the same steps:
//!
//! 1. `call` copies the arguments, once. Nothing the caller does afterwards can change them.
//! 2. `resolve` turns names into descriptors and real paths, under the lock that keeps other
//!    brokers from moving them.
//! 3. `judge` asks the policy, and reports a refusal.
//! 4. The handler performs the call itself, on those descriptors.
//!
//! A call is resumed in the kernel only where the walls give a safe result whatever its arguments
//! have become. So a broker that is dead or deceived means fewer writes, never more.

#![cfg(target_os = "linux")]

mod aliases;
mod call;
mod caller;
mod entries;
pub mod family;
mod git;
mod host;
mod inet;
mod job;
mod journal;
mod judge;
mod lock;
mod metadata;
mod moves;
mod nearby;
mod open;
mod pool;
mod resolve;
mod sockets;
mod stdio;
mod unix;
mod walk;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::{Errno, Result};

pub use aliases::{Aliases, Inode};
pub use host::Host;
pub use inet::{Inward, Ports, Uplink};
pub use pool::pool_size;
pub use stdio::Stdio;
pub use walk::is_only_locked;

use call::Call;
use cordon_audit::Event;
use cordon_policy::{Limits, Reads, Rule, View};
use cordon_protocol::Channel;
use cordon_sys::seccomp::Listener;
use cordon_workspace::Journal;
use cordon_workspace::git::guard::Guard;
use pool::{Pool, Request};

/// All that the broker's threads share.
pub struct Broker {
    pub view: View,
    pub reads: Reads,
    pub limits: Limits,
    pub listener: Listener,
    pub supervisor: Arc<Channel>,
    /// The sandbox's `/proc`, opened before anything could mask it.
    pub proc: OwnedFd,
    /// The directory that all of this user's brokers lock.
    pub names_lock: OwnedFd,
    pub uplink: Uplink,
    /// Set where the sandbox has no namespaces.
    pub host: Option<Host>,
    /// The host's sockets that rules grant, or folders of them.
    pub unix_sockets: Vec<(OsString, Rule)>,
    pub stdio: Stdio,
    pub aliases: Aliases,
    pub journal: Journal,
    pub guard: Guard,
    /// Files that Cordon shows in place of the host's, with the device that they are on.
    pub stand_ins: (Vec<PathBuf>, u64),
}

/// How a call ends.
enum Reply {
    Done,
    /// The kernel performs the call, within the walls.
    Resume,
    /// The caller gets this file.
    File {
        file: OwnedFd,
        close_on_exec: bool,
    },
}

impl Broker {
    /// Starts answering calls, on threads that run until the process ends.
    pub fn start(self) -> std::io::Result<()> {
        Pool::start(self)
    }
}

fn handle(request: &Request<'_>, call: Call) -> Result<Reply> {
    match call {
        Call::Open { name, flags, mode } => open::open(request, &name, flags, mode),
        Call::Make { name, node } => entries::make(request, &name, &node),
        Call::Remove { name, flags } => entries::remove(request, &name, flags),
        Call::Rename { from, to, flags } => moves::rename(request, &from, &to, flags),
        Call::Link { from, to } => moves::link(request, &from, &to),
        Call::Alter { subject, change } => metadata::alter(request, &subject, &change),
        Call::Bind { socket, address } => sockets::bind(request, socket, &address),
        Call::Connect { socket, address } => sockets::connect(request, socket, &address),
        Call::Listen { socket, backlog } => match &request.broker.host {
            Some(host) => host::net::listen(request, host, socket, backlog),
            None => inet::listen(request, socket, backlog),
        },
        Call::TakeTerminal { group } => job::take_terminal(request, group),
        Call::Kill { target, signal } => match request.broker.host {
            Some(_) => host::signals::kill(request, target, signal),
            None => job::signal_own_group(request, signal),
        },
        Call::SignalOne { target } => host::signals::to_one(target),
        Call::Oversize => {
            if let Some(limit) = &request.broker.limits.memory_mib {
                request.report(Event::limit(
                    limit,
                    "a larger allocation was refused".into(),
                ));
            }
            Err(Errno::NOMEM)
        }
        Call::Nothing => Ok(Reply::Done),
    }
}
