//! From the finished mounts to a running command and its broker.
//!
//! The order of the steps matters:
//!
//! - Landlock comes after the mounts, since a domain forbids mounting.
//! - The broker enters its domain and drops its capabilities before it forks, so that the
//!   command's domain nests inside its own.
//! - Its threads start last: they inherit all of that, and a fork must find none.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_broker::{Aliases, Broker, Host, Stdio, Uplink};
use cordon_protocol::Channel;
use cordon_protocol::broker::Failure;
use cordon_sys::{self as sys, signal::Signals};
use cordon_text::printable;
use cordon_workspace::git::guard::Guard;
use cordon_workspace::{Header, Journal};
use libc::sock_filter;
use rustix::fs::{FileType, Mode};
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

use super::command::{self, Command, Started};
use super::landlock::{Abi, Domain};
use super::mounts::{self, Private, Tree};
use super::survey::{self, Survey};
use super::{namespaces, write_mounts};
use crate::failure::Step;
use crate::{Plan, landlock};

/// What all commands under one policy have in common.
pub struct Walls {
    pub plan: Plan,
    pub survey: Survey,
    /// `None` where there is no broker.
    abi: Option<Abi>,
    inherited: Inherited,
    filter: Vec<sock_filter>,
    stand_in_device: u64,
}

impl Walls {
    /// Turns this process's mount namespace into the sandbox's. `private` are temporary folders
    /// that it takes over.
    pub fn build(
        mut plan: Plan,
        abi: Option<Abi>,
        inherited: Inherited,
        private: &Private,
    ) -> Result<(Self, Tree), Failure> {
        let survey = survey::take(&mut plan.view)?;
        let tree = mounts::build(&plan, &survey, private)?;
        let walls = Self::around(plan, survey, abi, inherited, tree.stand_in_device)?;
        Ok((walls, tree))
    }

    /// For mounts that stand already, or a backend that has none.
    pub fn around(
        plan: Plan,
        survey: Survey,
        abi: Option<Abi>,
        inherited: Inherited,
        stand_in_device: u64,
    ) -> Result<Self, Failure> {
        Ok(Self {
            filter: command::filter(&plan, abi)?,
            stand_in_device,
            plan,
            survey,
            abi,
            inherited,
        })
    }
}

/// All that can be done before the command is known.
pub struct Stage {
    pub walls: Walls,
    proc: OwnedFd,
    names_lock: OwnedFd,
    uplink: Uplink,
    host: Option<Host>,
    /// The broker's and the command's.
    domains: Option<(Abi, Domain, Domain)>,
}

pub enum Launch {
    Running(Box<Command>, Idle),
    /// `execve` gave this error number.
    Not(i32),
}

/// A broker that has yet to be started, or what is left of one for walls alone.
pub enum Idle {
    Broker(Box<Broker>),
    None(Uplink),
}

impl Idle {
    pub fn start(self) -> std::io::Result<()> {
        match self {
            Self::Broker(broker) => broker.start(),
            Self::None(uplink) => {
                // The gateway serves until this is closed.
                std::mem::forget(uplink);
                Ok(())
            }
        }
    }
}

impl Stage {
    pub fn new(
        walls: Walls,
        proc: OwnedFd,
        names_lock: OwnedFd,
        uplink: Uplink,
    ) -> Result<Self, Failure> {
        let (plan, survey) = (&walls.plan, &walls.survey);
        let domains = walls.abi.map(|abi| {
            let own = Domain::for_broker(abi, &plan.view, &survey.writable)?;
            Ok((abi, own, Domain::for_command(abi, plan, survey)?))
        });
        let (domains, host) = (domains.transpose()?, landlock::host(plan)?);
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .step("shielding the broker")?;
        match plan.backend.makes_namespaces() {
            true => namespaces::keep_only_the_brokers(),
            false => namespaces::drop_all(),
        }
        .step("dropping capabilities")?;
        Ok(Self {
            walls,
            proc,
            names_lock,
            uplink,
            host,
            domains,
        })
    }

