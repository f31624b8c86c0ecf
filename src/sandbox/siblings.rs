//! A live session's command sandboxes, from outside.
//!
//! Where Cordon makes the namespaces, they are forked from one process that holds the walls: see
//! `native/zygote`. Elsewhere each has a monitor, and is built from the start.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Order, Report};
use cordon_workspace::Session;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use serde::{Deserialize, Serialize};

use super::failure::Step;
use super::monitor::{self, Config};
use super::process::{send_journal, unless_gone};
use super::{Plan, Sandbox};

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

/// Makes sandboxes that share a gateway and temporary folders. Dropping it ends them all.
pub struct Zygote(Maker);

enum Maker {
    Forking(Sandbox),
    Monitoring {
        config: Config,
        pattern: Arc<Pattern>,
        /// Each monitor has the other end, and ends its sandbox when this one closes.
        _lifeline: Channel,
        /// The gateway serves until this is closed.
        _uplink: OwnedFd,
    },
}

/// What each monitor is given.
struct Pattern {
    plan: Plan,
    names_lock: Arc<OwnedFd>,
    lifeline: Arc<Channel>,
}

impl Zygote {
    /// Builds the walls of `plan` with what [`Chosen::for_siblings`](super::Chosen::for_siblings)
    /// gave, and returns the gateway's sockets too.
    pub fn open(
        mut chosen: Sandbox,
        plan: &Plan,
        names_lock: BorrowedFd<'_>,
    ) -> Result<(Self, Vec<OwnedFd>), Failure> {
        let Some(config) = chosen.config.clone() else {
            chosen.start(plan, names_lock)?;
            let sockets = readiness(&chosen.channel)?;
            return Ok((Self(Maker::Forking(chosen)), sockets));
        };
        chosen.end();
        let (sockets, uplink) = monitor::idle_sockets().step("making the gateway's sockets")?;
        let (ours, theirs) = Channel::pair().step("making a socket pair")?;
        let names_lock = names_lock.try_clone_to_owned().step("opening the lock")?;
        let maker = Maker::Monitoring {
            config,
            pattern: Arc::new(Pattern {
                plan: plan.clone(),
                names_lock: Arc::new(names_lock),
                lifeline: Arc::new(theirs),
            }),
            _lifeline: ours,
            _uplink: uplink,
        };
        Ok((Self(maker), sockets.into_list()))
    }

    /// Sandboxes that are forked from now on follow `plan`.
    pub fn rebuild(&mut self, plan: &Plan) -> Result<(), Failure> {
        match &mut self.0 {
            Maker::Forking(process) => {
                let request = Request::Rebuild(Box::new(plan.clone()));
                let sent = process.channel.send(&request, &[]);
                sent.step("sending the plan")?;
                readiness(&process.channel).map(drop)
            }
            Maker::Monitoring { pattern, .. } => {
                *pattern = Arc::new(Pattern {
                    plan: plan.clone(),
                    names_lock: Arc::clone(&pattern.names_lock),
                    lifeline: Arc::clone(&pattern.lifeline),
                });
                Ok(())
            }
        }
    }

    /// Orders a sandbox, and does not wait for it.
    pub fn fork(&mut self, id: u64, gateway: OwnedFd) -> Result<Ordered, Failure> {
        match &self.0 {
            Maker::Forking(process) => {
                let (channel, inside) = Channel::pair().step("making a socket pair")?;
                let sockets = [inside.as_fd(), gateway.as_fd()];
                let sent = process.channel.send(&Request::Fork(id), &sockets);
                sent.step("ordering a sandbox")?;
                Ok(Ordered(Making::Forked(channel)))
            }
            Maker::Monitoring {
                config, pattern, ..
            } => {
                let monitor = Sandbox::monitored(config.for_sibling(id))?;
                let sockets = [gateway.as_fd(), pattern.lifeline.as_fd()];
                unless_gone(monitor.channel.send(&(), &sockets)).step("ordering a sandbox")?;
                Ok(Ordered(Making::Monitored(monitor, Arc::clone(pattern))))
            }
        }
    }
}

/// A sandbox that is being made. It ends by itself when this is dropped.
pub struct Ordered(Making);

enum Making {
    Forked(Channel),
    Monitored(Sandbox, Arc<Pattern>),
}

impl Ordered {
    pub fn wait(self) -> Result<Sibling, Failure> {
        Ok(Sibling(match self.0 {
            Making::Forked(channel) => {
                let init = readiness(&channel)?.pop();
                let init = init.ok_or("no pidfd came").step("ordering a sandbox")?;
                Made::Forked(channel, init)
            }
            Making::Monitored(monitor, pattern) => Made::Monitored(monitor, pattern),
        }))
    }
}

/// The sandbox of one command. It ends by itself when this is dropped.
pub struct Sibling(Made);

enum Made {
    /// With the pidfd of its first process.
    Forked(Channel, OwnedFd),
    Monitored(Sandbox, Arc<Pattern>),
}

impl Sibling {
    fn channel(&self) -> &Channel {
        match &self.0 {
            Made::Forked(channel, _) => channel,
            Made::Monitored(monitor, _) => &monitor.channel,
        }
    }

    pub fn start(&self, task: &Task, stdio: [OwnedFd; 3], to: &Session) -> Result<(), Failure> {
        send_journal(self.channel(), to)?;
        let stdio = stdio.each_ref().map(AsFd::as_fd);
        let sent = match &self.0 {
            Made::Forked(channel, _) => channel.send(task, &stdio),
            Made::Monitored(monitor, pattern) => {
                let plan = Plan {
                    argv: task.argv.clone(),
                    env: task.env.clone(),
                    cwd: task.cwd.clone(),
                    ..pattern.plan.clone()
                };
                let files = [&[pattern.names_lock.as_fd()][..], &stdio].concat();
                monitor.channel.send(&plan, &files)
            }
        };
        unless_gone(sent).step("sending the command")
    }

    /// The next report, or `None` once the sandbox is gone.
    pub fn report(&self) -> io::Result<Option<Report>> {
        Ok(self.channel().receive()?.map(|(report, _)| report))
    }

    pub fn order(&self, order: &Order) {
        // A sandbox that is gone says so by its next report.
        let _ = self.channel().send(order, &[]);
    }

    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        match &self.0 {
            Made::Forked(_, _init) => {
                #[cfg(target_os = "linux")]
                let _ = rustix::process::pidfd_send_signal(_init, rustix::process::Signal::KILL);
            }
            Made::Monitored(monitor, _) => monitor.kill(),
        }
    }

    /// Kills every process in the sandbox, and returns when none is left.
    pub fn end(&self) -> io::Result<()> {
        self.kill();
        match &self.0 {
            // The kernel reports the end of a pid 1 only after that of its whole namespace.
            Made::Forked(_, init) => {
                retry_on_intr(|| poll(&mut [PollFd::new(init, PollFlags::IN)], None))?;
            }
            // A monitor holds the channel open to the last.
            Made::Monitored(..) => while let Ok(Some(_)) = self.report() {},
        }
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
