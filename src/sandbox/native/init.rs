//! The sandbox's first process: it builds the walls, starts the command, and is its broker.
//!
//! The order of the steps matters:
//!
//! - The survey comes before the mounts, which hide what it looks for.
//! - Landlock comes after them, since a domain forbids mounting.
//! - The broker enters its domain and drops its capabilities before it forks, so that the
//!   command's domain nests inside its own.
//! - Its threads start last: they inherit all of that, and a fork must find none.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use rustix::fs::{FileType, Mode};
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

use super::command::{Command, Started};
use super::failure::Step;
use super::landlock::{Abi, Domain};
use super::limits::Watch;
use super::{mounts, namespaces, network, survey};
use crate::broker::{Aliases, Broker, Stdio};
use crate::protocol::Channel;
use crate::protocol::broker::{FORWARDED, Failure, Report};
use crate::sandbox::Plan;
use crate::sys::{self, signal::Signals};
use crate::text::printable;
use crate::workspace::git::guard::Guard;
use crate::workspace::{Header, Journal};

pub fn main() -> ExitCode {
    let channel = match sys::process::take_channel() {
        Ok(channel) if rustix::process::getpid().is_init() => Arc::new(Channel::from(channel)),
        _ => {
            eprintln!("cordon: this argument is for Cordon's own use");
            return ExitCode::from(125);
        }
    };
    let last = run(&channel).unwrap_or_else(Report::Failed);
    let _ = channel.send(&last, &[]);
    // The end of pid 1 is the end of all that the command left running.
    ExitCode::SUCCESS
}

fn run(supervisor: &Arc<Channel>) -> Result<Report, Failure> {
    let signals =
        Signals::catch(&[&FORWARDED[..], &[libc::SIGCHLD]].concat()).step("catching signals")?;
    let _ = rustix::thread::set_name(c"sandbox-init");
    let ((user, group), _) = receive(supervisor)?;
    namespaces::enter(user, group)?;
    let (for_gateway, uplink, inward) = network::raise()?;
    let abi = Abi::probe()?;
    let stdio = inspect_stdio()?;
    let (header, journal_files): (Header, _) = receive(supervisor)?;
    let (mut plan, descriptors): (Plan, _) = receive(supervisor)?;
    let [names_lock] = descriptors
        .try_into()
        .map_err(|_| "wrong descriptors")
        .step("receiving the plan")?;

    let inherited = Inherited::set_aside();
    let survey = survey::take(&mut plan.view)?;
    let tree = mounts::build(&plan, &survey)?;
    let mut own_domain = Domain::for_broker(abi, &plan.view, &survey.writable, &stdio)?;
    let journal = Journal::new(&header, journal_files).step("taking up the journal")?;
    own_domain.grant_changes(abi, journal.folder().step("taking up the journal")?)?;
    let command_domain = Domain::for_command(abi, &plan.view, &survey.writable, &stdio)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step("shielding the broker")?;
    namespaces::keep_only_the_brokers().step("dropping capabilities")?;
    own_domain.enter()?;
    enter_directory(&plan)?;

    // The command missed what was sent to the group so far, so the supervisor's copies count.
    while signals.take().is_some() {}
    let (command, listener) = match Command::start(&plan, abi, command_domain, inherited)? {
        Started::Running(command, listener) => (command, listener),
        Started::Not(errno) => return Ok(Report::NotStarted(errno)),
    };
    // The command's readers and writers must see it close these.
    rustix::stdio::dup2_stdin(&tree.proc)
        .and(rustix::stdio::dup2_stdout(&tree.proc))
        .step("closing stdio")?;
    let watch = Watch::new(&plan);
    let stand_ins = plan
        .overlays
        .into_iter()
        .map(|overlay| PathBuf::from(overlay.path))
        .collect();
    if plan.network.inward {
        inward.serve().step("starting the broker")?;
    }
    let broker = Broker {
        uplink,
        unix_sockets: plan.network.unix_sockets,
        view: plan.view,
        reads: plan.reads,
        limits: plan.limits,
        listener,
        supervisor: Arc::clone(supervisor),
        proc: tree.proc,
        names_lock,
        stdio,
        journal,
        guard: Guard::new(&header),
        aliases: Aliases::new(survey.hidden_inodes, survey.writable),
        stand_ins: (stand_ins, tree.stand_in_device),
    };
    let for_gateway = for_gateway.into_list();
    let sockets: Vec<_> = for_gateway.iter().map(AsFd::as_fd).collect();
    supervisor
        .send(&Report::Started, &sockets)
        .step("reporting the start")?;
    drop(for_gateway);
    broker.start().step("starting the broker")?;
    command
        .attend(supervisor, &signals, watch)
        .step("waiting for the command")
        .map(Report::Ended)
}

fn receive<T: serde::de::DeserializeOwned>(
    supervisor: &Channel,
) -> Result<(T, Vec<OwnedFd>), Failure> {
    supervisor
        .receive()
        .step("receiving the plan")?
        .ok_or("the supervisor is gone")
        .step("receiving the plan")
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
fn inspect_stdio() -> Result<Stdio, Failure> {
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
    fn set_aside() -> Self {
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
