//! One sandbox, from outside.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cordon_policy::{Backend, Policy};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Order, Report};
use cordon_workspace::Session;
use rustix::io::retry_on_intr;
use rustix::net::Shutdown;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

use super::Plan;
use super::failure::Step;
use super::monitor::{self, Config};

/// What a first process is started for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    One,
    Zygote,
}

/// Dropping it ends everything in it.
pub struct Sandbox {
    first: Option<Pid>,
    pub(super) channel: Channel,
    backend: Backend,
    /// What its monitor was told, if it has one.
    pub(super) config: Option<Config>,
}

impl Sandbox {
    /// Starts the first process, which goes on to its probes.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn begin(backend: Backend, part: Part, policy: &Policy) -> Result<Self, Failure> {
        #[cfg(target_os = "linux")]
        if backend.makes_namespaces() {
            return Self::in_namespaces(backend, part);
        }
        Self::monitored(Config::new(backend, policy)?)
    }

    #[cfg(target_os = "linux")]
    pub(super) fn in_namespaces(backend: Backend, part: Part) -> Result<Self, Failure> {
        let (init, channel) = super::native::begin(backend, part)?;
        Ok(Self {
            first: Some(init),
            channel,
            backend,
            config: None,
        })
    }

    pub(super) fn monitored(config: Config) -> Result<Self, Failure> {
        let (monitor, channel) = monitor::begin(&config)?;
        Ok(Self {
            first: Some(monitor),
            channel,
            backend: config.backend,
            config: Some(config),
        })
    }

    /// Waits for word that the system has what the backend needs.
    pub(super) fn await_probes(&mut self) -> Result<(), Failure> {
        match self.report().step("hearing the sandbox")? {
            Some((Report::Ready, _)) => Ok(()),
            Some((Report::Failed(failure), _)) => Err(failure),
            _ => match self.end().and_then(WaitStatus::exit_status) {
                #[cfg(target_os = "linux")]
                Some(errno @ 1..) if self.config.is_none() => super::native::not_begun(errno),
                _ => Err(Failure::Setup("its first process died".into())),
            },
        }
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Gives the broker its journal. This comes before [`Self::start`].
    pub fn record_to(&self, session: &Session) -> Result<(), Failure> {
        send_journal(&self.channel, session)
    }

    /// Builds the sandbox and runs the plan's command. All brokers that are given the directory
    /// `names_lock` lock it against each other; no command may be able to open it.
    pub fn start(&self, plan: &Plan, names_lock: BorrowedFd<'_>) -> Result<(), Failure> {
        let mut files = vec![names_lock];
        if self.config.is_some() {
            use rustix::stdio::{stderr, stdin, stdout};
            files.extend([stdin(), stdout(), stderr()]);
        }
        unless_gone(self.channel.send(plan, &files)).step("sending the plan")
    }

    /// Its first process, until it has ended.
    pub fn pid(&self) -> Option<Pid> {
        self.first
    }

    /// The next report, or `None` once the sandbox is gone.
    pub fn report(&self) -> io::Result<Option<(Report, Vec<OwnedFd>)>> {
        self.channel.receive()
    }

    pub fn order(&self, order: &Order) {
        // A sandbox that is gone says so by its next report.
        let _ = self.channel.send(order, &[]);
    }

    /// Has every process in the sandbox killed.
    pub(super) fn kill(&self) {
        let _ = match self.first {
            // Its orphans would live on, so a monitor is told and not killed.
            Some(_) if self.config.is_some() => {
                rustix::net::shutdown(&self.channel, Shutdown::Write)
            }
            Some(init) => rustix::process::kill_process(init, Signal::KILL),
            None => Ok(()),
        };
    }

    /// Kills every process in the sandbox, and returns when none is left.
    pub fn end(&mut self) -> Option<WaitStatus> {
        self.kill();
        let first = self.first.take()?;
        // The end of a pid 1 is reported only after that of its whole namespace, and a monitor
        // outlives all that it keeps.
        let waited = retry_on_intr(|| rustix::process::waitpid(Some(first), WaitOptions::empty()));
        Some(waited.ok()??.1)
    }
}

/// Readable when a report waits.
impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}

pub fn send_journal(channel: &Channel, session: &Session) -> Result<(), Failure> {
    let files = session.descriptors().step("opening the journal")?;
    let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    unless_gone(channel.send(session.header(), &files)).step("sending the journal")
}

/// If the sandbox has failed already, its report says why.
pub fn unless_gone(sent: io::Result<()>) -> io::Result<()> {
    sent.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}

/// The next message from the process that started this one.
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
