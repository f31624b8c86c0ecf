//! The monitor's child, inside bubblewrap's namespaces or in none. It holds no capability.
//!
//! It is briefed over its standard input, checks what bubblewrap has built, and then takes the
//! same steps as the native backend's first process.

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::sync::Arc;

use cordon_broker::{Inward, Ports, Uplink};
use cordon_protocol::Channel;
use cordon_protocol::broker::{FORWARDED, Failure, Report};
use cordon_sys::signal::Signals;
use cordon_workspace::Header;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::Plan;
use crate::bwrap::{self, Expected};
use crate::failure::Step;
use crate::native::landlock::Abi;
use crate::native::probe;
use crate::native::stage::{self, Inherited, Launch, Stage, Walls};
use crate::native::survey::Survey;
use crate::process::{exactly, receive};

/// The argument that makes the binary this stage.
pub const ARGUMENT: &CStr = c"--sandbox-stage";

#[derive(Serialize, Deserialize)]
pub enum Errand {
    Probe,
    /// With it come the supervisor's channel, the lock on names, the three streams and, for a
    /// sibling, its socket to the gateway. The journal follows.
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
    let Some(monitor) = super::channel_on_stdin() else {
        return ExitCode::from(125);
    };
    let _ = rustix::thread::set_name(c"sandbox-init");
    match receive(&monitor) {
        Ok((Errand::Probe, _)) => drop(monitor.send(&probe::broker_without_capabilities(), &[])),
        Ok((Errand::Run(brief), mut files)) if !files.is_empty() => {
            let supervisor = Arc::new(Channel::from(files.remove(0)));
            let journal = receive(&monitor);
            let _ = monitor.send(&(), &[]);
            drop(monitor);
            let last = journal.and_then(|journal| run(*brief, files, journal, &supervisor));
            let _ = supervisor.send(&last.unwrap_or_else(Report::Failed), &[]);
        }
        _ => return ExitCode::from(125),
    }
    ExitCode::SUCCESS
}

fn run(
    brief: Brief,
    mut files: Vec<OwnedFd>,
    journal: (Header, Vec<OwnedFd>),
    supervisor: &Arc<Channel>,
) -> Result<Report, Failure> {
    let signals = Signals::catch(&[&FORWARDED[..], &[libc::SIGCHLD]].concat());
    let signals = signals.step("catching signals")?;
    let gateway = brief.sibling.and_then(|_| files.pop());
    let [names_lock, streams @ ..] = exactly::<4>(files)?;
    stage::take_up(streams)?;
    let stdio = stage::inspect_stdio()?;
    let stand_in_device = bwrap::verify(&brief.expected, &brief.plan)?;
    // Yama lets a process look only into its descendants, which an orphan must stay.
    let reaper = Some(rustix::process::getpid());
    rustix::process::set_child_subreaper(reaper).step("adopting orphans")?;

    let sockets = super::free_sockets(brief.plan.backend.shares_the_host());
    let (sockets, control, inward) = sockets.step("making the gateway's sockets")?;
    let ports = Ports::of(&sockets).step("making the gateway's sockets")?;
    if let Some(gateway) = &gateway {
        sockets
            .send_listeners(gateway)
            .step("joining the gateway")?;
    }
    let uplink = Uplink::new(gateway.unwrap_or(control), brief.sibling).by_way_of(ports);

    let (abi, inherited) = (Some(Abi::probe()?), Inherited::set_aside());
    let walls = Walls::around(brief.plan, brief.survey, abi, inherited, stand_in_device)?;
    let wants_inward = walls.plan.network.inward;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let proc = rustix::fs::open(c"/proc", flags, Mode::empty()).step("opening /proc")?;
    let stage = Stage::new(walls, proc, names_lock, uplink)?;
    let is_sibling = brief.sibling.is_some();
    let (mut command, broker) =
        match stage.launch(supervisor, &signals, stdio, journal, is_sibling)? {
            Launch::Running(command, broker) => (command, broker),
            Launch::Not(errno) => return Ok(Report::NotStarted(errno)),
        };
    if wants_inward {
        Inward(inward).serve().step("starting the broker")?;
    }
    let sockets = sockets.into_list();
    if !is_sibling {
        let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
        let reported = supervisor.send(&Report::Started, &sockets);
        reported.step("reporting the start")?;
    }
    drop(sockets);
    broker.start().step("starting the broker")?;
    let exit = match is_sibling {
        true => command.attend_all(supervisor, &signals),
        false => command.attend(supervisor, &signals),
    };
    exit.step("waiting for the command").map(Report::Ended)
}
