//! One sandbox, from outside: choosing its backend, starting its command, hearing it and ending it.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cordon_policy::{Backend, Environment, Policy, Reads};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Order, Report};
use cordon_sys as sys;
use cordon_workspace::Session;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::Shutdown;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

use super::failure::Step;
use super::pipes::Pipes;
use super::plan::{Plan, Task};
use super::role::Role;
use super::wire::{self, Assignment, Config, unless_gone};
use super::{coverage, refusal};

/// Dropping it ends everything in it.
pub struct Sandbox {
    pub(super) channel: Channel,
    pub(super) config: Config,
    /// `None` once it has ended.
    first: Mutex<Option<First>>,
    pipes: Pipes,
    /// Its masks will report, unless the sandbox says why they cannot.
    may_report: bool,
    #[cfg(target_os = "linux")]
    launcher: Option<super::native::masks::Launcher>,
}

/// A sandbox's first process.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
enum First {
    /// Pid 1 of new namespaces. It is killed when the thread that started it ends.
    Init(Pid),
    Monitor(Pid),
    /// A zygote's child, which sends its pidfd when it is ready.
    Forked(Option<OwnedFd>),
}

/// A head start on the likeliest backend, whose namespaces need no policy and take a while.
#[derive(Default)]
pub struct Prepared(Option<Result<Sandbox, Failure>>, Pipes);

/// The backends of this operating system, the best first.
pub fn candidates() -> impl Iterator<Item = Backend> {
    let is_here = |backend: &Backend| (*backend == Backend::Seatbelt) == cfg!(target_os = "macos");
    Backend::ALL.into_iter().filter(is_here)
}

impl Prepared {
    /// The command is to get these too.
    pub fn with_pipes(self, pipes: Pipes) -> Self {
        Self(self.0, pipes)
    }

    /// A sandbox of the best backend that works here and that `policy` accepts, which waits for a
    /// plan. If that is a step down, this also gives what to tell the user.
    pub fn choose(
        mut self,
        policy: &Policy,
        role: Role,
        env: &Environment,
    ) -> Result<(Sandbox, Option<String>), Failure> {
        let mut passed_over = Vec::new();
        let mut sandbox = if let Some((backend, rule)) = &policy.platform.backend {
            let tried = match refusal::falls_short(*backend, policy) {
                Some(why) => return Err(refusal::of_named(*backend, rule, &why)),
                None => self.probe(*backend, policy, role, env),
            };
            tried.map_err(|failure| match failure {
                Failure::Unavailable { cause, remedy } => {
                    refusal::of_named(*backend, rule, &format!("{cause}. {remedy}"))
                }
                other => other,
            })?
        } else {
            let mut candidates = candidates();
            let working = loop {
                let Some(backend) = candidates.next() else {
                    break None;
                };
                match self.probe(backend, policy, role, env) {
                    Err(failure @ Failure::Unavailable { .. }) => {
                        passed_over.push((backend, failure))
                    }
                    other => break Some(other?),
                }
            };
            match working {
                Some(sandbox) if refusal::falls_short(sandbox.backend(), policy).is_none() => {
                    sandbox
                }
                too_low => {
                    let too_low = too_low.map(|sandbox| sandbox.backend());
                    return Err(refusal::of_all(passed_over, too_low, policy, env));
                }
            }
        };
        coverage::require(policy, sandbox.backend())?;
        #[cfg(target_os = "linux")]
        if sandbox.backend().makes_namespaces() {
            super::native::automounts::trigger(policy, env);
        }
        let step_down = refusal::step_down(&passed_over, sandbox.backend());
        sandbox.pipes = self.1;
        Ok((sandbox, step_down))
    }

