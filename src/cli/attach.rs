//! `cordon attach`: becomes `cordon-agent`, with no key in its environment.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Context as _;
use cordon_files::resolve;
use cordon_protocol::remote::{ATTACH_ARGUMENT, Attach};
use cordon_text::printable;

/// How the names begin of the variables that a terminal, an editor and TLS need.
const VARIABLES: [&str; 19] = [
    "CLAUDE_AX_SCREEN_READER",
    "CLAUDE_CONFIG_DIR",
    "COLOR",
    "DISPLAY",
    "EDITOR",
    "HOME",
    "LANG",
    "LC_",
    "NO_COLOR",
    "PATH",
    "SHELL",
    "SSL_CERT_",
    "TERM",
    "TMPDIR",
    "TMUX",
    "TZ",
    "VISUAL",
    "WAYLAND_DISPLAY",
    "XDG_",
];

#[derive(clap::Args)]
pub struct Args {
    /// A session's address, or a server's for its latest session
    url: String,
    /// Only watch, with the token that can do nothing else
    #[arg(long, conflicts_with = "new")]
    view: bool,
    /// The file that holds the token. A server on this machine needs none
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust these certificates, and not the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Begin a new session
    #[arg(long)]
    new: bool,
    /// Keep the new session's changes in this draft
    #[arg(long, value_name = "NAME", requires = "new")]
    draft: Option<String>,
    /// Which of the server's workspaces the new session is in
    #[arg(long, value_name = "PATH", requires = "new")]
    workspace: Option<String>,
    /// List the server's sessions, and exit
    #[arg(long, conflicts_with = "new")]
    list: bool,
    /// Read and print stream-json. This is so anyway without a terminal
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state_dir = crate::state_dir()?;
    let usual_token_file = super::agent::usual_token_file(&state_dir);
    if let Some(file) = &args.token_file
        && file.is_file()
        && !resolve(&std::path::absolute(file)?).starts_with(&state_dir)
    {
        say!(
            "confined commands on this machine may be able to read {}: move it into {}",
            printable(file),
            printable(&state_dir)
        );
    }
    let attach = Attach {
        url: args.url,
        token_file: args.token_file,
        usual_token_file,
        ca_file: args.ca_file,
        view: args.view,
        new: args.new,
        draft: args.draft,
        workspace: args.workspace,
        list: args.list,
        json: args.json,
    };
    let variables = std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        VARIABLES.iter().any(|start| name.starts_with(start))
    });
    let [_, agent] = cordon_supervisor::binaries()?;
    let error = Command::new(&agent)
        .args([ATTACH_ARGUMENT, &serde_json::to_string(&attach)?])
        .env_clear()
        .envs(variables)
        .exec();
    Err(error).with_context(|| {
        let agent = printable(&agent);
        format!("cannot start {agent}: install `cordon` and `cordon-agent` together, in one folder")
    })
}
