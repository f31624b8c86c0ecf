//! A sandbox's first process: it builds the walls, starts the command, and is its broker.
//!
//! The order of the steps matters:
//!
//! - The survey comes before the mounts, which hide what it looks for.
//! - Landlock comes after the mounts, since a domain forbids mounting.
//! - The broker enters its domain and drops its capabilities before it forks, so that the
//!   command's domain nests inside its own.
//! - Its threads start last: they inherit all of that, and a fork must find none.
//!
//! A zygote's children and a monitor's join these steps at [`Stage`].

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use cordon_broker::{Aliases, Broker, Holder, Host, Inward, Scene, Stdio, Uplink, Views};
use cordon_parser::Parser;
use cordon_policy::Backend;
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Report};
use cordon_protocol::net::Sockets;
use cordon_sys::{self as sys, signal::Signals};
use cordon_text::printable;
use cordon_workspace::Journal;
use cordon_workspace::git::guard::Guard;
use libc::sock_filter;
use rustix::fs::Mode;

use super::caches::{self, Shown};
use super::command::{self, Command, Started};
use super::landlock::{Abi, Domain};
use super::listings::Shelf;
use super::masks::{Link, Offer, Reading};
use super::mounts::{self, Private, Tree};
use super::survey::{self, Survey};
use super::{draft, filter, inherited, namespaces, network, probe};
use crate::failure::Step;
use crate::wire::{self, Assignment};
use crate::{Plan, Role, landlock};

pub fn main() -> ExitCode {
    serve(|supervisor| {
        let signals = wire::catch_signals()?;
        let ((sockets, uplink, inward), abi, launcher) = arrive(supervisor)?;
        let masks = Offer::make(launcher.as_ref(), false);
        drop(launcher);
        filter::prepare();
        let (plan, names_lock) = wire::receive_plan(supervisor)?;
        draft::stage(supervisor, &plan)?;
        let (assignment, streams) = Assignment::receive(supervisor)?;
        let stdio = inherited::take_up(streams)?;
        caches::mount_overlays(&plan.caches);
        let (walls, tree) = Walls::build(plan, abi, &Private::new(), masks)?;
        let stage = Stage::new(walls, tree.proc, names_lock, uplink)?;
        stage.run(
            supervisor,
            &signals,
            assignment,
            stdio,
            Some((sockets, inward)),
        )
    })
}

/// Runs `work` as the pid 1 that the supervisor has started, and reports how it ended.
pub fn serve(work: impl FnOnce(&mut Arc<Channel>) -> Result<Report, Failure>) -> ExitCode {
    let mut channel = match sys::process::take_channel() {
        Ok(channel) if rustix::process::getpid().is_init() => Arc::new(Channel::from(channel)),
        _ => return wire::misused(),
    };
    let _ = rustix::thread::set_name(c"sandbox-init");
    let last = work(&mut channel).unwrap_or_else(Report::Failed);
    let _ = channel.send(&last, &[]);
    // The end of pid 1 is the end of all that the command left running.
    ExitCode::SUCCESS
}

/// Makes the namespaces and tries what the backend needs. Then it tells the supervisor, which may
/// otherwise choose another. There is no Landlock for walls alone. The channel leads to the
/// launcher of mask servers.
pub fn arrive(
    supervisor: &Channel,
) -> Result<(network::Ends, Option<Abi>, Option<Channel>), Failure> {
    let ((user, group, backend), mut launcher): ((_, _, Backend), _) = wire::receive(supervisor)?;
    namespaces::enter(user, group)?;
    mounts::probe()?;
    let network = network::raise()?;
    let abi = backend.has_a_broker().then(probe::broker).transpose()?;
    supervisor.send(&Report::Ready, &[]).step("reporting")?;
    Ok((network, abi, launcher.pop().map(Channel::from)))
}

/// Tells the supervisor to start the gateway on `sockets`.
pub fn report_start(supervisor: &Channel, sockets: Sockets) -> Result<(), Failure> {
    let sent = supervisor.send(&Report::Started, &wire::borrow(&sockets.into_list()));
    sent.step("reporting the start")
}

