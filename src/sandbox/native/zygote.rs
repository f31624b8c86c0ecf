//! The process from which a live session's command sandboxes are forked.
//!
//! It owns the session's user and network namespaces and its temporary folders, and has one thread.
//! It surveys the tree and builds the mounts once for each policy, so a command costs no walk. No
//! command can see it, and when it ends they all do.

use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::sync::Arc;

use cordon_broker::{Inward, Uplink};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Report};
use cordon_sys::process::Forked;
use cordon_sys::{self as sys, signal::Signals};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::process::{PidfdFlags, WaitOptions};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::init::{self, Stage, Walls};
use super::landlock::Abi;
use super::masks::{self, Offer};
use super::mounts::{Private, Tree};
use super::{draft, inherited};
use crate::Plan;
use crate::failure::{Needs, Step};
use crate::wire::{self, Assignment, Request};

struct Zygote {
    built: Built,
    /// Leads to the process that starts each policy's mask server.
    launcher: Option<Channel>,
    /// The host's mounts, from which each policy's are built.
    pristine: OwnedFd,
    own_pids: OwnedFd,
    names_lock: OwnedFd,
    inward: Inward,
    /// The gateway serves until this is closed.
    _uplink: Uplink,
}

/// One policy's walls, and the mount namespace that holds them.
struct Built {
    walls: Walls,
    tree: Tree,
    namespace: OwnedFd,
    /// The plan as it came, for building again if the masks fail.
    original: Vec<u8>,
}

pub fn main() -> ExitCode {
    init::serve(|supervisor| {
        let signals = Signals::catch(&[libc::SIGCHLD]).step("catching signals")?;
        let mut zygote = Zygote::open(supervisor)?;
        let (channel, uplink) = zygote.serve(supervisor, &signals)?;
        // From here on this is a child: the first process of one command's sandbox.
        *supervisor = Arc::new(channel);
        let stage = zygote.into_stage(uplink)?;
        run(stage, supervisor, &signals)
    })
}

impl Zygote {
    fn open(supervisor: &Channel) -> Result<Self, Failure> {
        leave_the_terminal().step("leaving the terminal")?;
        let ((for_gateway, uplink, inward), abi, launcher) = init::arrive(supervisor)?;
        let (pristine, own_pids) = (own_namespace("mnt")?, own_namespace("pid")?);
        let (plan, names_lock) = wire::receive_plan(supervisor)?;
        draft::stage(supervisor, &plan)?;
        super::caches::mount_overlays(&plan.caches);
        let built = Built::new(plan, abi, &Private::new(), launcher.as_ref())?;
        init::report_start(supervisor, for_gateway)?;
        Ok(Self {
            built,
            launcher,
            pristine,
            own_pids,
            names_lock,
            inward,
            _uplink: uplink,
        })
    }

    /// Succeeds only in a child, with its sockets to the supervisor and the gateway.
    fn serve(
        &mut self,
        supervisor: &Channel,
        signals: &Signals,
    ) -> Result<(Channel, Uplink), Failure> {
        loop {
            let mut sources = [supervisor.as_fd(), signals.as_fd(), self.inward.0.as_fd()]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            // A gateway that publishes nothing has closed its end.
            let count = 2 + usize::from(self.built.walls.plan.network.inward);
            retry_on_intr(|| poll(&mut sources[..count], None)).step("waiting for work")?;
            let [has_request, _, wants_socket] = sources.map(|source| !source.revents().is_empty());
            while signals.take().is_some() {}
            while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
            if wants_socket {
                self.inward.answer().step("answering the gateway")?;
            }
            if !has_request {
                continue;
            }
            match wire::receive(supervisor)? {
                (Request::Rebuild(plan), _) => {
                    let report = self.rebuild(*plan)?;
                    supervisor.send(&report, &[]).step("reporting")?;
                }
                (Request::Fork(id), descriptors) => {
                    // If this fails too, the child says so.
                    if self.built.walls.reading.has_failed()
                        && let Ok(plan) = postcard::from_bytes(&self.built.original)
                    {
                        self.rebuild(plan)?;
                    }
                    let [channel, gateway] = wire::exactly(descriptors)?;
                    let channel = Channel::from(channel);
                    match sys::process::fork_as_init(self.own_pids.as_fd()) {
                        Ok(Forked::Child) => return Ok((channel, Uplink::new(gateway, Some(id)))),
                        Ok(Forked::Parent) => {}
                        Err(errno) => {
                            let failure = Failure::Setup(format!("forking: {errno}"));
                            let _ = channel.send(&Report::Failed(failure), &[]);
                        }
                    }
                }
            }
        }
    }

