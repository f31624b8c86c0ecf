//! The backends in which Cordon makes no pid namespace of its own. A monitor stands in for one.
//!
//! The monitor is unconfined. It probes the system, takes the plan, and starts what confines the
//! command. When that ends, or the supervisor closes its channel, or a live session its lifeline,
//! the monitor kills every process that is left, and only then exits.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub mod stage;

use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
use self::linux as system;
use super::Plan;
use super::failure::Step;
use super::process::{exactly, receive, unless_gone};
#[cfg(target_os = "macos")]
use super::seatbelt::monitor as system;
use cordon_policy::{Backend, Policy};
use cordon_protocol::Channel;
use cordon_protocol::broker::{FORWARDED, Failure, Report};
use cordon_protocol::net::{Sockets, socket_pair};
use cordon_sys::{self as sys, signal::Signals};
use cordon_workspace::Header;

/// The argument that makes the binary a monitor.
pub const ARGUMENT: &CStr = c"--sandbox-monitor";

/// A monitor's first message.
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
    pub journal: (Header, Vec<OwnedFd>),
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub names_lock: OwnedFd,
    pub stdio: [OwnedFd; 3],
    /// For a sibling, its socket to the gateway.
    pub gateway: Option<OwnedFd>,
    pub lifeline: Option<OwnedFd>,
}

impl Config {
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn new(backend: Backend, policy: &Policy) -> Result<Self, Failure> {
        let builder = match backend {
            #[cfg(target_os = "linux")]
            Backend::Bwrap => Some(super::bwrap::find(policy)?.into()),
            _ => None,
        };
        Ok(Self {
            backend,
            builder,
            sibling: None,
        })
    }

    pub fn for_sibling(&self, id: u64) -> Self {
        Self {
            sibling: Some(id),
            ..self.clone()
        }
    }
}

/// Starts a monitor, whose standard input is its channel.
pub fn begin(config: &Config) -> Result<(Pid, Channel), Failure> {
    let (channel, inside) = Channel::pair().step("making a socket pair")?;
    let spawn = || {
        let mut command = Command::new(sys::process::own_binary()?);
        command.arg0("sandbox-monitor");
        command
            .arg(OsStr::from_bytes(ARGUMENT.to_bytes()))
            .env_clear();
        command.stdin(inside.as_fd().try_clone_to_owned()?);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    };
    let monitor = spawn().step("starting the sandbox's first process")?;
    unless_gone(channel.send(config, &[])).step("starting the sandbox's first process")?;
    Ok((Pid::from_child(&monitor), channel))
}

pub fn main() -> ExitCode {
    let Some(supervisor) = channel_on_stdin() else {
        return ExitCode::from(125);
    };
    let last = watch_over(&supervisor).unwrap_or_else(|failure| Some(Report::Failed(failure)));
    if let Some(last) = last {
        let _ = supervisor.send(&last, &[]);
    }
    ExitCode::SUCCESS
}

/// Takes the channel, and keeps whatever else was inherited from the command.
fn channel_on_stdin() -> Option<Channel> {
    let stdin = rustix::stdio::stdin();
    if rustix::net::sockopt::socket_type(stdin).is_err() {
        eprintln!("cordon: this argument is for Cordon's own use");
        return None;
    }
    // Where this fails, so do the probes.
    let _ = sys::process::withhold_inherited();
    Some(stdin.try_clone_to_owned().ok()?.into())
}

/// Returns the sandbox's last report, unless another process has sent it.
fn watch_over(supervisor: &Channel) -> Result<Option<Report>, Failure> {
    let signals = Signals::catch(&[&FORWARDED[..], &[libc::SIGCHLD]].concat());
    let signals = signals.step("catching signals")?;
    let (config, _): (Config, _) = receive(supervisor)?;
    let (mut gateway, mut lifeline) = (None, None);
    if config.sibling.is_some() {
        // No command of a live session gets the supervisor's terminal, or signals typed there.
        rustix::process::setsid().step("starting a session")?;
        [gateway, lifeline] = exactly(receive::<()>(supervisor)?.1)?.map(Some);
    } else {
        system::probe(&config)?;
        supervisor.send(&Report::Ready, &[]).step("reporting")?;
    }
    let journal = receive(supervisor)?;
    let (plan, files) = receive(supervisor)?;
    let [names_lock, stdio @ ..] = exactly::<4>(files)?;
    let charge = Charge {
        config,
        plan,
        journal,
        names_lock,
        stdio,
        gateway,
        lifeline,
    };
    system::watch_over(charge, supervisor, &signals)
}

/// The gateway's sockets on free ports of this process's loopback, and our ends of `control` and
/// `inward`. With `dns_by_tcp` the stub listens for connections.
pub fn free_sockets(dns_by_tcp: bool) -> io::Result<(Sockets, OwnedFd, OwnedFd)> {
    let ((control, our_control), (inward, our_inward)) = (socket_pair()?, socket_pair()?);
    let any = (Ipv4Addr::LOCALHOST, 0);
    let deepen = |listener: TcpListener| {
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        io::Result::Ok(OwnedFd::from(listener))
    };
    let sockets = Sockets {
        control,
        inward,
        proxy: deepen(TcpListener::bind(any)?)?,
        dns: match dns_by_tcp {
            true => deepen(TcpListener::bind(any)?)?,
            false => UdpSocket::bind(any)?.into(),
        },
        transparent: deepen(TcpListener::bind(any)?)?,
        transparent_v6: TcpListener::bind((Ipv6Addr::LOCALHOST, 0))
            .and_then(deepen)
            .ok(),
    };
    Ok((sockets, our_control, our_inward))
}

/// Sockets for a live session's gateway to start on. Each sibling brings the ones that it uses.
pub fn idle_sockets() -> io::Result<(Sockets, OwnedFd)> {
    free_sockets(true).map(|(sockets, control, _)| (sockets, control))
}