    /// Starts the plan's command. One that is `detached` gets a process group of its own.
    pub fn launch(
        self,
        supervisor: &Arc<Channel>,
        signals: &Signals,
        stdio: Stdio,
        (header, journal_files): (Header, Vec<OwnedFd>),
        detached: bool,
    ) -> Result<Launch, Failure> {
        let Walls {
            plan,
            survey,
            inherited,
            filter,
            stand_in_device,
            ..
        } = self.walls;
        let journal = Journal::new(&header, journal_files).step("taking up the journal")?;
        let domain = match self.domains {
            Some((abi, mut own, mut commands)) => {
                own.grant_changes(abi, journal.folder().step("taking up the journal")?)?;
                own.grant_streams(abi, &stdio)?;
                commands.grant_streams(abi, &stdio)?;
                own.enter()?;
                Some(commands)
            }
            None => write_mounts::reopen_input().map(|()| None)?,
        };
        enter_directory(&plan)?;

        // The command missed what was sent to the group so far, so the supervisor's copies count.
        while signals.take().is_some() {}
        let (command, listener) = match Command::start(&plan, filter, domain, inherited, detached)?
        {
            Started::Running(command, listener) => (command, listener),
            Started::Not(errno) => return Ok(Launch::Not(errno)),
        };
        // The command's readers and writers must see it close these.
        rustix::stdio::dup2_stdin(&self.proc)
            .and(rustix::stdio::dup2_stdout(&self.proc))
            .step("closing stdio")?;
        if detached {
            rustix::stdio::dup2_stderr(&self.proc).step("closing stdio")?;
        }
        let Some(listener) = listener else {
            // Recovery waits for the journal's lock, which has to last as long as the sandbox.
            std::mem::forget(journal);
            return Ok(Launch::Running(command, Idle::None(self.uplink)));
        };
        let overlays = plan.overlays.into_iter();
        let stand_ins = overlays.map(|overlay| PathBuf::from(overlay.path));
        let broker = Broker {
            uplink: self.uplink,
            host: self.host,
            unix_sockets: plan.network.unix_sockets,
            view: plan.view,
            reads: plan.reads,
            limits: plan.limits,
            listener,
            supervisor: Arc::clone(supervisor),
            proc: self.proc,
            names_lock: self.names_lock,
            stdio,
            journal,
            guard: Guard::new(&header),
            aliases: Aliases::new(survey.hidden_inodes, survey.writable),
            stand_ins: (stand_ins.collect(), stand_in_device),
        };
        Ok(Launch::Running(command, Idle::Broker(Box::new(broker))))
    }
}

fn enter_directory(plan: &Plan) -> Result<(), Failure> {
    let cwd = plan.start_directory()?;
    // The old one is on the host's mount.
    rustix::process::chdir(cwd).step(format_args!("entering {}", printable(cwd)))
}

/// Makes these this process's standard input, output and error.
pub fn take_up([input, output, error]: [OwnedFd; 3]) -> Result<(), Failure> {
    rustix::stdio::dup2_stdin(input)
        .and(rustix::stdio::dup2_stdout(output))
        .and(rustix::stdio::dup2_stderr(error))
        .step("taking up standard input and output")
}

/// A directory would lead past the masks, and a socket that can still choose its peer would lead
/// past the gateway.
pub fn inspect_stdio() -> Result<Stdio, Failure> {
    let stdio = Stdio::inspect().step("inspecting standard input and output")?;
    for (stream, name) in stdio.streams().iter().zip(["input", "output", "error"]) {
        let is_like_a_pipe = || {
            sockopt::socket_domain(stream.fd) == Ok(AddressFamily::UNIX)
                && sockopt::socket_type(stream.fd).is_ok_and(|kind| kind != SocketType::DGRAM)
                && rustix::net::getpeername(stream.fd).is_ok()
        };
        let what = match stream.kind {
            FileType::Directory => "a directory",
            FileType::Socket if !is_like_a_pipe() => "a socket on the host's network",
            _ => continue,
        };
        return Err(Failure::Setup(format!(
            "standard {name} is {what}, which would lead out of it; use a pipe or a file"
        )));
    }
    Ok(stdio)
}

/// What the command inherits from the user, but the broker needs otherwise.
#[derive(Clone, Copy)]
pub struct Inherited {
    umask: Mode,
    descriptors: Rlimit,
}

impl Inherited {
    pub fn set_aside() -> Self {
        let descriptors = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit {
                current: descriptors.maximum,
                ..descriptors
            },
        );
        Self {
            umask: rustix::process::umask(Mode::empty()),
            descriptors,
        }
    }

    pub fn restore(self) -> rustix::io::Result<()> {
        rustix::process::umask(self.umask);
        sys::signal::unblock_all();
        rustix::process::setrlimit(Resource::Nofile, self.descriptors)
    }
}
