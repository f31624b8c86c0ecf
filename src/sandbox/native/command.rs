//! The command's first process: confining it, and standing in for its parent.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, WaitOptions};

use super::failure::{NOTIFICATION, Needs, PTRACE, Step};
use super::filter::{self, Condition};
use super::init::Inherited;
use super::landlock::{Abi, Domain};
use super::limits::{Rlimits, Watch};
use super::namespaces;
use crate::policy::Reads;
use crate::protocol::Channel;
use crate::protocol::broker::{Exit, Failure, Order, Report};
use crate::sandbox::Plan;
use crate::sys::seccomp::Listener;
use crate::sys::{self, signal::Signals};

/// How far apart the broker's and the supervisor's copies of one signal may arrive.
const SAME_SIGNAL: Duration = Duration::from_secs(1);

pub struct Command(Pid);

pub enum Started {
    Running(Command, Listener),
    /// `execve` gave this error number.
    Not(i32),
}

impl Command {
    pub fn start(
        plan: &Plan,
        abi: Abi,
        domain: Domain,
        inherited: Inherited,
    ) -> Result<Started, Failure> {
        let conditions = [
            (plan.reads == Reads::Walls).then_some(Condition::UnwatchedReads),
            plan.network.listens.then_some(Condition::PublishedServers),
            (!abi.scopes_signals()).then_some(Condition::UnscopedSignals),
            (!abi.scopes_socket_paths()).then_some(Condition::UnscopedDatagrams),
        ];
        let conditions: Vec<Condition> = conditions.into_iter().flatten().collect();
        let mut program = filter::compile(&conditions).step("compiling the system call filter")?;
        let rlimits = Rlimits::of(plan);
        if let Some(bytes) = rlimits.data {
            filter::report_mappings_over(bytes, &mut program);
        }
        let (ours, theirs) = Channel::pair().step("making a socket pair")?;
        let mut domain = Some(domain);
        let mut confine = move || {
            inherited.restore().step("restoring limits")?;
            can_inspect().needs("the broker could not look into the command", PTRACE)?;
            domain
                .take()
                .ok_or("no domain")
                .step("confining the command")?
                .enter()?;
            namespaces::drop_all().step("dropping capabilities")?;
            sys::seccomp::install(&program).needs(
                "cannot install a seccomp filter with a listener",
                NOTIFICATION,
            )
        };
        let in_child = move || match confine() {
            // The rlimits come last: they may leave no room to allocate.
            Ok(listener) => theirs
                .send(&Ok::<(), Failure>(()), &[listener.as_fd()])
                .and_then(|()| Ok(rlimits.apply()?)),
            Err(failure) => theirs
                .send(&Err::<(), _>(failure), &[])
                .and(Err(Errno::PERM.into())),
        };

        let (name, arguments) = plan
            .argv
            .split_first()
            .ok_or("none was given")
            .step("starting the command")?;
        let mut command = std::process::Command::new(name);
        command.args(arguments).env_clear().envs(&plan.env);
        let spawned = sys::process::spawn_confined(&mut command, in_child);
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
        let listener = descriptors
            .pop()
            .ok_or("no listener came")
            .step("starting the command")?;
        Ok(match spawned {
            Ok(child) => Started::Running(Self(Pid::from_child(&child)), Listener::new(listener)),
            Err(error) => Started::Not(sys::errno_of(&error).raw_os_error()),
        })
    }

    /// Reaps orphans and passes on signals until the first process ends.
    pub fn attend(
        &self,
        supervisor: &Channel,
        signals: &Signals,
        mut watch: Watch,
    ) -> io::Result<Exit> {
        // The broker is in the supervisor's process group. So a signal from outside that reaches
        // it went to that whole group, and the supervisor's copy must not be delivered again.
        let mut sent_to_group: HashMap<i32, Instant> = HashMap::new();
        loop {
            let mut sources = [
                PollFd::new(signals, PollFlags::IN),
                PollFd::new(supervisor, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut sources, watch.patience().as_ref()))?;
            if let Some(exit) = watch.check(supervisor) {
                return Ok(exit);
            }
            while let Some(arrival) = signals.take() {
                if arrival.sender == 0 {
                    sent_to_group.insert(arrival.signal, Instant::now());
                }
            }
            if let Some(exit) = self.reap(supervisor)? {
                return Ok(watch.status(exit));
            }
            if !sources[1].revents().is_empty() {
                let (Order::Signal(signal), _) =
                    supervisor.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
                let to_group = sent_to_group
                    .remove(&signal)
                    .is_some_and(|time| time.elapsed() < SAME_SIGNAL);
                self.deliver(signal, to_group);
            }
        }
    }

    fn deliver(&self, signal: i32, to_group: bool) {
        let _ = match sys::process::visible_group(self.0.as_raw_pid()) {
            Ok(None) if to_group => Ok(()),
            // It has made a group of its own, as `timeout` and shells do.
            Ok(Some(group)) if to_group => sys::signal::send(-group.as_raw_pid(), signal),
            _ => sys::signal::send(self.0.as_raw_pid(), signal),
        };
    }

    fn reap(&self, supervisor: &Channel) -> io::Result<Option<Exit>> {
        while let Some((pid, status)) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            if pid != self.0 {
                continue;
            } else if let Some(signal) = status.stopping_signal() {
                supervisor.send(&Report::Stopped(signal), &[])?;
            } else if let Some(signal) = status.terminating_signal() {
                return Ok(Some(Exit::Signal(signal)));
            } else if let Some(code) = status.exit_status() {
                return Ok(Some(Exit::Code(code as u8)));
            }
        }
        Ok(None)
    }
}

/// Tries on the parent, with the broker's rights, what the broker will do to every caller. Without
/// it each brokered call would fail, with no word of why.
fn can_inspect() -> rustix::io::Result<()> {
    let pidfd = rustix::process::pidfd_open(Pid::INIT, PidfdFlags::empty())?;
    rustix::process::pidfd_getfd(pidfd, 2, PidfdGetfdFlags::empty())?;
    sys::process::read_memory(Pid::INIT, std::ptr::from_ref(&SAME_SIGNAL) as u64, &mut [0])
        .map(drop)
}
