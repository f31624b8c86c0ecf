//! The monitor's child, inside bubblewrap's namespaces or in none. It holds no capability.
//!
//! It is briefed over its standard input, checks what bubblewrap has built, and then takes the
//! same steps as the native backend's first process.

use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::sync::Arc;

use cordon_broker::{Inward, Ports, Uplink};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Report};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::sockets::free_sockets;
use crate::Plan;
use crate::bwrap::{self, Expected};
use crate::failure::Step;
use crate::native::init::{Stage, Walls};
use crate::native::landlock::Abi;
use crate::native::survey::Survey;
use crate::native::{inherited, probe};
use crate::wire::{self, Assignment};

#[derive(Serialize, Deserialize)]
pub enum Errand {
    Probe,
    /// With it come the supervisor's channel, the lock on names and, for a sibling, its socket to
    /// the gateway. The assignment follows.
    Run(Box<Brief>),
}

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub plan: Plan,
    pub survey: Survey,
    pub expected: Vec<Expected>,
    pub sibling: Option<u64>,
}

pub fn main() -> ExitCode {
    let Some(monitor) = wire::channel_on_stdin() else {
        return wire::misused();
    };
    let _ = rustix::thread::set_name(c"sandbox-init");
    match wire::receive(&monitor) {
        Ok((Errand::Probe, _)) => {
            drop(monitor.send(&probe::broker_without_capabilities(false), &[]))
        }
        Ok((Errand::Run(brief), mut files)) if !files.is_empty() => {
            let supervisor = Arc::new(Channel::from(files.remove(0)));
            let assigned = Assignment::receive(&monitor);
            let _ = monitor.send(&(), &[]);
            drop(monitor);
            let last = assigned.and_then(|assigned| run(*brief, files, assigned, &supervisor));
            let _ = supervisor.send(&last.unwrap_or_else(Report::Failed), &[]);
        }
        _ => return ExitCode::from(125),
    }
    ExitCode::SUCCESS
}

fn run(
    brief: Brief,
    mut files: Vec<OwnedFd>,
    (assignment, streams): (Assignment, [OwnedFd; 3]),
    supervisor: &Arc<Channel>,
) -> Result<Report, Failure> {
    let signals = wire::catch_signals()?;
    let gateway = brief.sibling.and_then(|_| files.pop());
    let [names_lock] = wire::exactly(files)?;
    let stdio = inherited::take_up(streams)?;
    let stand_in_device = bwrap::verify(&brief.expected, &brief.plan)?;
    // Yama lets a process look only into its descendants, which an orphan must stay.
    let reaper = Some(rustix::process::getpid());
    rustix::process::set_child_subreaper(reaper).step("adopting orphans")?;

    let sockets = free_sockets(brief.plan.backend.shares_the_host());
    let (sockets, control, inward) = sockets.step("making the gateway's sockets")?;
    let ports = Ports::of(&sockets).step("making the gateway's sockets")?;
    let (uplink, for_gateway) = match gateway {
        Some(gateway) => {
            sockets
                .send_listeners(&gateway)
                .step("joining the gateway")?;
            drop((sockets, control, inward));
            (gateway, None)
        }
        None => (control, Some((sockets, Inward(inward)))),
    };
    let uplink = Uplink::new(uplink, brief.sibling).by_way_of(ports);

    let walls = Walls::around(
        brief.plan,
        brief.survey,
        Some(Abi::probe()?),
        stand_in_device,
    )?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let proc = rustix::fs::open(c"/proc", flags, Mode::empty()).step("opening /proc")?;
    let stage = Stage::new(walls, proc, names_lock, uplink)?;
    stage.run(supervisor, &signals, assignment, stdio, for_gateway)
}