/// What all commands under one policy have in common.
pub struct Walls {
    pub plan: Plan,
    pub reading: Reading,
    survey: Survey,
    caches: Shown,
    /// `None` where there is no broker.
    pub abi: Option<Abi>,
    filter: Vec<sock_filter>,
    stand_in_device: u64,
}

impl Walls {
    /// Turns this process's mount namespace into the sandbox's. `private` are temporary folders
    /// that it takes over.
    pub fn build(
        mut plan: Plan,
        abi: Option<Abi>,
        private: &Private,
        masks: Offer,
    ) -> Result<(Self, Tree), Failure> {
        super::automounts::stop_following().step("making the mounts private")?;
        let umask = inherited::set_aside();
        let (shelf, masks) = (Shelf::of(&plan), masks.for_plan(&plan));
        let survey = plan.survey(|view| {
            survey::take(view, &shelf, masks.watches()).and_then(|it| draft::cover(view, it))
        });
        let built = survey.and_then(|mut survey| {
            let caches = caches::show(&plan, &mut survey)?;
            let mut masks = masks.after(&plan, &survey);
            let tree = mounts::build(&plan, &survey, private, masks.masks())?;
            let reading = masks.begin(&plan, &survey, &tree.proc, tree.stand_in_device)?;
            Ok((tree, survey, caches, reading))
        });
        rustix::process::umask(umask);
        let (tree, survey, mut caches, reading) = built?;
        plan.add_caches(std::mem::take(&mut caches.folders));
        plan.set_masks_report(reading.is_by_masks());
        let walls = Self::around(plan, survey, abi, tree.stand_in_device)?;
        Ok((
            Self {
                caches,
                reading,
                ..walls
            },
            tree,
        ))
    }

    /// For mounts that stand already, or a backend that has none.
    pub fn around(
        plan: Plan,
        survey: Survey,
        abi: Option<Abi>,
        stand_in_device: u64,
    ) -> Result<Self, Failure> {
        let filter = command::filter(&plan, abi, false)?;
        Ok(Self {
            plan,
            reading: Reading::default(),
            survey,
            caches: Shown::default(),
            abi,
            filter,
            stand_in_device,
        })
    }
}

/// All that can be done before the command is known.
pub struct Stage {
    walls: Walls,
    proc: OwnedFd,
    names_lock: OwnedFd,
    uplink: Uplink,
    umask: Mode,
    host: Option<Host>,
    /// The broker's and the command's.
    domains: Option<(Abi, Domain, Domain)>,
}

impl Stage {
    pub fn new(
        walls: Walls,
        proc: OwnedFd,
        names_lock: OwnedFd,
        uplink: Uplink,
    ) -> Result<Self, Failure> {
        let (plan, survey, umask) = (&walls.plan, &walls.survey, inherited::set_aside());
        let domains = walls.abi.map(|abi| {
            let mut own = Domain::for_broker(abi, &plan.view, &survey.writable)?;
            if plan.asks_for_folders {
                own.grant_changes(abi, super::locate("/".as_ref()).step("opening /")?)?;
            }
            let mut commands = Domain::for_command(abi, plan, survey)?;
            walls.caches.grant(abi, &mut own, &mut commands)?;
            Ok((abi, own, commands))
        });
        let (domains, host) = (domains.transpose()?, landlock::host(plan)?);
        sys::process::forbid_inspection().step("shielding the broker")?;
        match plan.backend.makes_namespaces() {
            true => namespaces::keep_only_the_brokers(),
            false => namespaces::drop_privileges(),
        }
        .step("dropping capabilities")?;
        Ok(Self {
            walls,
            proc,
            names_lock,
            uplink,
            umask,
            host,
            domains,
        })
    }

