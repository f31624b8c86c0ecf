//! Arguments and printing, one file per subcommand.

pub mod flags;

use std::process::ExitCode;

use clap::Parser;

/// The exit status for a failure of Cordon's own, as `env` and `timeout` have it.
const FAILURE: u8 = 125;

/// A policy-first supervisor that runs coding agents and their commands in a sandbox.
#[derive(Parser)]
#[command(name = "cordon", version)]
struct Cli {}

/// Runs the subcommand that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(Cli {}) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = error.print();
            ExitCode::from(if error.use_stderr() { FAILURE } else { 0 })
        }
    }
}
