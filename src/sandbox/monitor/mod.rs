//! The backends in which Cordon makes no pid namespace of its own. A monitor stands in for one.
//!
//! The monitor is unconfined. It probes the system, takes the plan, and starts what confines the
//! command. When that ends, or the supervisor closes its channel, or a live session its lifeline,
//! the monitor kills every process that is left, and only then exits.

#[cfg(target_os = "linux")]
mod linux;
pub mod sockets;
#[cfg(target_os = "linux")]
pub mod stage;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
use self::linux as system;
use super::failure::Step;
#[cfg(target_os = "macos")]
use super::seatbelt::monitor as system;
use super::wire::{self, Assignment, Charge, Config};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Report};

pub fn main() -> ExitCode {
    let Some(supervisor) = wire::channel_on_stdin() else {
        return wire::misused();
    };
    let last = watch_over(&supervisor).unwrap_or_else(|failure| Some(Report::Failed(failure)));
    if let Some(last) = last {
        let _ = supervisor.send(&last, &[]);
    }
    ExitCode::SUCCESS
}

/// Returns the sandbox's last report, unless another process has sent it.
fn watch_over(supervisor: &Channel) -> Result<Option<Report>, Failure> {
    let signals = wire::catch_signals()?;
    let (config, files): (Config, _) = wire::receive(supervisor)?;
    let (mut gateway, mut lifeline) = (None, None);
    if config.sibling.is_some() {
        // No command of a live session gets the supervisor's terminal, or signals typed there.
        rustix::process::setsid().step("starting a session")?;
        [gateway, lifeline] = wire::exactly(files)?.map(Some);
    } else {
        system::probe(&config)?;
        supervisor.send(&Report::Ready, &[]).step("reporting")?;
    }
    let (plan, names_lock) = wire::receive_plan(supervisor)?;
    let (assignment, stdio) = Assignment::receive(supervisor)?;
    let charge = Charge {
        config,
        plan,
        names_lock,
        assignment,
        stdio,
        gateway,
        lifeline,
    };
    system::watch_over(charge, supervisor, &signals)
}
