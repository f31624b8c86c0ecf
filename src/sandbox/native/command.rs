//! The command's first process: confining it, and standing in for its parent.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use cordon_broker::process_tree;
use cordon_policy::Reads;
use cordon_protocol::Channel;
use cordon_protocol::broker::{Exit, Failure, Order, Report};
use cordon_sys::seccomp::Listener;
use cordon_sys::{self as sys, signal::Signals};
use libc::sock_filter;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitOptions};

use super::filter::{self, Condition};
use super::landlock::{Abi, Domain};
use super::limits::{Rlimits, Watch};
use super::masks::Link;
use super::pause::Pause;
use super::{inherited, namespaces, probe};
use crate::failure::Step;
use crate::pipes::Pipes;
use crate::{Plan, Role, Task};

/// How far apart the broker's and the supervisor's copies of one signal may arrive.
const SAME_SIGNAL: Duration = Duration::from_secs(1);

pub struct Command {
    first: Pid,
    /// It is a live session's. So it has a process group of its own, apart from the supervisor's
    /// and the broker's, and its sandbox lasts until the last of its processes ends.
    detached: bool,
    watch: Watch,
    /// How the first process ended.
    exit: Option<Exit>,
}

pub enum Started {
    /// There is no listener where there is no broker.
    Running(Box<Command>, Option<Listener>),
    /// `execve` gave this error number.
    Not(i32),
}

/// The system call filter for the commands of `plan`.
pub fn filter(
    plan: &Plan,
    abi: Option<Abi>,
    writes_directly: bool,
) -> Result<Vec<sock_filter>, Failure> {
    let is_shared = plan.backend.shares_the_host();
    let has_loose_signals = !abi.is_some_and(Abi::scopes_signals);
    let has_loose_datagrams = !abi.is_some_and(Abi::scopes_socket_paths);
    let grants_all_sockets = plan
        .network
        .unix_sockets
        .iter()
        .any(|(path, _)| path == "/");
    let conditions = [
        (
            Condition::UnwatchedReads,
            plan.reads == Reads::Walls || plan.masks_report,
        ),
        (Condition::ReportingMasks, plan.masks_report),
        (Condition::PublishedServers, plan.network.listens),
        (Condition::UnscopedSignals, has_loose_signals),
        (Condition::UnscopedDatagrams, has_loose_datagrams),
        (Condition::NoCapabilities, !plan.backend.makes_namespaces()),
        (Condition::SharedHost, is_shared),
        (Condition::SharedSignals, is_shared && has_loose_signals),
        (
            Condition::UncopiedSockets,
            is_shared && !probe::may_copy_descriptors(),
        ),
        (Condition::NoBroker, abi.is_none()),
        (Condition::DirectWrites, writes_directly),
        (
            Condition::UnjudgedSockets,
            abi.is_none() && !grants_all_sockets,
        ),
    ];
    let holding = conditions.into_iter().filter(|&(_, holds)| holds);
    let conditions: Vec<Condition> = holding.map(|(condition, _)| condition).collect();
    let mut program = filter::compile(&conditions).step("compiling the system call filter")?;
    if let Some(bytes) = Rlimits::of(plan).data.filter(|_| abi.is_some()) {
        filter::report_mappings_over(bytes, &mut program);
    }
    Ok(program)
}

