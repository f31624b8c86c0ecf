//! Resource limits, as the sandbox's first process enforces and reports them.
//!
//! An rlimit holds for one process and tells nobody when it is hit. So while a limit is set, this
//! process also samples the sandbox: it sees every process, and none can stop or kill it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_audit::Event;
use cordon_broker::process_tree::{self, signal_all};
use cordon_policy::{Backing, Limit, Limits};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Exit, Report};
use rustix::event::Timespec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::plan::{Plan, most_threads};

const PERIOD: Duration = Duration::from_millis(20);
/// The time that a command has to clean up when its time is over.
const GRACE: Duration = Duration::from_secs(2);
/// As for `timeout`.
const TIMED_OUT: Exit = Exit::Code(124);

/// The limits that fall to rlimits, as the kernel is told them.
#[derive(Clone, Copy)]
pub struct Rlimits {
    /// One process's private writable memory. Programs reserve more than they touch, so this is
    /// twice the limit: it bounds what a process can take between two samples.
    pub data: Option<u64>,
    threads: Option<u64>,
}

impl Rlimits {
    pub fn of(plan: &Plan) -> Self {
        let data = plan
            .limits
            .memory_mib
            .as_ref()
            .map(|limit| 2 * limit.bytes());
        Self {
            data: data.filter(|_| !plan.in_cgroup),
            threads: most_threads(&plan.limits, plan.backend, &plan.network)
                // There the zygote answers the gateway, and has no thread for it.
                .map(|most| {
                    most - u64::from(plan.network.inward && plan.role == crate::Role::Commands)
                })
                .filter(|_| !plan.in_cgroup),
        }
    }

    /// Lowers the hard limits too, so that the command cannot raise them.
    pub fn apply(self) -> rustix::io::Result<()> {
        for (resource, value) in [(Resource::Data, self.data), (Resource::Nproc, self.threads)] {
            let Some(value) = value else { continue };
            let lower = |old: Option<u64>| Some(old.map_or(value, |old| old.min(value)));
            let Rlimit { current, maximum } = getrlimit(resource);
            let (current, maximum) = (lower(current), lower(maximum));
            setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    }
}

/// The options that bound a private tmpfs. Empty files cost memory too.
pub fn tmpfs_options(limits: &Limits) -> Vec<(&'static str, String)> {
    let bounds = limits.tmp_mib.iter().flat_map(|limit| {
        let bytes = limit.bytes();
        [("size", bytes), ("nr_inodes", bytes / 1024)]
    });
    bounds
        .map(|(key, value)| (key, value.to_string()))
        .collect()
}

/// Samples a running sandbox. Each limit is reported once.
pub struct Watch {
    /// Those that have not been reported yet.
    limits: Limits,
    temporary: Vec<PathBuf>,
    started: Instant,
    timed_out: Option<Instant>,
}

impl Watch {
    pub fn new(plan: &Plan) -> Self {
        let mut limits = plan.limits.clone();
        if plan.in_cgroup {
            (limits.memory_mib, limits.processes) = (None, None);
        }
        let places = plan.view.places().iter();
        let temporary = places.filter(|place| place.backing == Backing::Temporary);
        Self {
            limits,
            temporary: temporary.map(|place| place.path().into()).collect(),
            started: Instant::now(),
            timed_out: None,
        }
    }

    /// The longest time until the next [`check`](Self::check).
    pub fn patience(&self) -> Option<Timespec> {
        let limits = &self.limits;
        let sampled = [&limits.memory_mib, &limits.processes, &limits.tmp_mib];
        if self.timed_out.is_some() || sampled.iter().any(|limit| limit.is_some()) {
            return PERIOD.try_into().ok();
        }
        let time = Duration::from_secs(limits.wall_seconds.as_ref()?.value);
        time.saturating_sub(self.started.elapsed()).try_into().ok()
    }

    /// Reports what has been hit, and returns a status if the sandbox must end now. Call it before
    /// reaping, so that the last sample still counts the command.
    pub fn check(&mut self, supervisor: &Channel) -> Option<Exit> {
        let report = |limit: Limit, detail: String| {
            let _ = supervisor.send(&Report::Event(Event::limit(&limit, detail).into()), &[]);
        };
        let limits = &mut self.limits;
        if let Some(limit) = limits
            .memory_mib
            .take_if(|limit| uses_more_than(limit.bytes()))
        {
            signal_all(libc::SIGKILL);
            report(limit, "the command used more memory, and was killed".into());
            return Some(Exit::Signal(libc::SIGKILL));
        }
        if let Some(limit) = limits
            .processes
            .take_if(|limit| total("status", &["Threads"]) >= limit.value)
        {
            report(limit, "no more processes or threads could start".into());
        }
        if limits.tmp_mib.is_some()
            && let Some(full) = self.temporary.iter().find(|place| is_full(place))
            && let Some(limit) = limits.tmp_mib.take()
        {
            report(limit, format!("{} was full", full.display()));
        }
        let seconds = self.started.elapsed().as_secs();
        if let Some(limit) = limits.wall_seconds.take_if(|limit| seconds >= limit.value) {
            signal_all(libc::SIGTERM);
            signal_all(libc::SIGCONT);
            report(limit, "the command ran out of time, and was ended".into());
            self.timed_out = Some(Instant::now());
        }
        self.timed_out
            .filter(|time| time.elapsed() >= GRACE)
            .map(|_| TIMED_OUT)
    }

    /// A command that was cut short has not succeeded, whatever it says.
    pub fn status(&self, exit: Exit) -> Exit {
        self.timed_out.map_or(exit, |_| TIMED_OUT)
    }
}

fn is_full(place: &Path) -> bool {
    rustix::fs::statvfs(place).is_ok_and(|room| room.f_bavail == 0 || room.f_ffree == 0)
}

/// The quick sum counts a page once for each process that shares it, so an excess is measured again.
/// A fork or an exit changes the shares in the middle of a sum, so that has to hold three times.
fn uses_more_than(bytes: u64) -> bool {
    let kib = bytes / 1024;
    total("status", &["RssAnon", "RssShmem", "VmSwap"]) > kib
        && (0..3).all(|_| processes().map(|process| own_share(&process)).sum::<u64>() > kib)
}

fn own_share(process: &Path) -> u64 {
    sum_of(
        &process.join("smaps_rollup"),
        &["Pss_Anon", "Pss_Shmem", "SwapPss"],
    )
    .or_else(|| sum_of(&process.join("status"), &["RssAnon", "RssShmem", "VmSwap"]))
    .unwrap_or(0)
}

fn total(file: &str, fields: &[&str]) -> u64 {
    processes()
        .filter_map(|process| sum_of(&process.join(file), fields))
        .sum()
}

/// A folder in `/proc` for each of the command's processes. It is that of the newest thread,
/// because a first thread that has exited shows no memory.
fn processes() -> impl Iterator<Item = PathBuf> {
    let newest = |pid| {
        std::fs::read_dir(format!("/proc/{pid}/task"))
            .ok()?
            .flatten()
            .last()
    };
    let threads = process_tree::members().into_iter().filter_map(newest);
    threads.map(|thread| thread.path())
}

/// Adds up some fields of a file of `Name: number` lines.
fn sum_of(file: &Path, fields: &[&str]) -> Option<u64> {
    let bytes = std::fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let number = |line: &str| {
        let (_, value) = line
            .split_once(':')
            .filter(|(name, _)| fields.contains(name))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some(text.lines().filter_map(number).sum())
}