    /// Starts a first process, and waits for word that the system has what `backend` needs.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn probe(
        &mut self,
        backend: Backend,
        policy: &Policy,
        role: Role,
        env: &Environment,
    ) -> Result<Sandbox, Failure> {
        let sandbox = match (self.0.take(), backend) {
            (Some(prepared), Backend::Native) if role != Role::Commands => prepared,
            _ if candidates().all(|here| here != backend) => Err(Failure::Unavailable {
                cause: "it is for another operating system".to_owned(),
                remedy: "Leave the choice to Cordon".to_owned(),
            }),
            #[cfg(target_os = "linux")]
            (_, Backend::Native | Backend::Walls) => Sandbox::in_namespaces(backend, role),
            #[cfg(target_os = "linux")]
            (_, Backend::Bwrap) => {
                let builder = Some(super::bwrap::find(policy, env)?.into());
                Sandbox::monitored(
                    Config {
                        builder,
                        ..config(backend)
                    },
                    &[],
                )
            }
            _ => Sandbox::monitored(config(backend), &[]),
        }?;
        sandbox.await_readiness().map(|_| sandbox)
    }
}

fn config(backend: Backend) -> Config {
    Config {
        backend,
        builder: None,
        sibling: None,
    }
}

impl Sandbox {
    pub fn prepare() -> Prepared {
        #[cfg(target_os = "linux")]
        return Prepared(
            Some(Self::in_namespaces(Backend::Native, Role::Run)),
            Pipes::new(),
        );
        #[cfg(not(target_os = "linux"))]
        Prepared::default()
    }

    #[cfg(target_os = "linux")]
    fn in_namespaces(backend: Backend, role: Role) -> Result<Self, Failure> {
        use super::failure::Needs;
        use super::native::{masks::Launcher, namespaces::FOR_SETUP};
        let argument = if role == Role::Commands {
            wire::ZYGOTE
        } else {
            wire::INIT
        };
        let (channel, inside) = Channel::pair().step("making a socket pair")?;
        let init = sys::process::reexecute_as_init(argument, inside.as_fd(), FOR_SETUP)
            .needs_namespaces("cannot create a user namespace")?;
        let user = rustix::process::geteuid().as_raw();
        let group = rustix::process::getegid().as_raw();
        let (launcher, line) = (backend == Backend::Native)
            .then(Launcher::start)
            .flatten()
            .unzip();
        // If it has failed already, its report says why.
        let _ = channel.send(
            &(user, group, backend),
            line.as_ref().map(AsFd::as_fd).as_slice(),
        );
        let mut sandbox = Self::new(channel, config(backend), First::Init(init));
        (sandbox.may_report, sandbox.launcher) = (launcher.is_some(), launcher);
        Ok(sandbox)
    }

    /// A monitor's standard input is its channel.
    pub(super) fn monitored(config: Config, files: &[BorrowedFd<'_>]) -> Result<Self, Failure> {
        let spawn = || {
            let (channel, inside) = Channel::pair()?;
            let mut command = Command::new(sys::process::own_binary()?);
            command.arg0("sandbox-monitor").env_clear();
            command.arg(OsStr::from_bytes(wire::MONITOR.to_bytes()));
            command.stdin(inside.as_fd().try_clone_to_owned()?);
            let monitor = command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
            let sandbox = Self::new(channel, config, First::Monitor(Pid::from_child(&monitor)));
            unless_gone(sandbox.channel.send(&sandbox.config, files)).map(|()| sandbox)
        };
        spawn().step("starting the sandbox's first process")
    }

    /// For the child that this zygote has been asked to fork.
    pub(super) fn forked(&self, channel: Channel) -> Self {
        let mut child = Self::new(channel, config(self.backend()), First::Forked(None));
        child.may_report = self.may_report;
        child
    }

    fn new(channel: Channel, config: Config, first: First) -> Self {
        let first = Mutex::new(Some(first));
        Self {
            channel,
            config,
            first,
            pipes: Pipes::new(),
            may_report: false,
            #[cfg(target_os = "linux")]
            launcher: None,
        }
    }

    /// Waits for word that a step has succeeded, and returns the descriptors that came with it.
    pub(super) fn await_readiness(&self) -> Result<Vec<OwnedFd>, Failure> {
        match self.report() {
            Some((Report::Ready | Report::Started, descriptors)) => return Ok(descriptors),
            Some((Report::Failed(failure), _)) => return Err(failure),
            _ => {}
        }
        Err(match self.end().and_then(WaitStatus::exit_status) {
            #[cfg(target_os = "linux")]
            Some(errno @ 1..) if self.backend().makes_namespaces() => refusal::not_begun(errno),
            _ => Failure::Setup("its first process died".into()),
        })
    }

    pub fn backend(&self) -> Backend {
        self.config.backend
    }

    /// What watches its reads at this level, in words.
    pub fn watching(&self, reads: Reads) -> &'static str {
        match (self.backend(), reads) {
            (Backend::Seatbelt, _) => "the system judges each read",
            (Backend::Landlock, _) | (Backend::Native | Backend::Bwrap, Reads::Exact) => {
                "the broker performs each read"
            }
            (Backend::Walls, _) | (_, Reads::Walls) => "masks alone hide files",
            (Backend::Bwrap, _) => "the broker looks at each read",
            _ if self.may_report => "FUSE masks report refused reads",
            _ => "the broker looks at each read, since /dev/fuse cannot be used",
        }
    }