impl Command {
    pub fn start(
        plan: &Plan,
        task: Task,
        pipes: Pipes,
        program: Vec<sock_filter>,
        mut domain: Option<Domain>,
        umask: Mode,
    ) -> Result<Started, Failure> {
        let (rlimits, open_files) = (Rlimits::of(plan), plan.open_files);
        let detached = plan.role == Role::Commands;
        let (ours, theirs) = Channel::pair().step("making a socket pair")?;
        let is_brokered = domain.is_some();
        if !is_brokered {
            domain = Domain::for_walls(&plan.view)?;
        }
        let leads_terminal = task.leads_terminal;
        let mut confine = move || {
            if leads_terminal {
                // A supervisor that was started in the background ignores the terminal's keys.
                let keys = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP];
                keys.into_iter().for_each(sys::signal::restore_default);
                rustix::process::setsid()
                    .and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))
                    .step("taking the terminal")?;
            }
            inherited::restore(umask, open_files).step("restoring limits")?;
            domain.take().map(Domain::enter).transpose()?;
            rustix::thread::set_no_new_privs(true)
                .and_then(|()| namespaces::drop_privileges())
                .step("dropping capabilities")?;
            // Without a pid namespace nothing else ends it, if all of Cordon is killed at once.
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
                .step("tying the command to its parent")?;
            match is_brokered {
                true => sys::seccomp::install(&program).map(Some),
                false => sys::seccomp::install_unheard(&program).map(|()| None),
            }
            .step("installing the system call filter")
        };
        let in_child = move || match confine() {
            // The rlimits come last: they may leave no room to allocate.
            Ok(listener) => theirs
                .send(
                    &Ok::<(), Failure>(()),
                    listener.as_ref().map(AsFd::as_fd).as_slice(),
                )
                .and_then(|()| Ok(rlimits.apply()?)),
            Err(failure) => theirs
                .send(&Err::<(), _>(failure), &[])
                .and(Err(Errno::PERM.into())),
        };

        let (name, arguments) = task
            .argv
            .split_first()
            .ok_or("none was given")
            .step("starting the command")?;
        let mut command = std::process::Command::new(name);
        command.args(arguments).env_clear().envs(&task.env);
        if detached && !leads_terminal {
            command.process_group(0);
        }
        let pipes = sys::pipes::Numbered::new(pipes).step("passing on the pipes")?;
        let spawned = sys::process::spawn_confined_with(&mut command, pipes, in_child);
        // This closes our copy of the child's end.
        drop(command);
        let Some((confined, mut descriptors)) = ours
            .receive::<Result<(), Failure>>()
            .step("starting the command")?
        else {
            return Err(spawned
                .err()
                .unwrap_or_else(|| io::Error::other("it was killed")))
            .step("starting the command");
        };
        confined?;
        let listener = descriptors.pop().map(Listener::new);
        let command = match spawned {
            Ok(child) => Self {
                first: Pid::from_child(&child),
                detached,
                watch: Watch::new(plan),
                exit: None,
            },
            Err(error) => return Ok(Started::Not(sys::errno_of(&error).raw_os_error())),
        };
        Ok(Started::Running(Box::new(command), listener))
    }

    /// Reaps orphans and passes on signals until the sandbox is to end.
    pub fn attend(
        &mut self,
        supervisor: &Channel,
        signals: &Signals,
        masks: Option<&Link>,
    ) -> io::Result<Exit> {
        let mut is_outlived = false;
        // The broker is in the supervisor's process group. So a signal from outside that reaches
        // it went to that whole group, and the supervisor's copy must not be delivered again.
        let mut sent_to_group: HashMap<i32, (Instant, bool)> = HashMap::new();
        let mut pause: Option<Pause> = None;
        loop {
            let paused = pause.as_ref().map_or(signals.as_fd(), AsFd::as_fd);
            let [events, watcher] = masks.map_or([signals.as_fd(); 2], Link::sources);
            let mut sources = [signals.as_fd(), supervisor.as_fd(), paused, events, watcher]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            retry_on_intr(|| poll(&mut sources, self.watch.patience().as_ref()))?;
            let [_, has_order, is_over, ..] = sources.map(|source| !source.revents().is_empty());
            pause.take_if(|_| is_over);
            if let Some(exit) = self.watch.check(supervisor) {
                return Ok(exit);
            }
            while let Some(arrival) = signals.take() {
                if arrival.signal != libc::SIGCHLD && !process_tree::includes(arrival.sender as i32)
                {
                    sent_to_group.insert(arrival.signal, (Instant::now(), arrival.from_kernel));
                }
            }
            let any_left = pause.is_some() || self.reap(supervisor)?;
            // After the reaping, so that a process's refusals come before its end.
            if !masks.map_or(Ok(true), |masks| masks.pass_on(supervisor))? {
                return Ok(self.exit.unwrap_or(Exit::Signal(libc::SIGKILL)));
            }
            if let Some(exit) = self.exit.map(|exit| self.watch.status(exit)) {
                if !(any_left && self.detached) {
                    return Ok(exit);
                } else if !std::mem::replace(&mut is_outlived, true) {
                    supervisor.send(&Report::Outlived(exit), &[])?;
                }
            }
            if has_order {
                let signal = match supervisor.receive()? {
                    Some((Order::Signal(signal), _)) => signal,
                    Some((Order::Pause, mut line)) => {
                        drop(pause.take());
                        pause = line.pop().and_then(|line| Pause::begin(line).ok());
                        continue;
                    }
                    // The supervisor is gone, or wants the sandbox ended.
                    None => return Ok(Exit::Signal(libc::SIGKILL)),
                };
                pause.iter().for_each(|pause| pause.yield_to(signal));
                let seen = sent_to_group.remove(&signal);
                // Keys typed in quick succession may reach us as one signal, and the supervisor as several.
                sent_to_group.extend(seen.filter(|&(_, typed)| typed).map(|seen| (signal, seen)));
                let to_group = seen.is_some_and(|(time, _)| time.elapsed() < SAME_SIGNAL);
                self.deliver(signal, to_group || self.detached);
            }
        }
    }

    fn deliver(&self, signal: i32, to_group: bool) {
        let first = self.first.as_raw_pid();
        if self.exit.is_some() {
            return process_tree::signal_all(signal);
        }
        let _ = match sys::group::visible_group(first) {
            group if to_group && group == sys::group::visible_group(0) => Ok(()),
            // It has a group of its own, as `timeout` and shells make one.
            Ok(Some(group)) if to_group => sys::signal::send(-group.as_raw_pid(), signal),
            _ => sys::signal::send(first, signal),
        };
    }

    /// Returns whether any process is left. Orphans are this one's children.
    fn reap(&mut self, supervisor: &Channel) -> io::Result<bool> {
        loop {
            let status = match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status))) if pid == self.first && self.exit.is_none() => status,
                Ok(Some(_)) => continue,
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(errno) => return Err(errno.into()),
            };
            if let Some(signal) = status.stopping_signal() {
                supervisor.send(&Report::Stopped(signal), &[])?;
            }
            let code = status.exit_status().map(|code| Exit::Code(code as u8));
            self.exit = code.or(status.terminating_signal().map(Exit::Signal));
        }
    }
}
