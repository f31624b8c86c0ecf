//! `cordon supervise`: another program's agent in one sandbox, and each of its commands in another.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Context as _;
use cordon_protocol::broker::Exit;
use cordon_sandbox::Sandbox;
use cordon_settings::{Flags, Given, Value, keys};
use cordon_supervisor::adapters;
use cordon_supervisor::agent::{Adapter, AnyProgram};
use cordon_supervisor::claude::{self, ClaudeCode};
use cordon_supervisor::keys::{AGENT_ENV, AGENT_WRITE};
use cordon_supervisor::{JobControl, Layers, Live, Loaded, Outcome};

use super::flags::{PolicyFlags, list};
use super::job::JobFlags;
use super::run::{become_supervisor, conclude, notices, recovered_places, stdio};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    job: JobFlags,
    /// Ask at the terminal even if the agent's input or output is redirected
    #[arg(long)]
    ask: bool,
    /// Which agent it is, where its name does not tell: claude, codex, gemini, opencode, aider, a
    /// name from cordon.adapters, or other for a program that is confined as a whole
    #[arg(long, value_name = "KIND")]
    agent: Option<String>,
    #[command(flatten)]
    grants: Grants,
    /// The agent and its arguments. Cordon's options end at its name
    #[arg(value_name = "AGENT", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
struct Grants {
    /// Give a variable to the agent, and not to its commands
    #[arg(long, help_heading = "For the agent alone", value_name = "NAME")]
    agent_env: Vec<String>,
    /// Let the agent reach a host that its commands cannot
    #[arg(long, help_heading = "For the agent alone", value_name = "HOST")]
    agent_domain: Vec<String>,
    /// Let the agent keep state at a path, which stays out of `cordon changes` and `cordon undo`
    #[arg(long, help_heading = "For the agent alone", value_name = "PATH")]
    agent_write: Vec<String>,
}

impl Grants {
    fn into_given(self) -> Vec<Given> {
        let flags = [
            (AGENT_ENV, "cordon.passEnv", self.agent_env),
            ("--agent-domain", keys::ALLOWED_DOMAINS, self.agent_domain),
            (AGENT_WRITE, keys::ALLOW_WRITE, self.agent_write),
        ];
        let given = flags.into_iter().filter_map(|(flag, key, texts)| {
            let value = list(texts.into_iter().map(Value::Text))?;
            Some(Given { flag, key, value })
        });
        given.collect()
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    become_supervisor()?;
    let sandbox = Sandbox::prepare();
    let (argv, mut flags) = (args.command, args.policy.into_flags());
    let fixed: Option<&dyn Adapter> = match (args.agent.as_deref(), claude::position(&argv)) {
        (Some("claude"), _) | (None, Some(_)) => Some(&ClaudeCode),
        (Some("other"), _) => Some(&AnyProgram),
        _ => None,
    };
    flags
        .settings
        .extend(fixed.and_then(|it| it.settings(&argv)));
    flags.given.extend(args.ask.then_some(Given {
        flag: "--ask",
        key: keys::ASK,
        value: Value::Flag(true),
    }));
    let (mut layers, mut loaded) = read_layers(flags)?;
    let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
    let asks = loaded.context.asks_beside_an_agent(is_interactive);
    layers.for_agent = args.grants.into_given();
    let adapter = match fixed {
        Some(adapter) => adapter,
        None => match adapters::choose(args.agent.as_deref(), &argv, &loaded.context)? {
            Some(described) => Box::leak(Box::new(described)),
            None => &AnyProgram as &dyn Adapter,
        },
    };
    loaded.context.labels = args.job.labels()?;
    loaded.context.policy.draft.logs_all = args.job.judges_the_log();
    let mut job = JobControl::begin().context("cannot catch signals")?;
    let agent = Some((adapter, argv.clone()));
    let live = Live::open(layers, loaded, Vec::new(), agent, notices(true))?;
    args.job.prepare(&live.log);
    let asking = asks.then(|| live.ask_at_the_terminal()).transpose();
    let asking = asking.context("cannot ask at the terminal");
    let outcome = asking.and_then(|_| live.run_agent(sandbox, stdio(), Some(&mut job)));
    let closed = live.close();
    let last_words = live.last_words(is_interactive);
    let failed = !matches!(outcome, Ok(Outcome::Ended(Exit::Code(0))));
    let tally = live.log.finish()?;
    super::summary::print(&tally, &live.context(), &argv, failed);
    last_words.iter().for_each(|line| say!("{line}"));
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
