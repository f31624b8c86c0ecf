//! `cordon supervise`: another program's agent in one sandbox, and each of its commands in another.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context as _;
use cordon_protocol::broker::Exit;
use cordon_sandbox::Sandbox;
use cordon_settings::Flags;
use cordon_supervisor::agent::Kind;
use cordon_supervisor::{self as supervisor, JobControl, Layers, Live, Outcome, claude};
use cordon_sys as sys;

use super::flags::PolicyFlags;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
    /// Which agent it is, where its name does not tell
    #[arg(long, value_name = "KIND")]
    agent: Option<Kind>,
    /// The agent and its arguments. Cordon's options end at its name
    #[arg(value_name = "AGENT", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let recognised = claude::position(&args.command).map(|_| Kind::Claude);
    let kind = args.agent.or(recognised).unwrap_or(Kind::Other);
    let mut flags = args.policy.into_flags();
    if kind == Kind::Claude {
        // Its own sandbox is switched off, so what it was to enforce falls to Cordon.
        flags
            .settings
            .extend(claude::given_settings(&mut args.command.clone()));
    }
    launch(flags, kind, args.command)
}

/// Runs a whole session around the agent `argv`.
pub fn launch(flags: Flags, kind: Kind, argv: Vec<OsString>) -> anyhow::Result<ExitCode> {
    sys::signal::restore_default(libc::SIGCHLD);
    let sandbox = Sandbox::prepare();
    super::workspace::recover(&supervisor::state_dir()?)?;
    let (layers, loaded) = Layers::read(flags)?;
    for notice in &loaded.context.notices {
        say!("{notice}");
    }
    let mut job = JobControl::begin().context("cannot catch signals")?;
    let live = Live::open(layers, loaded, Vec::new(), Some((kind, argv.clone())))?;
    let outcome = live.run_agent(&mut job, sandbox);
    let closed = live.close();
    let failed = !matches!(outcome, Ok(Outcome::Ended(Exit::Code(0))));
    super::summary::print(&live.log.finish()?, &live.context(), &argv, failed);
    closed?;
    super::run::conclude(outcome?, &mut job, &argv)
}
