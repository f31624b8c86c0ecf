//! Arguments and printing, one file per subcommand.

/// Writes one of Cordon's own lines to standard error, which may be closed.
macro_rules! say {
    ($($text:tt)*) => {
        $crate::saying::say(format!($($text)*))
    };
}

mod agent;
mod approve;
mod attach;
mod audit;
mod auth;
mod cache;
mod changes;
mod doctor;
mod draft;
pub mod flags;
mod guard;
mod init;
mod job;
mod manual;
mod mcp;
mod plugin;
mod policy;
mod progress;
mod project_file;
mod publish;
mod quarantine;
mod rows;
mod rule_paths;
mod run;
mod saying;
mod serve;
mod shell;
mod shim;
mod summary;
mod supervise;
mod terminal;
mod trust;
mod undo;
mod undo_lines;
mod user;
mod workspace;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use cordon_sandbox as sandbox;

/// The exit status for a failure of Cordon's own, as `env` and `timeout` have it.
const FAILURE: u8 = 125;

/// A policy-first supervisor that runs coding agents and their commands in a sandbox.
#[derive(Parser)]
#[command(name = "cordon", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// As root: do everything as this user, and keep the log in /var/log/cordon. After `audit list`
    /// and the other readers of the log: only the events of these users, by name or uid
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run one command, confined by the merged settings
    Run(Box<run::Args>),
    /// Open a confined shell that asks before it refuses a host, a local port or a folder
    Shell(Box<shell::Args>),
    /// Run an agent such as Claude Code or Codex confined, and each of its commands in a sandbox of its own
    Supervise(Box<supervise::Args>),
    /// Run the built-in coding agent, confined from its first instruction
    Agent(Box<agent::Args>),
    /// List the built-in agent's sub-agents, and where each is defined
    Agents(agent::list::Args),
    /// Sign the built-in agent in to its model's API, or out
    #[command(subcommand)]
    Auth(Box<auth::Command>),
    /// Add, try and sign in to the agent's MCP servers, or serve Cordon's tools to another agent
    #[command(subcommand)]
    Mcp(Box<mcp::Command>),
    /// Install and switch the built-in agent's plugins
    #[command(alias = "plugins")]
    Plugin(Box<plugin::Args>),
    /// Join a session of `cordon agent --server`, here or on another machine
    Attach(Box<attach::Args>),
    /// Find what this project needs, and write and trust its .cordon.toml
    Init(init::Args),
    /// Answer sessions' questions, and list or revoke approvals
    Approve(approve::Args),
    /// Make a server in a running session reachable from this machine
    Publish(publish::Args),
    /// Show, question, check and test the merged policy
    Policy(Box<policy::Args>),
    /// Let this project's settings grant what they ask for
    Trust(trust::Args),
    /// Offer the control protocol on a Unix socket or standard input, for a program that embeds Cordon
    Serve(Box<serve::Args>),
    /// Show what the last session changed in this workspace
    Changes(changes::Args),
    /// Take back what the last session changed in this workspace
    Undo(undo::Args),
    /// Review, apply or drop the changes that `--draft` has kept out of the checkout
    #[command(subcommand)]
    Draft(Box<draft::Command>),
    /// List or restore what the scrub took from this workspace
    Quarantine(quarantine::Args),
    /// List or remove the private caches that confined tools have filled
    Cache(cache::Args),
    /// Read, check and ship the event log
    #[command(subcommand)]
    Audit(Box<audit::Command>),
    /// Try what this machine can enforce, and say what becomes of each rule
    Doctor(Box<doctor::Args>),
    /// As a managed hook of Claude Code or Codex: block the agent unless Cordon confines it
    Guard,
    /// Print a script that completes Cordon's arguments in a shell
    Completions(manual::Completions),
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages(manual::ManPages),
}

/// Runs the subcommand that the process's arguments name.
pub fn main() -> ExitCode {
    let formats = [&cordon_workspace::git::FORMATS[..], &cordon_shell::FORMATS].concat();
    if let Some(status) = cordon_parser::serve(&formats) {
        return status;
    }
    if let Some(result) = shim::run() {
        return status(result);
    }
    let first = std::env::args_os().nth(1);
    if let Some(status) = first.as_deref().and_then(sandbox::play_part) {
        return status;
    }
    let Cli { command, user } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { FAILURE } else { 0 });
        }
    };
    let is_filter = first.is_some_and(|word| word == "audit")
        && matches!(&command, Command::Audit(command) if command.reads());
    let (user, whose) = if is_filter {
        (None, user)
    } else {
        (user, None)
    };
    if let Some(Err(error)) = user.as_deref().map(user::assume) {
        say!("{error:#}");
        return ExitCode::from(FAILURE);
    }
    // An agent draws on the terminal itself.
    if !matches!(command, Command::Agent(_) | Command::Supervise(_)) {
        progress::enable();
    }
    let is_nested = command.confines() && std::env::var_os("CORDON_SESSION").is_some();
    let result = match command {
        Command::Policy(args) => policy::run(*args),
        Command::Init(args) => init::run(args),
        Command::Trust(args) => trust::run(args),
        Command::Run(args) => run::run(*args),
        Command::Shell(args) => shell::run(*args),
        Command::Supervise(args) => supervise::run(*args),
        Command::Agent(args) => agent::run(*args),
        Command::Agents(args) => agent::list::run(args),
        Command::Auth(command) => auth::run(*command),
        Command::Mcp(command) => mcp::run(*command),
        Command::Plugin(args) => plugin::run(*args),
        Command::Attach(args) => attach::run(*args),
        Command::Approve(args) => approve::run(args),
        Command::Publish(args) => publish::run(args),
        Command::Serve(args) => serve::run(*args),
        Command::Changes(args) => changes::run(args),
        Command::Undo(args) => undo::run(args),
        Command::Draft(command) => draft::run(*command),
        Command::Quarantine(args) => quarantine::run(args),
        Command::Cache(args) => cache::run(args),
        Command::Audit(command) => audit::run(*command, whose),
        Command::Doctor(args) => doctor::run(*args),
        Command::Guard => Ok(guard::run()),
        Command::Completions(args) => manual::completions(args, Cli::command()),
        Command::ManPages(args) => manual::man_pages(args, Cli::command()),
    };
    if is_nested && result.is_err() {
        say!(
            "this runs in one of Cordon's sandboxes already, and they do not nest: run it outside"
        );
    }
    status(result)
}

impl Command {
    fn confines(&self) -> bool {
        matches!(
            self,
            Self::Run(_) | Self::Shell(_) | Self::Supervise(_) | Self::Agent(_) | Self::Serve(_)
        )
    }
}

/// Nothing below this crate looks at the process's own directory or environment.
fn places() -> anyhow::Result<cordon_settings::Places> {
    let cwd =
        anyhow::Context::context(std::env::current_dir(), "cannot find the current directory");
    cordon_supervisor::places(&cwd?, environment())
}

fn state_dir() -> anyhow::Result<std::path::PathBuf> {
    cordon_supervisor::state_dir(&environment())
}

fn environment() -> cordon_policy::Environment {
    std::env::vars_os().collect()
}

fn status(result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        say!("{error:#}");
        ExitCode::from(FAILURE)
    })
}