    /// A plan that cannot be built leaves the last one in force.
    fn rebuild(&mut self, plan: Plan) -> Result<Report, Failure> {
        let private = self.built.tree.copy_private();
        let built = private
            .step("keeping the temporary folders")
            .and_then(|private| {
                enter_mounts(&self.pristine)?;
                Built::new(plan, self.built.walls.abi, &private, self.launcher.as_ref())
            });
        match built {
            Ok(built) => {
                self.built = built;
                Ok(Report::Ready)
            }
            Err(failure) => enter_mounts(&self.built.namespace).map(|()| Report::Failed(failure)),
        }
    }

    /// Gives a child its own namespaces, and closes all that is the zygote's.
    fn into_stage(self, uplink: Uplink) -> Result<Stage, Failure> {
        rustix::process::setsid().step("starting a session")?;
        sys::process::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC)
            .step("making mount and ipc namespaces")?;
        if self.built.walls.reading.is_by_masks() {
            masks::follow_original().step("following the session's mounts")?;
        }
        let proc = self.built.tree.renew_proc().step("mounting a new /proc")?;
        Stage::new(self.built.walls, proc, self.names_lock, uplink)
    }
}

impl Built {
    fn new(
        plan: Plan,
        abi: Option<Abi>,
        private: &Private,
        launcher: Option<&Channel>,
    ) -> Result<Self, Failure> {
        sys::process::unshare(UnshareFlags::NEWNS)
            .needs_namespaces("cannot create a mount namespace")?;
        let namespace = own_namespace("mnt")?;
        let original = postcard::to_stdvec(&plan).step("keeping the plan")?;
        let (walls, tree) = Walls::build(plan, abi, private, Offer::make(launcher, true))?;
        Ok(Self {
            walls,
            tree,
            namespace,
            original,
        })
    }
}

/// Waits for a command, and brokers for it until the last of its processes has ended.
fn run(stage: Stage, supervisor: &Arc<Channel>, signals: &Signals) -> Result<Report, Failure> {
    let pidfd = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
    let reported = supervisor.send(&Report::Ready, &[pidfd.step("opening a pidfd")?.as_fd()]);
    reported.step("reporting")?;
    let (assignment, streams) = Assignment::receive(supervisor)?;
    stage.run(
        supervisor,
        signals,
        assignment,
        inherited::take_up(streams)?,
        None,
    )
}

/// No command of a live session gets the supervisor's terminal, or signals that are typed there.
fn leave_the_terminal() -> rustix::io::Result<()> {
    // That signal follows the thread that started this process. Its channel follows the supervisor.
    rustix::process::set_parent_process_death_signal(None)?;
    rustix::process::setsid()?;
    let null = rustix::fs::open(c"/dev/null", OFlags::RDWR, Mode::empty())?;
    rustix::stdio::dup2_stdin(&null)
        .and(rustix::stdio::dup2_stdout(&null))
        .and(rustix::stdio::dup2_stderr(&null))
}

fn own_namespace(kind: &str) -> Result<OwnedFd, Failure> {
    let path = format!("/proc/self/ns/{kind}");
    rustix::fs::open(&path, OFlags::CLOEXEC, Mode::empty()).step(format_args!("opening {path}"))
}

fn enter_mounts(namespace: &OwnedFd) -> Result<(), Failure> {
    // A thread of the survey that has been joined may share the root directory a moment longer.
    sys::process::unshare(UnshareFlags::FS)
        .and_then(|()| move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount)))
        .step("changing the mount namespace")
}
