//! `cordon agent`: the supervisor's side of the built-in agent. The agent itself is the program
//! `cordon-agent`, which runs as the `frontend` at the terminal and as the confined loop.

mod activity;
pub mod client;
mod conversation;
pub mod frontend;
pub mod list;
mod options;
mod remote;
pub mod servers;
mod session;
mod timeline;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use clap::ValueEnum;
use cordon_files::read_limited;
use cordon_protocol::agent::Options;
use cordon_protocol::frontend::{Interface, LONGEST_INPUT, Output, Terminal, TraceTo};
use cordon_supervisor::builtin::transcripts::Choice;

use client::add_rules;
use cordon_supervisor::Context;
use frontend::Frontend;
pub use remote::usual_token_file;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use session::Start;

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
    #[command(flatten)]
    remote: remote::RemoteFlags,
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
    #[command(flatten)]
    provider: super::auth::ProviderFlag,
    /// A model's name, or sonnet, opus, haiku or fable
    #[arg(long)]
    model: Option<String>,
    /// The models that take over while the first is not available, parted by commas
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
    /// Take the place of the built-in system prompt, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "system_prompt", value_parser = text_file)]
    system_prompt_file: Option<String>,
    /// Add to the system prompt, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "append_system_prompt", value_parser = text_file)]
    append_system_prompt_file: Option<String>,
    /// Write what --debug says to this file
    #[arg(long, value_name = "FILE")]
    debug_file: Option<PathBuf>,
    #[command(flatten)]
    conversation: conversation::ConversationFlags,
    #[command(flatten)]
    client: client::ClientFlags,
    /// Load the plugin in this folder, for this session
    #[arg(long, value_name = "DIR")]
    plugin_dir: Vec<String>,
    /// The line editor's keys
    #[arg(long)]
    keys: Option<Keys>,
    /// Write plain lines, as for a screen reader
    #[arg(long, alias = "ax-screen-reader")]
    plain: bool,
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
    if args.remote.acp || args.remote.server {
        return remote::run(args.remote, args.policy.into_flags());
    }
    let has_host = args.input_format == "stream-json";
    ensure!(
        !has_host || args.output_format == Format::StreamJson,
        "--input-format stream-json needs --output-format stream-json"
    );
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let is_interactive = has_terminal && !args.print && args.output_format == Format::Text;

    let (choice, keeps_transcript) = args.conversation.choose()?;

    super::run::become_supervisor()?;
    let mut frontend = Frontend::spawn()?;
    if is_interactive {
        frontend.guard_terminal();
    }
    let sandbox = cordon_sandbox::Sandbox::prepare();
    let mut flags = args.policy.into_flags();
    args.provider.add_to(&mut flags);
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
    let client = args.client.apply(&mut flags, has_host)?;
    let folders = args
        .plugin_dir
        .into_iter()
        .map(cordon_settings::Value::Text);
    flags.given.extend(
        super::flags::list(folders).map(|value| cordon_settings::Given {
            flag: "--plugin-dir",
            key: cordon_settings::keys::PLUGIN_DIRS,
            value,
        }),
    );
    let (layers, mut loaded) = super::supervise::read_layers(flags)?;
    loaded.context.labels = args.job.labels()?;
    loaded.context.policy.draft.logs_all = args.job.judges_the_log();
    let context = &loaded.context;
    frontend.check_version()?;
    let mut options = Options {
        names_model: args.model.is_some(),
        model: args.model,
        fallback_model: args.fallback_model,
        max_turns: args.max_turns,
        max_budget_usd: args.max_budget_usd,
        system_prompt: args.system_prompt.or(args.system_prompt_file),
        append_system_prompt: args.append_system_prompt.or(args.append_system_prompt_file),
        setting_sources: args.client.sources()?,
        awaits_client: has_host,
        is_attended: is_interactive || has_host,
        ..args.options.into_options()
    };
    super::auth::choose_model(context, &mut options)?;
    let likes_vi = setting(context, "editorMode").is_some_and(|mode| mode.starts_with("vi"));
    let store = context.workspace.store(&context.state_dir);
    let trace = match args.debug_file {
        Some(file) => Some(TraceTo::File(std::path::absolute(file)?)),
        None if options.debug && is_interactive => {
            let file = store.join("debug.log");
            say!("--debug writes to {}", cordon_text::printable(&file));
            Some(TraceTo::File(file))
        }
        None => options.debug.then_some(TraceTo::Stderr),
    };
    let interface = match is_interactive {
        true => Interface::Terminal(Terminal {
            workspace: context.workspace.root.clone(),
            history: context
                .workspace
                .store(&context.state_dir)
                .join("agent-history"),
            has_vi_keys: args.keys.map_or(likes_vi, |keys| keys == Keys::Vi),
            home: context.home.clone(),
            keybindings: layers.places.claude_dir.join("keybindings.json"),
            is_plain: args.plain,
            is_resumed: !matches!(choice, Choice::New(_)),
        }),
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
            keeps_transcript,
            client,
            trace,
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

fn setting(context: &Context, key: &str) -> Option<String> {
    Some(context.settings.merged.value(key)?.text().to_owned())
        .filter(|text| !text.trim().is_empty())
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse().ok();
    amount
        .filter(|usd: &f64| usd.is_finite() && *usd > 0.0)
        .ok_or("it must be a number above 0, such as 2.50")
}

fn text_file(path: &str) -> io::Result<String> {
    let bytes = read_limited(std::fs::File::open(path)?, LONGEST_INPUT)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
