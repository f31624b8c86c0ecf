//! What a supervisor and a sandbox's first process tell each other, after the plan.

use std::ffi::OsString;

use cordon_audit::Event;
use cordon_policy::FileRule;
use serde::{Deserialize, Serialize};

/// The signals that the supervisor passes on to the command.
pub const FORWARDED: [i32; 12] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGCONT,
];

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Deliver this signal, unless it went to the whole process group and so has been delivered.
    Signal(i32),
    /// Hold every process still, until the channel that comes with this is closed.
    Pause,
}

/// To the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The sandbox could not be built, and the command did not run.
    Failed(Failure),
    /// The program could not be executed, with this error number.
    NotStarted(i32),
    /// The program is running. The gateway's sockets come with this.
    Started,
    Event(Box<Event>),
    /// The command's first process was stopped by this signal.
    Stopped(i32),
    /// The command's first process has ended.
    Ended(Exit),
    /// A zygote has new walls, or one of its sandboxes waits for a command.
    Ready,
    /// The first process of a live session's command has ended before others. `Ended` follows them.
    Outlived(Exit),
    /// The broker has a shadow to mount. The socket for its [`MountOrder`]s comes with this.
    NeedsMounter,
    /// A write lacks a grant. The channel that comes with this gets a [`Widening`], or is closed.
    Wants(Box<Event>),
    /// The agent would save this file. The new text comes with this, and a channel for whether it is taken.
    Offered(OsString),
    /// A server listens on this port, and nothing in the sandbox has connected to it.
    Unvisited {
        port: u16,
        process: Option<String>,
    },
    /// A command waits for this cache folder, or for one of its parents. A socket for the answer and
    /// the sandbox's pidfd come with this.
    WantsCache {
        layer: OsString,
        path: OsString,
    },
}

/// The user has made a path writable. The descriptor of `tree` comes with this.
#[derive(Serialize, Deserialize)]
pub struct Widening {
    pub grant: OsString,
    /// The nearest folder that exists, for the journal.
    pub tree: OsString,
    /// The allow, and the denies that every writable tree has.
    pub rules: Vec<FileRule>,
}

/// From a broker to the process that mounts its shadows, each of which has a number. The reply is
/// nothing, or an error number.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum MountOrder {
    /// The sandbox's user and mount namespaces come with this.
    Join,
    /// The mount point comes with this, and the mount's root with the reply.
    Mount(u32),
    Unmount(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

impl Exit {
    /// The number that a shell gives.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

/// Why there is no sandbox.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// This system lacks something, whatever the policy.
    #[error("cannot confine the command: {cause}. {remedy}")]
    Unavailable { cause: String, remedy: String },
    #[error("cannot build the sandbox: {0}")]
    Setup(String),
}

impl Failure {
    pub fn cause(&self) -> &str {
        let (Self::Unavailable { cause, .. } | Self::Setup(cause)) = self;
        cause
    }
}
