//! From the finished mounts to a running command and its broker.
//!
//! The order of the steps matters:
//!
//! - Landlock comes after the mounts, since a domain forbids mounting.
//! - The broker enters its domain and drops its capabilities before it forks, so that the
//!   command's domain nests inside its own.
//! - Its threads start last: they inherit all of that, and a fork must find none.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libc::sock_filter;
use rustix::fs::{FileType, Mode};
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

use super::command::{self, Command, Started};
use super::failure::Step;
use super::landlock::{Abi, Domain};
use super::mounts::{self, Private, Tree};
use super::namespaces;
use super::survey::{self, Survey};
use crate::broker::{Aliases, Broker, Stdio, Uplink};
use crate::protocol::Channel;
use crate::protocol::broker::Failure;
use crate::sandbox::Plan;
use crate::sys::{self, signal::Signals};
use crate::text::printable;
use crate::workspace::git::guard::Guard;
use crate::workspace::{Header, Journal};

/// What all commands under one policy have in common.
pub struct Walls {
    pub plan: Plan,
    pub survey: Survey,
    abi: Abi,
    inherited: Inherited,
    filter: Vec<sock_filter>,
    stand_in_device: u64,
}

impl Walls {
    /// Turns this process's mount namespace into the sandbox's. `private` are temporary folders
    /// that it takes over.
    pub fn build(
        mut plan: Plan,
        abi: Abi,
        inherited: Inherited,
        private: &Private,
    ) -> Result<(Self, Tree), Failure> {
        let survey = survey::take(&mut plan.view)?;
        let tree = mounts::build(&plan, &survey, private)?;
        let walls = Self {
            filter: command::filter(&plan, abi)?,
            stand_in_device: tree.stand_in_device,
            plan,
            survey,
            abi,
            inherited,
        };
        Ok((walls, tree))
    }
}

/// All that can be done before the command is known.
pub struct Stage {
    pub walls: Walls,
    proc: OwnedFd,
    names_lock: OwnedFd,
    uplink: Uplink,
    own_domain: Domain,
    command_domain: Domain,
}

pub enum Launch {
    /// The broker has yet to be started.
    Running(Box<Command>, Box<Broker>),
    /// `execve` gave this error number.
    Not(i32),
}

impl Stage {
    pub fn new(
        walls: Walls,
        proc: OwnedFd,
        names_lock: OwnedFd,
        uplink: Uplink,
    ) -> Result<Self, Failure> {
        let (abi, view, writable) = (walls.abi, &walls.plan.view, &walls.survey.writable);
        let own_domain = Domain::for_broker(abi, view, writable)?;
        let command_domain = Domain::for_command(abi, view, writable)?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .step("shielding the broker")?;
        namespaces::keep_only_the_brokers().step("dropping capabilities")?;
        Ok(Self {
            walls,
            proc,
            names_lock,
            uplink,
            own_domain,
            command_domain,
        })
    }

    /// Starts the plan's command. One that is `detached` gets a process group of its own.
    pub fn launch(
        mut self,
        supervisor: &Arc<Channel>,
        signals: &Signals,
        stdio: Stdio,
        (header, journal_files): (Header, Vec<OwnedFd>),
        detached: bool,
    ) -> Result<Launch, Failure> {
        let Walls {
            plan,
            survey,
            abi,
            inherited,
            filter,
            stand_in_device,
        } = self.walls;
        let journal = Journal::new(&header, journal_files).step("taking up the journal")?;
        let journal_folder = journal.folder().step("taking up the journal")?;
        self.own_domain.grant_changes(abi, journal_folder)?;
        self.own_domain.grant_streams(abi, &stdio)?;
        self.command_domain.grant_streams(abi, &stdio)?;
        self.own_domain.enter()?;
        enter_directory(&plan)?;

        // The command missed what was sent to the group so far, so the supervisor's copies count.
        while signals.take().is_some() {}
        let started = Command::start(&plan, filter, self.command_domain, inherited, detached)?;
        let (command, listener) = match started {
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
        let overlays = plan.overlays.into_iter();
        let stand_ins = overlays.map(|overlay| PathBuf::from(overlay.path));
        let broker = Broker {
            uplink: self.uplink,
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
        Ok(Launch::Running(command, Box::new(broker)))
    }
}

fn enter_directory(plan: &Plan) -> Result<(), Failure> {
    let cwd = Path::new(&plan.cwd);
    let verdict = plan.view.read(cwd);
    if !verdict.allowed {
        return Err(Failure::Setup(format!(
            "the current directory, {}, is hidden by {} ({}); add it to sandbox.filesystem.allowRead",
            printable(cwd),
            printable(verdict.rule.to_string()),
            printable(verdict.rule.origin.to_string()),
        )));
    }
    // The old one is on the host's mount.
    rustix::process::chdir(cwd).step(format_args!("entering {}", printable(cwd)))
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
