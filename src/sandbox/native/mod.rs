//! The native Linux backend: namespaces, mounts, Landlock, seccomp and the broker.
//!
//! The supervisor runs its own binary again as pid 1 of the sandbox, and sends it the plan. So
//! nothing of the supervisor's memory or environment gets in, and no helper is looked up on a
//! path. `init` has the steps.

mod command;
mod failure;
mod filter;
mod init;
mod landlock;
mod limits;
mod mounts;
mod namespaces;
mod network;
mod nursery;
mod siblings;
mod stage;
mod survey;

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

pub use init::main as init;
pub use limits::most_threads;
pub use nursery::main as nursery;
pub use siblings::{NURSERY_ARGUMENT, Nursery, Ordered, Sibling, Task};

use super::Plan;
use crate::protocol::Channel;
use crate::protocol::broker::{Failure, Order, Report};
use crate::sys;
use crate::workspace::Session;
use failure::{Needs, Step};

/// The argument that makes the binary a sandbox's first process.
pub const INIT_ARGUMENT: &CStr = c"--sandbox-init";

/// A sandbox, from outside. Dropping it ends everything in it.
pub struct Sandbox {
    init: Option<Pid>,
    channel: Channel,
}

impl Sandbox {
    /// Starts on the namespaces, which need no plan and take the kernel a while.
    pub fn prepare() -> Result<Self, Failure> {
        Self::reexecute(INIT_ARGUMENT)
    }

    fn reexecute(argument: &CStr) -> Result<Self, Failure> {
        let (channel, inside) = Channel::pair().step("making a socket pair")?;
        let init = sys::process::reexecute_as_init(argument, inside.as_fd(), namespaces::FOR_SETUP)
            .needs("cannot create a user namespace", failure::USER_NAMESPACES)?;
        let sandbox = Self {
            init: Some(init),
            channel,
        };
        let identity = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        // If it has failed already, its report says why.
        let _ = sandbox.channel.send(&identity, &[]);
        Ok(sandbox)
    }

    /// Gives the broker its journal. This comes before [`Self::start`].
    pub fn record_to(&self, session: &Session) -> Result<(), Failure> {
        send_journal(&self.channel, session)
    }

    /// Builds the sandbox and runs the plan's command. All brokers that are given the directory
    /// `names_lock` lock it against each other; no command may be able to open it.
    pub fn start(&self, plan: &Plan, names_lock: BorrowedFd<'_>) -> Result<(), Failure> {
        unless_gone(self.channel.send(plan, &[names_lock])).step("sending the plan")
    }

    /// Its first process, until it has ended.
    pub fn pid(&self) -> Option<Pid> {
        self.init
    }

    /// The next report, or `None` once the sandbox is gone.
    pub fn report(&self) -> io::Result<Option<(Report, Vec<OwnedFd>)>> {
        self.channel.receive()
    }

    pub fn order(&self, order: &Order) {
        // A sandbox that is gone says so by its next report.
        let _ = self.channel.send(order, &[]);
    }

    /// Kills every process in the sandbox, and returns when none is left.
    pub fn end(&mut self) -> Option<WaitStatus> {
        let init = self.init.take()?;
        let _ = rustix::process::kill_process(init, Signal::KILL);
        // The kernel reports the end of a pid 1 only after that of its whole namespace.
        let waited = retry_on_intr(|| rustix::process::waitpid(Some(init), WaitOptions::empty()));
        Some(waited.ok()??.1)
    }
}

/// Readable when a report waits.
impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}

fn send_journal(channel: &Channel, session: &Session) -> Result<(), Failure> {
    let files = session.descriptors().step("opening the journal")?;
    let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    unless_gone(channel.send(session.header(), &files)).step("sending the journal")
}

/// If the sandbox has failed already, its report says why.
fn unless_gone(sent: io::Result<()>) -> io::Result<()> {
    sent.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}
