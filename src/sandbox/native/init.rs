//! The first process of a sandbox for one command: it builds the walls, starts the command, and is
//! its broker.
//!
//! The survey comes before the mounts, which hide what it looks for. `stage` has the steps that
//! follow.

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use cordon_policy::Backend;
use cordon_protocol::Channel;
use cordon_protocol::broker::{FORWARDED, Failure, Report};
use cordon_sys::{self as sys, signal::Signals};

use super::landlock::Abi;
use super::stage::{self, Inherited, Launch, Stage, Walls};
use super::{filter, mounts, namespaces, network, probe};
use crate::failure::Step;
use crate::process::{exactly, receive};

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
    let ((for_gateway, uplink, inward), abi) = arrive(supervisor)?;
    let stdio = stage::inspect_stdio()?;
    filter::prepare();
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

/// Makes the namespaces and tries what the backend needs. Then it tells the supervisor, which may
/// otherwise choose another. There is no Landlock for walls alone.
pub fn arrive(supervisor: &Channel) -> Result<(network::Ends, Option<Abi>), Failure> {
    let ((user, group, backend), _): ((_, _, Backend), _) = receive(supervisor)?;
    namespaces::enter(user, group)?;
    mounts::probe()?;
    let network = network::raise()?;
    let abi = backend.has_a_broker().then(probe::broker).transpose()?;
    supervisor.send(&Report::Ready, &[]).step("reporting")?;
    Ok((network, abi))
}
