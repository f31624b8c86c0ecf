//! `cordon supervise`: another program's agent in one sandbox, and each of its commands in another.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context as _;
use cordon_protocol::broker::Exit;
use cordon_sandbox::Sandbox;
use cordon_settings::Flags;
use cordon_supervisor::agent::{Adapter, AnyProgram};
use cordon_supervisor::claude::{self, ClaudeCode};
use cordon_supervisor::{JobControl, Layers, Live, Loaded, Outcome};

use super::flags::PolicyFlags;
use super::job::JobFlags;
use super::run::{become_supervisor, conclude, notices, recovered_places, stdio};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    job: JobFlags,
    /// Which agent it is, where its name does not tell
    #[arg(long, value_name = "KIND")]
    agent: Option<Kind>,
    /// The agent and its arguments. Cordon's options end at its name
    #[arg(value_name = "AGENT", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// Claude Code: each of its commands gets a sandbox of its own
    Claude,
    /// Any other program: it is confined as a whole
    Other,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    become_supervisor()?;
    let sandbox = Sandbox::prepare();
    let (argv, mut flags) = (args.command, args.policy.into_flags());
    let adapter: &dyn Adapter = match (args.agent, claude::position(&argv)) {
        (Some(Kind::Claude), _) | (None, Some(_)) => &ClaudeCode,
        _ => &AnyProgram,
    };
    flags.settings.extend(adapter.settings(&argv));
    let (layers, mut loaded) = read_layers(flags)?;
    loaded.context.labels = args.job.labels()?;
    loaded.context.policy.draft.logs_all = args.job.judges_the_log();
    let mut job = JobControl::begin().context("cannot catch signals")?;
    let agent = Some((adapter, argv.clone()));
    let live = Live::open(layers, loaded, Vec::new(), agent, notices(true))?;
    args.job.prepare(&live.log);
    let outcome = live.run_agent(sandbox, stdio(), Some(&mut job));
    let closed = live.close();
    let failed = !matches!(outcome, Ok(Outcome::Ended(Exit::Code(0))));
    let tally = live.log.finish()?;
    super::summary::print(&tally, &live.context(), &argv, failed);
    closed?;
    conclude(outcome?, &mut job, &argv).map(|status| args.job.judge(&tally, status))
}

/// The settings of a live session that starts here.
pub fn read_layers(flags: Flags) -> anyhow::Result<(Layers, Loaded)> {
    let (layers, loaded) = Layers::read(flags, recovered_places()?)?;
    loaded
        .context
        .notices
        .iter()
        .for_each(|notice| say!("{notice}"));
    Ok((layers, loaded))
}
