//! The flags of `--acp` and `--server`, and what of the command line each session is given.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use clap::parser::ValueSource;
use clap::{Args as _, CommandFactory};

const HEADING: &str = "Editors and remote sessions";
/// These describe one conversation or one client, and there will be many.
const FOR_ONE_SESSION: [&str; 10] = [
    "await-initialize",
    "continue",
    "fail-on",
    "fork-session",
    "input-format",
    "output-format",
    "print",
    "resume",
    "session-id",
    "user",
];
/// These name a file or a folder, unless they are JSON or a built-in policy.
const NAME_FILES: [&str; 4] = ["mcp-config", "plugin-dir", "policy", "settings"];

#[derive(clap::Args)]
pub struct RemoteFlags {
    /// Speak the Agent Client Protocol on standard input and output, for an editor
    #[arg(long, help_heading = HEADING, conflicts_with = "server")]
    pub acp: bool,
    /// Hold sessions for `cordon attach`, a browser or a program
    #[arg(long, help_heading = HEADING, conflicts_with = "draft")]
    pub server: bool,
    /// PORT or HOST:PORT. Any address but loopback needs TLS [default: 127.0.0.1:7433]
    #[arg(long, help_heading = HEADING, value_name = "ADDR", requires = "server")]
    pub listen: Option<String>,
    /// The server's token. It is made if missing. One that exists must be hidden from commands
    #[arg(long, help_heading = HEADING, value_name = "FILE", requires = "server")]
    pub token_file: Option<PathBuf>,
    /// A folder in which sessions may run [default: this one]
    #[arg(long, help_heading = HEADING, value_name = "PATH", requires = "server")]
    pub workspace: Vec<PathBuf>,
    /// The server's certificate chain, as PEM
    #[arg(long, help_heading = HEADING, value_name = "FILE", requires_all = ["server", "tls_key"])]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, help_heading = HEADING, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

/// All that this process was given after `agent`, but for the flags above.
pub fn for_sessions() -> anyhow::Result<Vec<OsString>> {
    let mut cordon = crate::Cli::command();
    let matches = cordon.try_get_matches_from_mut(std::env::args_os())?;
    let found = cordon.find_subcommand("agent");
    let (agent, given) = found
        .zip(matches.subcommand_matches("agent"))
        .context("no subcommand")?;
    let own = RemoteFlags::augment_args(clap::Command::new("own"));
    let mut passed = Vec::new();
    for arg in agent.get_arguments() {
        let id = arg.get_id().as_str();
        if !given.ids().any(|known| known == id)
            || given.value_source(id) != Some(ValueSource::CommandLine)
            || own.get_arguments().any(|own| own.get_id() == id)
        {
            continue;
        }
        let long = arg.get_long();
        let long = long.context("--acp and --server take no prompt: their clients send those")?;
        ensure!(
            !FOR_ONE_SESSION.contains(&long),
            "--{long} is for a single session, and does not go with --acp or --server"
        );
        let values: Vec<_> = given.get_raw(id).into_iter().flatten().collect();
        if !arg.get_action().takes_values() || values.is_empty() {
            passed.push(format!("--{long}").into());
            continue;
        }
        for value in values {
            passed.push(joined(long, anchored(long, value)?));
        }
    }
    Ok(passed)
}

/// A session starts in another folder, where a relative name would mean that repository's file.
pub fn anchored(flag: &str, value: &OsStr) -> std::io::Result<OsString> {
    let text = value.to_string_lossy();
    let is_built_in = flag == "policy"
        && (text == "default" || cordon_settings::embedded::named(&text).is_some());
    let names_a_file = NAME_FILES.contains(&flag) || flag.ends_with("-file");
    match names_a_file && !is_built_in && !text.trim_start().starts_with('{') {
        true => Ok(std::path::absolute(value)?.into()),
        false => Ok(value.to_owned()),
    }
}

/// `--FLAG=VALUE`, so that no value can pass for a flag.
pub fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut word = OsString::from(format!("--{flag}="));
    word.push(value);
    word
}
