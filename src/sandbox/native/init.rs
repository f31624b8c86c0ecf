//! The first process of a sandbox for one command: it builds the walls, starts the command, and is
//! its broker.
//!
//! The survey comes before the mounts, which hide what it looks for. `stage` has the steps that
//! follow.

use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::sync::Arc;

use super::failure::Step;
use super::landlock::Abi;
use super::stage::{self, Inherited, Launch, Stage, Walls};
use super::{namespaces, network};
use crate::protocol::Channel;
use crate::protocol::broker::{FORWARDED, Failure, Report};
use crate::sys::{self, signal::Signals};

pub fn main() -> ExitCode {
    serve(|supervisor| run(supervisor))
}

/// Runs `work` as the pid 1 that the supervisor has started, and reports how it ended.
pub fn serve(work: impl FnOnce(&mut Arc<Channel>) -> Result<Report, Failure>) -> ExitCode {
    let mut channel = match sys::process::take_channel() {
        Ok(channel) if rustix::process::getpid().is_init() => Arc::new(Channel::from(channel)),
        _ => {
            eprintln!("cordon: this argument is for Cordon's own use");
            return ExitCode::from(125);
        }
    };
    let last = work(&mut channel).unwrap_or_else(Report::Failed);
    let _ = channel.send(&last, &[]);
    // The end of pid 1 is the end of all that the command left running.
    ExitCode::SUCCESS
}

fn run(supervisor: &Arc<Channel>) -> Result<Report, Failure> {
    let signals =
        Signals::catch(&[&FORWARDED[..], &[libc::SIGCHLD]].concat()).step("catching signals")?;
    let _ = rustix::thread::set_name(c"sandbox-init");
    let ((user, group), _) = receive(supervisor)?;
    namespaces::enter(user, group)?;
    let (for_gateway, uplink, inward) = network::raise()?;
    let abi = Abi::probe()?;
    let stdio = stage::inspect_stdio()?;
    let journal = receive(supervisor)?;
    let (plan, descriptors) = receive(supervisor)?;
    let [names_lock] = exactly(descriptors)?;

    let (walls, tree) = Walls::build(plan, abi, Inherited::set_aside(), &Default::default())?;
    let wants_inward = walls.plan.network.inward;
    let stage = Stage::new(walls, tree.proc, names_lock, uplink)?;
    let (mut command, broker) = match stage.launch(supervisor, &signals, stdio, journal, false)? {
        Launch::Running(command, broker) => (command, broker),
        Launch::Not(errno) => return Ok(Report::NotStarted(errno)),
    };
    if wants_inward {
        inward.serve().step("starting the broker")?;
    }
    let for_gateway = for_gateway.into_list();
    let sockets: Vec<_> = for_gateway.iter().map(AsFd::as_fd).collect();
    supervisor
        .send(&Report::Started, &sockets)
        .step("reporting the start")?;
    drop(for_gateway);
    broker.start().step("starting the broker")?;
    let exit = command.attend(supervisor, &signals);
    exit.step("waiting for the command").map(Report::Ended)
}

pub fn receive<T: serde::de::DeserializeOwned>(
    supervisor: &Channel,
) -> Result<(T, Vec<OwnedFd>), Failure> {
    supervisor
        .receive()
        .step("receiving the plan")?
        .ok_or("the supervisor is gone")
        .step("receiving the plan")
}

pub fn exactly<const N: usize>(descriptors: Vec<OwnedFd>) -> Result<[OwnedFd; N], Failure> {
    let array = descriptors.try_into();
    array
        .map_err(|_| "descriptors are missing")
        .step("receiving the plan")
}
