//! Makes a live session's command sandboxes, which share a gateway and temporary folders.
//!
//! Where Cordon makes the namespaces, they are forked from one process that holds the walls: see
//! `native/zygote`. Elsewhere each has a monitor, and is built from the start.

use std::os::fd::{AsFd, OwnedFd};

use cordon_protocol::Channel;
use cordon_protocol::broker::Failure;

use super::failure::Step;
use super::handle::Sandbox;
use super::monitor::sockets::free_sockets;
use super::plan::Plan;
use super::wire::{Config, Request};

/// Dropping it ends them all.
pub struct Siblings(Source);

enum Source {
    Zygote(Sandbox),
    Monitors {
        config: Config,
        plan: Box<Plan>,
        names_lock: OwnedFd,
        /// Each monitor has the second end, and ends its sandbox when the first closes.
        lifeline: (Channel, Channel),
        /// The gateway serves until this is closed.
        _uplink: OwnedFd,
    },
}

impl Siblings {
    /// Takes the sandbox that was chosen for them, and returns the gateway's sockets too. `draft`
    /// gets copies of a draft's mounts, for an agent's sandbox.
    pub fn open(
        chosen: Sandbox,
        plan: Plan,
        names_lock: OwnedFd,
        draft: impl FnOnce(Vec<OwnedFd>),
    ) -> Result<(Self, Vec<OwnedFd>), Failure> {
        if chosen.backend().makes_namespaces() {
            chosen.build(&plan, names_lock.as_fd())?;
            if plan.view.draft.is_on() {
                draft(chosen.await_readiness()?);
            }
            let sockets = chosen.await_readiness()?;
            return Ok((Self(Source::Zygote(chosen)), sockets));
        }
        // The gateway only starts on these. Each sibling brings the ones that it uses.
        let (sockets, _uplink, _) = free_sockets(true).step("making the gateway's sockets")?;
        let source = Source::Monitors {
            config: chosen.config.clone(),
            plan: Box::new(plan),
            names_lock,
            lifeline: Channel::pair().step("making a socket pair")?,
            _uplink,
        };
        Ok((Self(source), sockets.into_list()))
    }

    /// Sandboxes that are ordered from now on follow `new`.
    pub fn rebuild(&mut self, new: Plan) -> Result<(), Failure> {
        match &mut self.0 {
            Source::Zygote(zygote) => {
                let sent = zygote.channel.send(&Request::Rebuild(Box::new(new)), &[]);
                sent.step("sending the plan")?;
                zygote.await_readiness()?;
            }
            Source::Monitors { plan, .. } => **plan = new,
        }
        Ok(())
    }

    /// Orders the sandbox of command `id`, and does not wait for it.
    pub fn order(&self, id: u64, gateway: OwnedFd) -> Result<Sandbox, Failure> {
        match &self.0 {
            Source::Zygote(zygote) => {
                let (channel, inside) = Channel::pair().step("making a socket pair")?;
                let sockets = [inside.as_fd(), gateway.as_fd()];
                let sent = zygote.channel.send(&Request::Fork(id), &sockets);
                sent.step("ordering a sandbox")?;
                Ok(zygote.forked(channel))
            }
            Source::Monitors {
                config,
                plan,
                names_lock,
                lifeline,
                ..
            } => {
                let config = Config {
                    sibling: Some(id),
                    ..config.clone()
                };
                let sandbox = Sandbox::monitored(config, &[gateway.as_fd(), lifeline.1.as_fd()])?;
                sandbox.build(plan, names_lock.as_fd()).map(|()| sandbox)
            }
        }
    }
}
