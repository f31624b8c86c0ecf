//! Chooses what enforces the limits on memory and processes, and says so.
//!
//! A delegated cgroup is exact, and is used where there is one. Otherwise the backend falls back
//! on rlimits. Time and temporary space are the backend's either way.

use anyhow::{Context, anyhow};
use cordon_audit::{Event, Kind, Log};
use cordon_policy::{Backend, Decision, Limit, Limits, Policy};
use cordon_protocol::net::Needs;
use cordon_sandbox::most_threads;
use cordon_text::printable;
use rustix::process::Pid;

use super::cgroup::Cgroup;

const DELEGATE: &str = "systemd-run --user --scope -p Delegate=yes cordon run …";

/// Fails if a limit cannot be enforced. Puts `lone`, the first process of a session's only sandbox,
/// in a cgroup if the limits want one and one has been delegated.
pub fn enforce(
    policy: &Policy,
    backend: Backend,
    gateway: &Needs,
    lone: Option<Pid>,
    log: &Log,
    say: impl Fn(&str),
) -> anyhow::Result<Option<Cgroup>> {
    let limits = &policy.limits;
    if let Some(limit) = &limits.tmp_mib
        && policy.files.write("/tmp".as_ref()).allowed
    {
        let why = "a rule makes the host's /tmp writable, so the sandbox has none of its own";
        return Err(cannot_enforce(limit, why));
    }
    let (memory, processes) = (limits.memory_mib.as_ref(), limits.processes.as_ref());
    if memory.is_none() && processes.is_none() {
        return Ok(None);
    }
    // A cgroup counts the monitor and bubblewrap too.
    let outer = u64::from(!backend.makes_namespaces()) + u64::from(backend == Backend::Bwrap);
    let threads = most_threads(limits, backend, gateway).map(|threads| threads + outer);
    let init = lone.context("a live session gets no cgroup");
    let cgroup = init.and_then(|init| Cgroup::enclose(init, memory.map(Limit::bytes), threads));
    if let (Err(reason), Some(limit)) = (&cgroup, processes)
        && is_the_machines_root()
    {
        let why = format!(
            "rlimits do not bind root, and {reason:#}. Run as another user, or in a delegated \
             cgroup: {DELEGATE}"
        );
        return Err(cannot_enforce(limit, &why));
    }
    if let (Err(reason), Some(limit), true) = (&cgroup, processes, backend.shares_the_host()) {
        let why = format!(
            "with no user namespace an rlimit counts all of the user's processes, and {reason:#}. \
             Run in a delegated cgroup: {DELEGATE}"
        );
        return Err(cannot_enforce(limit, &why));
    }
    let means = match &cgroup {
        Ok(_) => "enforced by cgroup v2".to_owned(),
        Err(reason) => format!("enforced by rlimits, as {reason:#}"),
    };
    for limit in memory.iter().chain(&processes) {
        log.record(Event {
            detail: Some(means.clone()),
            ..Event::new(Kind::Policy, Decision::Allow, limit.rule.clone())
        });
    }
    let amounts = [
        memory.map(|limit| format!("{} MiB of memory", limit.value)),
        processes.map(|limit| format!("{} processes", limit.value)),
    ];
    let amounts = Vec::from_iter(amounts.into_iter().flatten()).join(" and ");
    say(&format!("at most {amounts}, {means}"));
    Ok(cgroup.ok())
}

fn cannot_enforce(limit: &Limit, why: &str) -> anyhow::Error {
    let origin = printable(limit.rule.origin.to_string());
    anyhow!("cannot enforce {} ({origin}): {why}", limit.rule)
}

/// Logs the limits that the kernel says were hit, and returns whether it killed the sandbox for its
/// memory. Call it when the sandbox has ended.
pub fn report(cgroup: &Cgroup, limits: &Limits, log: &Log) -> bool {
    if let (Some(limit), count @ 1..) = (&limits.processes, cgroup.refused_forks()) {
        let event = Event::limit(limit, "no more processes or threads could start".into());
        log.record(Event { count, ..event });
    }
    let killed = cgroup.ran_out_of_memory();
    if let Some(limit) = limits.memory_mib.as_ref().filter(|_| killed) {
        let detail = "the command used more memory, and was killed";
        log.record(Event::limit(limit, detail.into()));
    }
    killed
}

/// Root in a user namespace may be an ordinary user, and then does not own the kernel's files.
fn is_the_machines_root() -> bool {
    let owns_proc = rustix::fs::stat("/proc").map_or(true, |proc| proc.st_uid == 0);
    rustix::process::getuid().is_root() && owns_proc
}
