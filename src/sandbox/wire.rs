//! What a sandbox's first process is told, whatever its backend, in this order:
//!
//! 1. Who it is. It answers `Ready` once its probes have passed.
//! 2. The [`Plan`], with the lock on names. One that is forked from a zygote has both already.
//! 3. Its [`Assignment`].

use std::ffi::{CStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use cordon_policy::Backend;
use cordon_protocol::Channel;
use cordon_protocol::broker::{FORWARDED, Failure};
use cordon_sys::signal::Signals;
use cordon_workspace::Header;
use serde::{Deserialize, Serialize};

use super::failure::Step;
use super::pipes::Pipes;
use super::plan::{Plan, Task};

/// The arguments with which Cordon runs itself.
#[cfg(target_os = "linux")]
pub const INIT: &CStr = c"--sandbox-init";
#[cfg(target_os = "linux")]
pub const ZYGOTE: &CStr = c"--sandbox-zygote";
#[cfg(target_os = "linux")]
pub const STAGE: &CStr = c"--sandbox-stage";
pub const SHADOWS: &CStr = c"--sandbox-shadows";
#[cfg(target_os = "linux")]
pub const MOUNTER: &CStr = c"--sandbox-mounter";
#[cfg(target_os = "linux")]
pub const MASKS: &CStr = c"--sandbox-masks";
pub const MONITOR: &CStr = c"--sandbox-monitor";

/// A monitor's first message. A sibling's comes with its socket to the gateway and its lifeline.
#[derive(Clone, Serialize, Deserialize)]
pub struct Config {
    pub backend: Backend,
    /// The program that builds the namespaces.
    pub builder: Option<OsString>,
    /// In a live session, the command's number. The probes have been run then.
    pub sibling: Option<u64>,
}

/// All that a monitor has been sent.
pub struct Charge {
    pub config: Config,
    pub plan: Plan,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub names_lock: OwnedFd,
    pub assignment: Assignment,
    pub stdio: [OwnedFd; 3],
    /// For a sibling, its socket to the gateway.
    pub gateway: Option<OwnedFd>,
    pub lifeline: Option<OwnedFd>,
}

/// What a zygote is told after its first plan.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Make a sandbox for the command of this number. Its channel and its socket to the gateway
    /// come with this.
    Fork(u64),
    /// Build the walls of later sandboxes from this plan.
    Rebuild(Box<Plan>),
}

/// One command, and the journal of its changes.
pub struct Assignment {
    pub task: Task,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub journal: (Header, Vec<OwnedFd>),
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub pipes: Pipes,
}

impl Assignment {
    pub fn send(
        to: &Channel,
        task: &Task,
        stdio: [BorrowedFd<'_>; 3],
        pipes: &Pipes,
        (header, journal): (&Header, &[OwnedFd]),
    ) -> io::Result<()> {
        to.send(header, &borrow(journal))?;
        let numbers = Vec::from_iter(pipes.iter().map(|(number, _)| number));
        let pipes = pipes.iter().map(|(_, pipe)| pipe.as_fd());
        to.send(
            &(task, numbers),
            &Vec::from_iter(stdio.into_iter().chain(pipes)),
        )
    }

    /// Gives the command's standard input, output and error too.
    pub fn receive(from: &Channel) -> Result<(Self, [OwnedFd; 3]), Failure> {
        let journal = receive(from)?;
        let ((task, numbers), mut stdio): ((_, Vec<RawFd>), _) = receive(from)?;
        let pipes = stdio.split_off(stdio.len().saturating_sub(numbers.len()));
        let pipes = numbers.into_iter().zip(pipes).collect();
        Ok((
            Self {
                task,
                journal,
                pipes,
            },
            exactly(stdio)?,
        ))
    }
}

/// Gives the lock on names too.
pub fn receive_plan(from: &Channel) -> Result<(Plan, OwnedFd), Failure> {
    let (plan, descriptors) = receive(from)?;
    exactly(descriptors).map(|[names_lock]| (plan, names_lock))
}

/// The next message from the process that started this one.
pub fn receive<T: serde::de::DeserializeOwned>(
    from: &Channel,
) -> Result<(T, Vec<OwnedFd>), Failure> {
    let message = from.receive().step("receiving the plan")?;
    message
        .ok_or("the supervisor is gone")
        .step("receiving the plan")
}

pub fn exactly<const N: usize>(descriptors: Vec<OwnedFd>) -> Result<[OwnedFd; N], Failure> {
    let array = descriptors
        .try_into()
        .map_err(|_| "descriptors are missing");
    array.step("receiving the plan")
}

pub fn borrow(descriptors: &[OwnedFd]) -> Vec<BorrowedFd<'_>> {
    descriptors.iter().map(AsFd::as_fd).collect()
}

/// If the sandbox has failed already, its report says why.
pub fn unless_gone(sent: io::Result<()>) -> io::Result<()> {
    sent.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}

/// What is sent to the user's job must not end a first process, which also has children to reap.
pub fn catch_signals() -> Result<Signals, Failure> {
    Signals::catch(&[&FORWARDED[..], &[libc::SIGCHLD]].concat()).step("catching signals")
}

/// Takes the channel, and keeps whatever else was inherited from the command.
pub fn channel_on_stdin() -> Option<Channel> {
    let stdin = rustix::stdio::stdin();
    rustix::net::sockopt::socket_type(stdin).ok()?;
    // Where this fails, so do the probes.
    let _ = cordon_sys::process::withhold_inherited();
    Some(stdin.try_clone_to_owned().ok()?.into())
}

/// For a person who has typed one of the arguments above.
#[expect(clippy::disallowed_macros, reason = "this process is no session")]
pub fn misused() -> std::process::ExitCode {
    eprintln!("cordon: this argument is for Cordon's own use");
    125.into()
}
