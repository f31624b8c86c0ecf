//! `cordon policy`: look at the merged policy, question it, and check it.

mod check;
mod learn;
mod pull;
mod replay;
mod show;
mod sign;
mod test;
mod whom;
mod why;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;

use cordon_parser::Parser;
use cordon_policy::tools::ToolUse;

use super::flags::PolicyFlags;
use cordon_policy::{Layer, Standing};
use cordon_settings::{self as settings, Audience, Document, Flags, Places};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: PolicyFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the merged policy, with resolved paths and each value's origin
    Show(show::Args),
    /// Say what the policy decides of one action, and by which rule
    Why(Box<why::Args>),
    /// Look for mistakes and risky grants. Exits with 1 if there are any
    Check(check::Args),
    /// Compare the policy's decisions with a TOML file of expected ones
    Test(test::Args),
    /// Print the JSON Schema of a settings file
    Schema {
        /// The schema is always JSON
        #[arg(long, hide = true)]
        json: bool,
    },
    /// Propose the settings that would allow what a session was refused
    Learn(Box<learn::Args>),
    /// Sign a managed policy with an SSH key, for `cordon policy pull`
    Sign(sign::Args),
    /// Fetch, verify and install the signed policy. For root
    Pull(pull::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let outer = args.flags;
    match args.command {
        Command::Show(args) => show::run(args, outer),
        Command::Why(args) => why::run(*args, outer),
        Command::Check(args) => check::run(args, outer),
        Command::Test(args) => test::run(args, outer),
        Command::Learn(args) => learn::run(*args, outer),
        Command::Sign(args) => sign::run(args),
        Command::Pull(args) => pull::run(args),
        Command::Schema { .. } => {
            print(&format!("{:#}\n", settings::schema()))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// `files` as the only layers, or the real layers if there are none. Nothing runs under them, so a
/// review may see them as trusted, and may pose a file as managed.
fn under_review(
    flags: &Flags,
    files: &[(Layer, PathBuf)],
    trusted: bool,
    audience: Audience,
) -> anyhow::Result<(Vec<Document>, Places)> {
    let places = Places {
        audience,
        ..crate::places()?
    };
    let mut documents = Vec::new();
    for (layer, path) in files {
        documents.push(Document::named(*layer, path, &places)?);
    }
    documents.extend(match files {
        [] => settings::gather(flags, &places)?,
        _ => settings::flag_layer(flags, &places)?,
    });
    for document in documents.iter_mut().filter(|d| d.source.is_project()) {
        document.source.standing = if trusted {
            Standing::Ordinary
        } else {
            Standing::Untrusted
        };
    }
    Ok((documents, places))
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(super) fn print(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// One helper serves all the calls of a test file or a log.
fn tool_use<'a>(tool: &'a str, input: &'a serde_json::Value) -> ToolUse<'a> {
    static PARSER: LazyLock<Parser> = LazyLock::new(Parser::confined);
    ToolUse::new(tool, input, |line| cordon_shell::parse(&PARSER, line))
}
