//! What a broker is given at its start.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_policy::{Limits, Reads, Rule};
use cordon_protocol::Channel;
use cordon_sys::seccomp::Listener;
use cordon_workspace::Journal;
use cordon_workspace::git::guard::Guard;

use super::aliases::Aliases;
use super::cache_state::Caches;
use super::held::shadows::Holder;
use super::host::Host;
use super::stdio::Stdio;
use super::uplink::Uplink;
use super::views::Views;

/// All that the broker's threads share.
pub struct Broker {
    pub view: Views,
    pub reads: Reads,
    /// Set where masks report, and reads do not come here.
    pub mask_watcher: Option<Channel>,
    pub limits: Limits,
    pub listener: Listener,
    pub supervisor: Arc<Channel>,
    /// The sandbox's `/proc`, opened before anything could mask it.
    pub proc: OwnedFd,
    /// The directory with the file that all of this user's brokers lock.
    pub names_lock: OwnedFd,
    pub uplink: Uplink,
    /// Set where the sandbox has no namespaces.
    pub host: Option<Host>,
    /// The host's sockets that rules grant, or folders of them.
    pub unix_sockets: Vec<(OsString, Rule)>,
    /// The host's sockets that a command is told of, and cannot see.
    pub unseen_sockets: Vec<OsString>,
    pub stdio: Stdio,
    pub aliases: Aliases,
    pub caches: Caches,
    pub journal: Journal,
    pub guard: Guard,
    pub holder: Holder,
    /// Files whose new text goes to the supervisor.
    pub offered: Vec<PathBuf>,
    /// Files that Cordon shows in place of the host's, with the device that they are on.
    pub stand_ins: (Vec<PathBuf>, u64),
}