    /// Its first process, if that is this one's child and has not ended.
    pub fn pid(&self) -> Option<Pid> {
        match *self.first() {
            Some(First::Init(pid) | First::Monitor(pid)) => Some(pid),
            _ => None,
        }
    }

    /// All brokers that are given the directory `names_lock` lock it against each other. No command
    /// may be able to open it.
    pub fn build(&self, plan: &Plan, names_lock: BorrowedFd<'_>) -> Result<(), Failure> {
        unless_gone(self.channel.send(plan, &[names_lock])).step("sending the plan")
    }

    /// Follows an agent's plan, if that has a draft. See [`Siblings::open`](super::Siblings::open).
    pub fn share_draft(&self, mounts: &[OwnedFd]) -> Result<(), Failure> {
        unless_gone(self.channel.send(&(), &wire::borrow(mounts))).step("sending the draft")
    }

    /// Runs `task`, whose changes go on the journal of `session`.
    pub fn start(
        &self,
        task: &Task,
        stdio: [BorrowedFd<'_>; 3],
        session: &Session,
    ) -> Result<(), Failure> {
        if matches!(*self.first(), Some(First::Forked(None))) {
            let pidfd = self.await_readiness()?.pop().ok_or("no pidfd came");
            *self.first() = Some(First::Forked(Some(pidfd.step("ordering a sandbox")?)));
        }
        let journal = session.descriptors().step("opening the journal")?;
        let sent = Assignment::send(
            &self.channel,
            task,
            stdio,
            &self.pipes,
            (session.header(), &journal),
        );
        unless_gone(sent).step("sending the command")
    }

    /// The next report, or `None` once the first process is gone or cannot be understood.
    pub fn report(&self) -> Option<(Report, Vec<OwnedFd>)> {
        self.channel.receive().ok().flatten()
    }

    pub fn order(&self, order: &Order) {
        // A sandbox that is gone says so by its next report.
        let _ = self.channel.send(order, &[]);
    }

    /// Whether its first process has gone, or is being waited for after a kill.
    pub fn has_ended(&self) -> bool {
        self.first().is_none()
    }

    /// Has every process in the sandbox killed.
    pub fn kill(&self) {
        let _ = match &*self.first() {
            Some(First::Init(init)) => rustix::process::kill_process(*init, Signal::KILL),
            #[cfg(target_os = "linux")]
            Some(First::Forked(Some(init))) => {
                rustix::process::pidfd_send_signal(init, Signal::KILL)
            }
            // A monitor's orphans would live on, so it is told and not killed.
            Some(_) => rustix::net::shutdown(&self.channel, Shutdown::Write),
            None => Ok(()),
        };
    }

    /// Kills every process in the sandbox, and returns when none is left: the end of a pid 1 is
    /// reported only after that of its whole namespace, and a monitor outlives all that it watches.
    pub fn end(&self) -> Option<WaitStatus> {
        self.kill();
        let first = self.first().take()?;
        let pid = match first {
            First::Init(pid) => pid,
            First::Monitor(pid) => {
                // It must not be left waiting to send a report.
                while self.report().is_some() {}
                pid
            }
            First::Forked(init) => {
                let init = init?;
                while poll(&mut [PollFd::new(&init, PollFlags::IN)], None).is_err() {}
                return None;
            }
        };
        let waited = retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
        Some(waited.ok()??.1)
    }

    fn first(&self) -> MutexGuard<'_, Option<First>> {
        self.first.lock().unwrap_or_else(PoisonError::into_inner)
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
