//! A live session's command sandboxes, from outside. `nursery` is the inside.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::failure::Step;
use super::{Sandbox, send_journal, unless_gone};
use crate::protocol::Channel;
use crate::protocol::broker::{Failure, Order, Report};
use crate::sandbox::Plan;
use crate::workspace::Session;

/// The argument that makes the binary a nursery.
pub const NURSERY_ARGUMENT: &CStr = c"--sandbox-nursery";

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Make a sandbox for the command of this number. Its channel and its socket to the gateway
    /// come with this.
    Fork(u64),
    /// Build the walls of later sandboxes from this plan.
    Rebuild(Box<Plan>),
}

/// The part of a plan in which one command differs from the next. It changes no right.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: OsString,
}

/// Makes sandboxes that share a network and temporary folders. Dropping it ends them all.
pub struct Nursery(Sandbox);

impl Nursery {
    /// Builds the walls of `plan`, and returns the gateway's sockets too.
    pub fn open(plan: &Plan, names_lock: BorrowedFd<'_>) -> Result<(Self, Vec<OwnedFd>), Failure> {
        let process = Sandbox::reexecute(NURSERY_ARGUMENT)?;
        process.start(plan, names_lock)?;
        let sockets = readiness(&process.channel)?;
        Ok((Self(process), sockets))
    }

    /// Sandboxes that are forked from now on follow `plan`.
    pub fn rebuild(&mut self, plan: &Plan) -> Result<(), Failure> {
        let request = Request::Rebuild(Box::new(plan.clone()));
        let sent = self.0.channel.send(&request, &[]);
        sent.step("sending the plan")?;
        readiness(&self.0.channel).map(drop)
    }

    /// Orders a sandbox, and does not wait for it.
    pub fn fork(&mut self, id: u64, gateway: OwnedFd) -> Result<Ordered, Failure> {
        let (channel, inside) = Channel::pair().step("making a socket pair")?;
        let sockets = [inside.as_fd(), gateway.as_fd()];
        let sent = self.0.channel.send(&Request::Fork(id), &sockets);
        sent.step("ordering a sandbox")?;
        Ok(Ordered(channel))
    }
}

/// A sandbox that is being made. It ends by itself when this is dropped.
pub struct Ordered(Channel);

impl Ordered {
    pub fn wait(self) -> Result<Sibling, Failure> {
        let init = readiness(&self.0)?.pop();
        Ok(Sibling {
            init: init.ok_or("no pidfd came").step("ordering a sandbox")?,
            channel: self.0,
        })
    }
}

/// The sandbox of one command. It ends by itself when this is dropped.
pub struct Sibling {
    /// The pidfd of its first process.
    init: OwnedFd,
    channel: Channel,
}

impl Sibling {
    pub fn start(&self, task: &Task, stdio: [OwnedFd; 3], to: &Session) -> Result<(), Failure> {
        send_journal(&self.channel, to)?;
        let sent = self.channel.send(task, &stdio.each_ref().map(AsFd::as_fd));
        unless_gone(sent).step("sending the command")
    }

    /// The next report, or `None` once the sandbox is gone.
    pub fn report(&self) -> io::Result<Option<Report>> {
        Ok(self.channel.receive()?.map(|(report, _)| report))
    }

    pub fn order(&self, order: &Order) {
        // A sandbox that is gone says so by its next report.
        let _ = self.channel.send(order, &[]);
    }

    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.init, Signal::KILL);
    }

    /// Kills every process in the sandbox, and returns when none is left.
    pub fn end(&self) -> io::Result<()> {
        self.kill();
        // The kernel reports the end of a pid 1 only after that of its whole namespace.
        retry_on_intr(|| poll(&mut [PollFd::new(&self.init, PollFlags::IN)], None))?;
        Ok(())
    }
}

/// Waits for word that a step has succeeded, and returns the descriptors that came with it.
fn readiness(channel: &Channel) -> Result<Vec<OwnedFd>, Failure> {
    match channel.receive().step("hearing the sandbox")? {
        Some((Report::Started | Report::Ready, descriptors)) => Ok(descriptors),
        Some((Report::Failed(failure), _)) => Err(failure),
        _ => Err(Failure::Setup("its first process died".into())),
    }
}
