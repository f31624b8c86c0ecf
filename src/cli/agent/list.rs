//! `cordon agents`. The definitions are a repository's text, so `cordon-agent` reads them, with no
//! environment.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context as _, ensure};
use cordon_policy::Access;
use cordon_protocol::agent::{LIST_ARGUMENT, Listing, Options};
use cordon_protocol::extensions::{Content, Folder, Owner};
use cordon_settings::Flags;
use cordon_supervisor::{Context, binaries, builtin};
use cordon_text::{json_line, printable};

use super::client::{layers_left_out, read_sources};

#[derive(clap::Args)]
pub struct Args {
    /// Read only these of Claude Code's folders: user, project, local. The managed one always counts
    #[arg(long, value_name = "LIST")]
    setting_sources: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let setting_sources = args
        .setting_sources
        .as_deref()
        .map(read_sources)
        .transpose()?;
    let left_out = setting_sources
        .as_deref()
        .map_or(Vec::new(), layers_left_out);
    let flags = Flags {
        left_out,
        ..Flags::default()
    };
    let places = crate::places()?;
    let context = Context::load(&flags, places.clone())?;
    let options = Options {
        setting_sources,
        ..Options::default()
    };
    let mut setup = builtin::setup_for_listing(options, &context, &places);
    let folders = std::mem::take(&mut setup.extensions.folders).into_iter();
    setup.extensions.folders = folders
        .flat_map(|folder| without_hidden(folder, &context))
        .collect();
    let setup = serde_json::to_vec(&setup)?;

    let [_, program] = binaries()?;
    let mut command = Command::new(&program);
    command
        .arg(LIST_ARGUMENT)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {}", printable(&program)))?;
    let sent = child
        .stdin
        .take()
        .context("it has no input")?
        .write_all(&setup);
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success() && sent.is_ok(),
        "{} could not list the agents",
        printable(&program)
    );
    let Listing { agents, notices } = serde_json::from_slice(&output.stdout)?;

    notices
        .iter()
        .for_each(|notice| say!("{}", printable(notice)));
    let mut out = io::stdout().lock();
    for agent in agents {
        if args.json {
            out.write_all(json_line(&agent).as_bytes())?;
            continue;
        }
        let text = |member: &str| printable(agent[member].as_str().unwrap_or("inherit"));
        writeln!(
            out,
            "{}  ({}, model: {})\n  {}",
            text("name"),
            text("source"),
            text("model"),
            text("description")
        )?;
        if agent["unfollowed"].get(0).is_some() {
            writeln!(
                out,
                "  not followed: {}",
                printable(agent["unfollowed"].to_string())
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A project's definitions one by one, without those that a session could not read: a link there may
/// lead anywhere.
fn without_hidden(folder: Folder, context: &Context) -> Vec<Folder> {
    if folder.owner != Owner::Project || folder.content != Content::Agents {
        return vec![folder];
    }
    let view = context.view();
    let entries = fs::read_dir(&folder.path).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    let is_readable = |path: &PathBuf| context.decide_path(&view, Access::Read, path).1.allowed;
    if !is_readable(&folder.path) {
        say!(
            "{} is left out: the policy hides it",
            printable(&folder.path)
        );
        return Vec::new();
    }
    let (readable, hidden): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_readable);
    for path in hidden {
        say!("{} is left out: the policy hides it", printable(&path));
    }
    let files = readable.into_iter().filter(|path| !path.is_dir());
    files
        .map(|path| Folder {
            path,
            ..folder.clone()
        })
        .collect()
}
