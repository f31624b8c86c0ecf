//! `cordon policy`: look at the merged policy, question it, and check it.

mod check;
mod show;
mod test;
mod why;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::PolicyFlags;
use crate::policy::{Layer, Standing};
use crate::settings::{self, Document, Flags};
use crate::supervisor::context::{self, Context};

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
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let outer = args.flags;
    match args.command {
        Command::Show(args) => show::run(args, outer),
        Command::Why(args) => why::run(*args, outer),
        Command::Check(args) => check::run(args, outer),
        Command::Test(args) => test::run(args, outer),
        Command::Schema { .. } => {
            print(&format!("{:#}\n", settings::schema()))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// The policy as it would be with `files` as its only layers, or with the real layers if there are
/// none. Nothing runs under it, so a review may see it as trusted, and may pose a file as managed.
fn under_review(
    flags: &Flags,
    files: &[(Layer, PathBuf)],
    trusted: bool,
) -> anyhow::Result<Context> {
    let places = context::places()?;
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
    Context::build(documents, places)
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(super) fn print(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