    /// Starts the command and brokers for it, and returns the sandbox's last report. A sibling has
    /// nothing `for_gateway`, which runs already.
    pub fn run(
        self,
        supervisor: &Arc<Channel>,
        signals: &Signals,
        Assignment {
            mut task,
            journal,
            pipes,
        }: Assignment,
        stdio: Stdio,
        for_gateway: Option<(Sockets, Inward)>,
    ) -> Result<Report, Failure> {
        let Walls {
            plan,
            reading,
            survey,
            caches,
            mut filter,
            stand_in_device,
            ..
        } = self.walls;
        plan.restore_variables(&mut task);
        for event in caches.events() {
            let _ = supervisor.send(&Report::Event(Box::new(event)), &[]);
        }
        let (header, files) = journal;
        let masks = reading.join(&self.proc, supervisor)?;
        // The broker is confined and holds no key, so it parses for itself.
        let journal =
            Journal::new(&header, files, Parser::in_process()).step("taking up the journal")?;
        let domain = match self.domains {
            Some((abi, mut own, mut commands)) => {
                own.grant_changes(abi, journal.folder().step("taking up the journal")?)?;
                own.grant_changes(abi, &self.names_lock)?;
                own.grant_streams(abi, &stdio)?;
                commands.grant_streams(abi, &stdio)?;
                let (given, domain) = ((&stdio, &caches), (abi, &mut commands));
                if draft::grant_direct_writes(&plan, &survey, given, domain)? {
                    filter = command::filter(&plan, Some(abi), true)?;
                }
                own.enter()?;
                Some(commands)
            }
            None => inherited::reopen_input().map(|()| None)?,
        };
        let guard = Guard::new(&header, &plan.view);
        let holder = Holder::new(
            super::shadows::holds(&plan),
            Arc::clone(supervisor),
            self.proc.try_clone().step("starting the broker")?,
            survey.hidden_inodes.keys().copied().collect(),
        );
        let scene = Scene {
            view: &plan.view,
            guard: &guard,
            journal: &journal,
        };
        let shown = holder.show_earlier(scene, supervisor);
        shown.step("showing the held files")?;
        let cwd = task.start_directory(&plan.view)?;
        // The old one is on the host's mount.
        rustix::process::chdir(cwd).step(format_args!("entering {}", printable(cwd)))?;

        let offered = task.offered.iter().map(PathBuf::from).collect();
        // The command missed what was sent to the group so far, so the supervisor's copies count.
        while signals.take().is_some() {}
        let (mut command, listener) =
            match Command::start(&plan, task, pipes, filter, domain, self.umask)? {
                Started::Running(command, listener) => (command, listener),
                Started::Not(errno) => return Ok(Report::NotStarted(errno)),
            };
        // The command's readers and writers must see it close these.
        rustix::stdio::dup2_stdin(&self.proc)
            .and(rustix::stdio::dup2_stdout(&self.proc))
            .step("closing stdio")?;
        if plan.role == Role::Commands {
            rustix::stdio::dup2_stderr(&self.proc).step("closing stdio")?;
        }
        if let Some((sockets, inward)) = for_gateway {
            if plan.network.inward {
                inward.serve().step("starting the broker")?;
            }
            report_start(supervisor, sockets)?;
        }
        if let Some(listener) = listener {
            let mut plan = plan.into_terms();
            plan.view.claimant = self.host.as_ref().map(|host| host.claims.clone() as _);
            let stand_ins = plan.stand_ins.into_iter();
            let stand_ins = stand_ins.map(|stand_in| PathBuf::from(stand_in.path));
            let broker = Broker {
                guard,
                holder,
                offered,
                uplink: self.uplink,
                host: self.host,
                caches: caches.for_broker(&plan.caches, plan.role),
                unix_sockets: plan.network.unix_sockets,
                unseen_sockets: plan.network.unseen_sockets,
                view: Views::new(plan.view, plan.asks_for_folders),
                reads: plan.reads,
                mask_watcher: masks
                    .as_ref()
                    .map(Link::watcher)
                    .transpose()
                    .step("starting the broker")?,
                limits: plan.limits,
                listener,
                supervisor: Arc::clone(supervisor),
                proc: self.proc,
                names_lock: self.names_lock,
                stdio,
                journal,
                aliases: Aliases::new(survey.hidden_inodes, survey.writable),
                stand_ins: (stand_ins.collect(), stand_in_device),
            };
            broker.start().step("starting the broker")?;
        } else {
            // The gateway serves until the uplink closes, and recovery waits for the journal's
            // lock. Both have to last as long as the sandbox.
            std::mem::forget((self.uplink, journal));
        }
        let exit = command.attend(supervisor, signals, masks.as_ref());
        exit.step("waiting for the command").map(Report::Ended)
    }
}
