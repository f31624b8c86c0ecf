//! `cordon agent`: the built-in agent. This side is the supervisor's, outside every sandbox, and it
//! alone touches the terminal. `front` runs the session for `headless` or for `interactive`.

mod editor;
mod front;
mod headless;
mod host;
mod interactive;
mod questions;
mod screen;
mod undo;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::ensure;
use clap::ValueEnum;
use cordon_protocol::agent::Options;
use cordon_settings::{Flags, Given};
use cordon_supervisor::builtin::transcripts::Choice;
use cordon_supervisor::{self as supervisor, Context, Layers};
use cordon_sys as sys;
use editor::Keys;
use front::Start;
use uuid::Uuid;

use super::flags::PolicyFlags;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let has_host = args.input_format == "stream-json";
    ensure!(
        !has_host || args.output_format == Format::StreamJson,
        "--input-format stream-json needs --output-format stream-json"
    );
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let is_interactive = has_terminal && !args.print && args.output_format == Format::Text;

    sys::signal::restore_default(libc::SIGCHLD);
    let sandbox = cordon_sandbox::Sandbox::prepare();
    super::workspace::recover(&supervisor::state_dir()?)?;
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
    let (layers, loaded) = Layers::read(flags)?;
    let context = &loaded.context;
    for notice in &context.notices {
        say!("{notice}");
    }
    refuse_model_restrictions(context)?;
    supervisor::builtin::require_key(context)?;
    let from_environment = || {
        supervisor::agent::operators(context, "ANTHROPIC_MODEL")?
            .into_string()
            .ok()
    };
    let options = Options {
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
    };
    let likes_vi = setting(context, "editorMode").is_some_and(|mode| mode.starts_with("vi"));
    let keys = args
        .keys
        .unwrap_or(if likes_vi { Keys::Vi } else { Keys::Emacs });
    let choice = match args.resume {
        Some(id) => Choice::Resume(id),
        None if args.continues => Choice::Latest,
        None => Choice::New(args.session_id),
    };
    let start = Start {
        layers,
        loaded,
        sandbox,
        options,
        choice,
    };
    match is_interactive {
        true => interactive::run(start, args.prompt, keys),
        false => headless::run(start, args.prompt, args.output_format, has_host),
    }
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
