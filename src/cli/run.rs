//! `cordon run`: one confined command.

use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal};
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::Context as _;
use cordon_audit::{self as audit, Event, Kind, Log};
use cordon_policy::{Decision, Rule};
use cordon_protocol::broker::Failure;
use cordon_sandbox::Sandbox;
use cordon_settings::{Given, Places, Value, keys};
use cordon_supervisor::{Context, JobControl, Notice, Notices, Outcome, Session};
use cordon_sys as sys;
use cordon_text::printable;

use super::flags::PolicyFlags;
use super::job::JobFlags;

#[derive(clap::Args)]
#[group(id = "what", required = true, multiple = false, args = ["script", "command"])]
#[command(
    override_usage = "cordon run [OPTIONS] [--] PROGRAM [ARGS]...\n       cordon run [OPTIONS] -c SCRIPT"
)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
    /// Ask at the terminal before refusing a host, a local port or a folder
    #[arg(long)]
    ask: bool,
    #[command(flatten)]
    job: JobFlags,
    /// Run SCRIPT with bash, or with sh where there is none
    #[arg(short = 'c', value_name = "SCRIPT", allow_hyphen_values = true)]
    script: Option<OsString>,
    /// The program and its arguments. Cordon's options end at its name
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let argv = match args.script {
        Some(script) => vec![shell(), "-c".into(), script],
        None => args.command,
    };
    confine(args.policy, &args.job, args.ask, argv, &[])
}

/// Runs `argv` confined, with `variables` added to its environment.
pub fn confine(
    flags: PolicyFlags,
    job_flags: &JobFlags,
    ask: bool,
    argv: Vec<OsString>,
    variables: &[(&str, &str)],
) -> anyhow::Result<ExitCode> {
    become_supervisor()?;
    // The kernel makes the namespaces while the settings are read.
    let sandbox = Sandbox::prepare();
    let mut flags = flags.into_flags();
    flags.given.extend(ask.then_some(Given {
        flag: "--ask",
        key: keys::ASK,
        value: Value::Flag(true),
    }));
    let mut context = Context::load(&flags, recovered_places()?)?;
    context.labels = job_flags.labels()?;
    context.policy.draft.logs_all = job_flags.judges_the_log();
    context.make_room_for_answers();
    for (name, value) in variables {
        context.policy.env.set(name, value);
    }
    let unasked = context
        .wants_questions()
        .then(|| context.obstacle_to_questions())
        .flatten();
    let unasked = unasked
        .map(|why| format!("you cannot be asked, since {why}: what no rule allows is refused"));
    // A setting is for every run, CI's too, and is worth a line only if something went wrong.
    unasked
        .iter()
        .filter(|_| ask)
        .for_each(|line| say!("{line}"));
    let context = Arc::new(context);
    context.notices.iter().for_each(|notice| say!("{notice}"));
    if let Some(remark) = context.remark_on(&argv) {
        say!("{remark}");
    }
    let session = Session::open(&context, notices(false))?;
    Arc::clone(&context).mark_routine(&session.log, argv.clone());
    job_flags.prepare(&session.log);
    let mut job = JobControl::begin().context("cannot catch signals")?;
    let sandbox = sandbox.with_pipes(cordon_sandbox::pipes::named_by(&argv, &context.env));
    let outcome = session.run(&context, sandbox, &argv, stdio(), Some(&mut job));
    context.workspace.host.parser.stop();
    if let (Ok(Outcome::Unconfinable(failure @ Failure::Unavailable { .. })), Some(rule)) =
        (&outcome, &context.policy.may_run_bare)
        && context.draft.is_none()
        && !job_flags.judges_the_log()
    {
        return run_bare(&context, &session.log, &argv, failure, rule);
    }
    let failed = outcome.as_ref().map_or(true, Outcome::is_failure);
    let tally = session.log.finish()?;
    super::summary::print(&tally, &context, &argv, failed);
    unasked
        .iter()
        .filter(|_| failed && !ask)
        .for_each(|line| say!("{line}"));
    conclude(outcome?, &mut job, &argv).map(|status| job_flags.judge(&tally, status))
}

/// Makes this process a supervisor. It comes before any key is read, and any child is started.
pub fn become_supervisor() -> anyhow::Result<()> {
    // Children that the parent had reaped automatically would leave no status to read.
    sys::signal::restore_default(libc::SIGCHLD);
    sys::process::forbid_inspection()
        .context("cannot keep other processes out of this one's memory")
}

/// Finishes crashed sessions first, since one may have left the repository armed.
pub fn recovered_places() -> anyhow::Result<Places> {
    super::workspace::recover(&crate::state_dir()?)?;
    crate::places()
}

pub fn notices(has_agent: bool) -> Notices {
    Box::new(move |notice| match notice {
        // An agent draws on the terminal.
        Notice::Reload(_) if has_agent && std::io::stderr().is_terminal() => {}
        Notice::Sandbox(line) | Notice::Reload(line) => say!("{line}"),
    })
}

pub fn stdio() -> [BorrowedFd<'static>; 3] {
    use rustix::stdio::{stderr, stdin, stdout};
    [stdin(), stdout(), stderr()]
}

/// The status to exit with.
pub fn conclude(
    outcome: Outcome,
    job: &mut JobControl,
    argv: &[OsString],
) -> anyhow::Result<ExitCode> {
    match outcome {
        Outcome::Ended(exit) => {
            job.pass_on_interrupt(exit);
            Ok(exit.status().into())
        }
        Outcome::NotStarted(error) => Ok(not_started(argv, &error)),
        Outcome::Unconfinable(failure) => Err(failure.into()),
    }
}

pub fn shell() -> OsString {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let has_bash = std::env::split_paths(&path).any(|dir| dir.join("bash").is_file());
    if has_bash { "bash" } else { "sh" }.into()
}

/// The user or the admin has asked for this, for systems that can confine nothing.
fn run_bare(
    context: &Context,
    log: &Log,
    argv: &[OsString],
    failure: &Failure,
    rule: &Rule,
) -> anyhow::Result<ExitCode> {
    log.record(Event {
        command: Some(audit::command_line(argv)),
        path: Some(context.cwd.clone()),
        detail: Some(format!("ran unconfined: {failure}")),
        ..Event::new(Kind::Command, Decision::Allow, rule.clone())
    });
    log.finish()?;
    say!("{failure}");
    say!(
        "WARNING: running with NO sandbox, because of {} ({})",
        printable(rule.to_string()),
        printable(rule.origin.to_string())
    );
    sys::signal::unblock_all();
    let env = context.policy.env.apply(&context.env);
    let error = Command::new(&argv[0])
        .args(&argv[1..])
        .env_clear()
        .envs(env)
        .exec();
    Ok(not_started(argv, &error))
}

/// The statuses that `env` gives.
fn not_started(argv: &[OsString], error: &std::io::Error) -> ExitCode {
    say!("cannot run {}: {error}", printable(&argv[0]));
    ExitCode::from(if error.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    })
}
