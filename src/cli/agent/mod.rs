//! `cordon agent`: the supervisor's side of the built-in agent. The agent itself is the program
//! `cordon-agent`, which runs as the `frontend` at the terminal and as the confined loop.

mod frontend;
mod options;
mod servers;
mod session;
mod undo;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use clap::ValueEnum;
use cordon_files::read_limited;
use cordon_protocol::agent::Options;
use cordon_protocol::frontend::{Interface, LONGEST_INPUT, Output};
use cordon_settings::{Flags, Given};
use cordon_supervisor::builtin::transcripts::Choice;
use cordon_supervisor::{self as supervisor, Context};
use frontend::Frontend;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use session::Start;
use uuid::Uuid;

use super::flags::PolicyFlags;
use super::job::JobFlags;

/// How long a pipe may stay silent when there is a prompt without it, in seconds.
const PIPE_TIME: i64 = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    servers: servers::ServerFlags,
    #[command(flatten)]
    options: options::LoopFlags,
    /// The first thing to ask. With -p, piped input is added to it
    prompt: Option<String>,
    /// Answer, print the result and exit. This is so anyway without a terminal
    #[arg(long, short)]
    print: bool,
    /// What -p prints
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    output_format: Format,
    /// With stream-json, read messages and answers to permission requests from standard input
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "stream-json"])]
    input_format: String,
    /// A model's name, or sonnet, opus or haiku
    #[arg(long)]
    model: Option<String>,
    /// The model that takes over while the first is not available
    #[arg(long, value_name = "MODEL")]
    fallback_model: Option<String>,
    /// Stop after this many replies to one prompt
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_turns: Option<u32>,
    /// Make no more requests once the run has cost this much
    #[arg(long, value_name = "USD", value_parser = amount)]
    max_budget_usd: Option<f64>,
    /// Permission rules to allow, such as "Edit,Bash(git *)"
    #[arg(long = "allowedTools", alias = "allowed-tools", value_name = "RULES", num_args = 1..)]
    allowed_tools: Vec<String>,
    /// Permission rules to deny
    #[arg(long = "disallowedTools", alias = "disallowed-tools", value_name = "RULES", num_args = 1..)]
    disallowed_tools: Vec<String>,
    /// Take the place of the built-in system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// Add to the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append_system_prompt: Option<String>,
    /// Go on with this workspace's latest conversation
    #[arg(long = "continue", short, group = "conversation")]
    continues: bool,
    /// Go on with this conversation
    #[arg(long, short, value_name = "UUID", group = "conversation", value_parser = id)]
    resume: Option<Uuid>,
    /// Give a new conversation this id
    #[arg(long, value_name = "UUID", group = "conversation", value_parser = id)]
    session_id: Option<Uuid>,
    /// The line editor's keys
    #[arg(long)]
    keys: Option<Keys>,
    /// Claude Code needs these two with stream-json, so programs pass them.
    #[arg(long, hide = true)]
    verbose: bool,
    #[arg(long, hide = true, value_parser = ["stdio"])]
    permission_prompt_tool: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    StreamJson,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Keys {
    Emacs,
    Vi,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let has_host = args.input_format == "stream-json";
    ensure!(
        !has_host || args.output_format == Format::StreamJson,
        "--input-format stream-json needs --output-format stream-json"
    );
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let is_interactive = has_terminal && !args.print && args.output_format == Format::Text;

    super::run::become_supervisor()?;
    let frontend = Frontend::spawn()?;
    let sandbox = cordon_sandbox::Sandbox::prepare();
    let mut flags = args.policy.into_flags();
    add_rules(
        &mut flags,
        "--allowedTools",
        "permissions.allow",
        &args.allowed_tools,
    );
    add_rules(
        &mut flags,
        "--disallowedTools",
        "permissions.deny",
        &args.disallowed_tools,
    );
    let (layers, mut loaded) = super::supervise::read_layers(flags)?;
    loaded.context.labels = args.job.labels()?;
    loaded.context.policy.draft.logs_all = args.job.judges_the_log();
    let context = &loaded.context;
    frontend.check_version()?;
    refuse_model_restrictions(context)?;
    supervisor::builtin::require_key(context)?;
    let from_environment = || {
        supervisor::agent::operators(context, "ANTHROPIC_MODEL")?
            .into_string()
            .ok()
    };
    let options = Options {
        names_model: args.model.is_some(),
        model: args
            .model
            .or_else(from_environment)
            .or_else(|| setting(context, "model"))
            .filter(|name| name != "default"),
        fallback_model: args.fallback_model,
        max_turns: args.max_turns,
        max_budget_usd: args.max_budget_usd,
        system_prompt: args.system_prompt,
        append_system_prompt: args.append_system_prompt,
        is_attended: is_interactive || has_host,
        ..args.options.into_options()
    };
    let likes_vi = setting(context, "editorMode").is_some_and(|mode| mode.starts_with("vi"));
    let choice = match args.resume {
        Some(id) => Choice::Resume(id),
        None if args.continues => Choice::Latest,
        None => Choice::New(args.session_id),
    };
    let interface = match is_interactive {
        true => Interface::Terminal {
            workspace: context.workspace.root.clone(),
            history: context
                .workspace
                .store(&context.state_dir)
                .join("agent-history"),
            has_vi_keys: args.keys.map_or(likes_vi, |keys| keys == Keys::Vi),
        },
        false => Interface::Headless {
            output: match args.output_format {
                Format::Text => Output::Text,
                Format::Json => Output::Json,
                Format::StreamJson => Output::StreamJson,
            },
            has_host,
        },
    };
    let prompt = match options.is_attended {
        true => args.prompt,
        false => Some(with_piped_input(args.prompt)?),
    };
    session::run(
        Start {
            layers,
            loaded,
            sandbox,
            servers: args.servers.into_choice(&options),
            options,
            choice,
            interface,
            prompt,
            job: args.job,
        },
        frontend,
    )
}

