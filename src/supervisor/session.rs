//! One confined command, from its plan to its exit status.

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use cordon_audit::{self as audit, Event, Kind, Log};
use cordon_gateway::Gateway;
use cordon_policy::{Access, Backend, Decision, Rule};
use cordon_protocol::broker::{Exit, Failure, Order, Report};
use cordon_sandbox::{Overlay, Plan, Prepared, Sandbox};
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::job_control::JobControl;
use super::{Context, backend, limits};

/// How a session ended.
pub enum Outcome {
    Ended(Exit),
    /// The program could not be executed.
    NotStarted(io::Error),
    /// There was no sandbox, and the command did not run.
    Unconfinable(Failure),
}

impl Outcome {
    /// The outcome that `report` tells of, if it is a sandbox's last.
    pub(super) fn of(report: Report) -> Option<Self> {
        match report {
            Report::Ended(exit) => Some(Self::Ended(exit)),
            Report::NotStarted(errno) => {
                Some(Self::NotStarted(io::Error::from_raw_os_error(errno)))
            }
            Report::Failed(failure) => Some(Self::Unconfinable(failure)),
            _ => None,
        }
    }
}

impl Context {
    /// The plan for running `argv` here.
    pub fn plan(&self, argv: Vec<OsString>) -> Plan {
        let policy = &self.policy;
        let env = policy.env.apply(&self.env);
        let (files, cache) = (policy.files.clone(), self.cache_dir());
        let mut plan = Plan::new(files, policy.reads, argv, env, &self.cwd, &cache);
        policy.env.lead_to_cache(&mut plan.env, &cache);
        plan.limits = policy.limits.clone();
        plan
    }

    /// Where this workspace's tools keep their caches, apart from the user's and from other
    /// workspaces'.
    pub fn cache_dir(&self) -> PathBuf {
        self.workspace.store(&self.state_dir).join("cache")
    }
}

/// Runs `argv` in `sandbox`. When this returns, no process of the sandbox is left.
pub fn run(
    context: &Context,
    log: &Log,
    job: &mut JobControl,
    sandbox: Prepared,
    argv: &[OsString],
) -> anyhow::Result<Outcome> {
    context.log_survey(log);
    let plan = context.plan(argv.to_vec());
    run_plan(context, log, job, sandbox, plan, log.session(), |_, _| {})
}

/// As [`run`], for a plan of `context` that the caller has adjusted. `name` is its journal's.
/// `ready` sees the gateway and the plan as it will run.
pub fn run_plan(
    context: &Context,
    log: &Log,
    job: &mut JobControl,
    sandbox: Prepared,
    mut plan: Plan,
    name: &str,
    ready: impl FnOnce(&Gateway, &Plan),
) -> anyhow::Result<Outcome> {
    let names_lock = names_lock(context)?;
    let mut sandbox = match sandbox.choose(&context.policy) {
        Ok(chosen) => backend::announce(context, log, chosen),
        Err(failure) => return Ok(Outcome::Unconfinable(failure)),
    };
    plan.assign(sandbox.backend(), &context.policy);
    let mut gateway = prepare_gateway(context, log, &mut plan)?;
    let _scratch = backend::furnish(context, &mut plan, false)?;
    let cgroup = limits::enforce(&mut plan, sandbox.pid(), log)?;
    ready(&gateway, &plan);

    let session = context.begin_session(name, audit::command_line(&plan.argv), plan.backend)?;
    sandbox.record_to(&session)?;
    log.record(command_event(&plan.argv, &context.cwd, plan.backend));
    log.check()?;
    sandbox.start(&plan, names_lock.as_fd())?;
    let outcome = attend(context, log, job, &mut gateway, &sandbox);
    sandbox.end();
    job.reclaim_terminal();
    let killed_for_memory = cgroup.is_some_and(|cgroup| limits::report(&cgroup, &plan, log));
    let stopped = gateway.stop();
    super::changes::finish(log, session, None)?;
    stopped?;
    match outcome? {
        Some(outcome) => Ok(outcome),
        None if killed_for_memory => Ok(Outcome::Ended(Exit::Signal(libc::SIGKILL))),
        None => bail!("the broker died, and the command was ended with it"),
    }
}

/// Makes the folders that a sandbox needs, and opens the one that all brokers lock.
pub(super) fn names_lock(context: &Context) -> anyhow::Result<File> {
    let cache = context.cache_dir();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&cache);
    made.with_context(|| format!("cannot create {}", printable(&cache)))?;
    File::open(&context.state_dir).context("cannot open the state folder")
}

pub(super) fn command_event(argv: &[OsString], cwd: &Path, backend: Backend) -> Event {
    let rule = Rule::built_in("default", "a command runs confined");
    Event {
        command: Some(audit::command_line(argv)),
        path: Some(cwd.to_owned()),
        detail: Some(backend.describe()),
        ..Event::new(Kind::Command, Decision::Allow, rule)
    }
}

/// Adds to `plan` what leads its command to the gateway, and takes the masked secrets out of it.
pub(super) fn prepare_gateway(
    context: &Context,
    log: &Log,
    plan: &mut Plan,
) -> anyhow::Result<Gateway> {
    plan.env
        .insert("CORDON_SESSION".into(), log.session().into());
    let (gateway, furnishings) = Gateway::prepare(
        &context.policy.network,
        plan.backend,
        &context.env,
        &mut plan.env,
        &mut plan.argv,
    )?;
    for warning in furnishings.warnings {
        let _ = writeln!(io::stderr(), "cordon: {}", printable(warning));
    }
    let overlay = |(path, bytes): (PathBuf, _)| Overlay {
        path: path.into(),
        bytes,
    };
    plan.overlays
        .extend(furnishings.files.into_iter().map(overlay));
    plan.network = furnishings.needs;
    Ok(gateway)
}

/// Logs the sandbox's reports and passes on signals, until the command ends or the broker dies.
fn attend(
    context: &Context,
    log: &Log,
    job: &mut JobControl,
    gateway: &mut Gateway,
    sandbox: &Sandbox,
) -> anyhow::Result<Option<Outcome>> {
    loop {
        let mut sources = [
            PollFd::new(sandbox, PollFlags::IN),
            PollFd::new(&*job, PollFlags::IN),
            PollFd::from_borrowed_fd(log.alarm().unwrap_or(job.as_fd()), PollFlags::IN),
        ];
        retry_on_intr(|| poll(&mut sources, None))?;
        log.check()?;
        let has_report = !sources[0].revents().is_empty();
        while let Some(signal) = job.next_signal() {
            sandbox.order(&Order::Signal(signal));
        }
        if !has_report {
            continue;
        }
        let Some((report, descriptors)) = sandbox.report().context("cannot hear the broker")?
        else {
            return Ok(None);
        };
        match report {
            Report::Started => {
                gateway.start(descriptors, log)?;
                job.release_stdio()
                    .context("cannot let go of standard input and output")?;
            }
            Report::Event(event) => log.record(with_remedy(context, *event)),
            Report::Stopped(signal) => job.stop_too(signal),
            last => return Ok(Outcome::of(last)),
        }
    }
}

pub(super) fn with_remedy(context: &Context, mut event: Event) -> Event {
    let access = match event.kind {
        Kind::FsRead => Access::Read,
        Kind::FsWrite => Access::Write,
        _ => return event,
    };
    if let (None, Some(path)) = (&event.remedy, &event.path) {
        event.remedy = Some(context.policy.remedy(access, path));
    }
    event
}
