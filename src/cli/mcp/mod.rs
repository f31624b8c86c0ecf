//! `cordon mcp`: the built-in agent's MCP servers, and Cordon as a server for other agents.

mod add;
mod approve;
mod login;
mod project_file;
mod session;
mod show;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::ensure;
use cordon_protocol::mcp::SERVE_ARGUMENT;

use crate::agent::servers::ServerFlags;
use crate::flags::PolicyFlags;
use session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a server by its command or its URL
    Add(add::Args),
    /// Add a server by its entry, as JSON
    AddJson(add::JsonArgs),
    /// Add the servers of Claude Desktop
    AddFromClaudeDesktop(add::DesktopArgs),
    /// Remove a server that was added
    Remove(add::RemoveArgs),
    /// List the servers, and try those that may be used
    List(show::Args),
    /// Show one server, and what it offers
    Get {
        name: String,
        #[command(flatten)]
        args: show::Args,
    },
    /// Review servers of this project's .mcp.json, and let them start as they are written now
    Approve(approve::Args),
    /// Keep servers of this project's .mcp.json from starting
    Reject {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Forget what you have approved and rejected in this project
    ResetProjectChoices,
    /// Sign in to a remote server
    Login(login::Args),
    /// Forget the login at a remote server
    Logout {
        name: String,
        #[command(flatten)]
        policy: PolicyFlags,
        #[command(flatten)]
        servers: ServerFlags,
    },
    /// Cross-app access: one login at your company's identity provider serves many servers
    #[command(subcommand)]
    Xaa(login::Xaa),
    /// Offer Cordon's confined tools to an MCP client on standard input and output
    Serve(ServeArgs),
}

#[derive(clap::Args)]
pub struct ServeArgs {
    #[command(flatten)]
    policy: PolicyFlags,
    /// Permission rules to allow, such as "Edit,Bash(git *)"
    #[arg(long = "allowedTools", alias = "allowed-tools", value_name = "RULES", num_args = 1..)]
    allowed_tools: Vec<String>,
    /// Permission rules to deny
    #[arg(long = "disallowedTools", alias = "disallowed-tools", value_name = "RULES", num_args = 1..)]
    disallowed_tools: Vec<String>,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Add(args) => add::add(args),
        Command::AddJson(args) => add::add_json(args),
        Command::AddFromClaudeDesktop(args) => add::add_from_desktop(args),
        Command::Remove(args) => add::remove(args),
        Command::List(args) => show::run(args, None),
        Command::Get { name, args } => show::run(args, Some(&name)),
        Command::Approve(args) => approve::approve(args),
        Command::Reject { names } => approve::reject(names),
        Command::ResetProjectChoices => approve::reset(),
        Command::Login(args) => login::login(args),
        Command::Logout {
            name,
            policy,
            servers,
        } => login::logout(&name, policy, servers),
        Command::Xaa(command) => login::xaa(command),
        Command::Serve(args) => serve(args),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn serve(args: ServeArgs) -> anyhow::Result<()> {
    ensure!(
        !io::stdin().is_terminal() && !io::stdout().is_terminal(),
        "an MCP client starts this, as after `claude mcp add cordon -- cordon mcp serve`"
    );
    let mut flags = args.policy.into_flags();
    for (flag, key, rules) in [
        ("--allowedTools", "permissions.allow", &args.allowed_tools),
        (
            "--disallowedTools",
            "permissions.deny",
            &args.disallowed_tools,
        ),
    ] {
        crate::agent::client::add_rules(&mut flags, flag, key, rules);
    }
    Session::with(flags, None, Some(SERVE_ARGUMENT), |session| {
        session.run_loop(|_| false).map(drop)
    })
}