fn with_piped_input(prompt: Option<String>) -> anyhow::Result<String> {
    let stdin = io::stdin();
    let time = prompt.as_ref().map(|_| Timespec {
        tv_sec: PIPE_TIME,
        tv_nsec: 0,
    });
    let mut piped = Vec::new();
    if !stdin.is_terminal() {
        match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], time.as_ref()) {
            Ok(0) => say!(
                "no input came in {PIPE_TIME} s, so the prompt goes without: add < /dev/null to save the wait"
            ),
            _ => {
                piped = read_limited(stdin.as_fd().try_clone_to_owned()?.into(), LONGEST_INPUT)
                    .context("cannot read the input")?
            }
        }
    }
    let whole = format!(
        "{}\n\n{}",
        prompt.unwrap_or_default(),
        encoding_rs::UTF_8.decode(&piped).0
    );
    ensure!(
        !whole.trim().is_empty(),
        "there is no prompt: give one as an argument (before --allowedTools), or on standard input"
    );
    Ok(whole.trim().to_owned())
}

fn refuse_model_restrictions(context: &Context) -> anyhow::Result<()> {
    for setting in context.settings.merged.all() {
        let key = setting.key.name;
        ensure!(
            setting.source.layer != cordon_policy::Layer::Managed
                || !["availableModels", "deniedModels"].contains(&key),
            "{}: the built-in agent cannot enforce {key}: use `cordon supervise -- claude`",
            cordon_text::printable(setting.rule().origin.to_string())
        );
    }
    Ok(())
}

fn setting(context: &Context, key: &str) -> Option<String> {
    Some(context.settings.merged.value(key)?.text().to_owned())
        .filter(|text| !text.trim().is_empty())
}

/// Rules are parted by commas or spaces, except inside their parentheses.
fn add_rules(flags: &mut Flags, flag: &'static str, key: &'static str, given: &[String]) {
    let rules = given.iter().flat_map(|text| {
        let mut depth = 0;
        text.split(move |c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth <= 0 && (c == ',' || c.is_whitespace())
        })
    });
    let rules = rules
        .filter(|rule| !rule.is_empty())
        .map(|rule| cordon_settings::Value::Text(rule.to_owned()));
    flags
        .given
        .extend(super::flags::list(rules).map(|value| Given { flag, key, value }));
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse().ok();
    amount
        .filter(|usd: &f64| usd.is_finite() && *usd > 0.0)
        .ok_or("it must be a number above 0, such as 2.50")
}

fn id(text: &str) -> Result<Uuid, &'static str> {
    Uuid::try_parse(text.trim()).or(Err("it must be a UUID"))
}
