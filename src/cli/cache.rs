//! `cordon cache`: what confined tools have stored for each workspace, and removing it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, bail};
use cordon_sandbox::caches::stores::{self, Stored};
use cordon_text::{json_line, printable};
use serde_json::json;

use super::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List each workspace's private caches, the largest first
    List,
    /// Remove this workspace's private caches. Your own caches, the history and the quarantine stay
    Clean {
        /// Remove those of these workspaces instead, named by path or by id
        #[arg(value_name = "WORKSPACE")]
        workspaces: Vec<OsString>,
        /// Remove those of every workspace
        #[arg(long, conflicts_with = "workspaces")]
        all: bool,
    },
}

struct Row {
    caches: Stored,
    bytes: u64,
    status: &'static str,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state_dir = crate::state_dir()?;
    let all = stores::list(&state_dir);
    let mut chosen = all.with_context(|| format!("cannot list {}", printable(&state_dir)))?;
    if let Action::Clean {
        workspaces,
        all: false,
    } = &args.action
    {
        chosen = choose(chosen, workspaces, &state_dir)?;
    }
    let mut rows = Vec::new();
    for caches in chosen {
        let bytes = caches.bytes();
        let status = match args.action {
            Action::Clean { .. } => {
                let failure =
                    || format!("cannot remove the caches in {}", printable(&caches.store));
                match caches.remove(&state_dir).with_context(failure)? {
                    true => "removed",
                    false => "in use",
                }
            }
            Action::List if caches.is_in_use() => "in use",
            Action::List if caches.is_orphaned() => "orphaned",
            Action::List => "idle",
        };
        rows.push(Row {
            caches,
            bytes,
            status,
        });
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.bytes));
    if rows.is_empty() && !args.json {
        say!("there are no private caches");
    }
    terminal::print(|out| rows.iter().try_for_each(|row| row.print(out, args.json)))?;
    let is_clean = matches!(args.action, Action::Clean { .. });
    if is_clean && rows.iter().any(|row| row.status != "removed") {
        say!("caches that a running session uses were kept: end it, and clean again");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

/// With no `names`, the current workspace's.
fn choose(
    mut all: Vec<Stored>,
    names: &[OsString],
    state_dir: &Path,
) -> anyhow::Result<Vec<Stored>> {
    let mut stores = Vec::new();
    if names.is_empty() {
        stores.push(crate::places()?.workspace.store(state_dir));
    }
    for name in names {
        let path = std::path::absolute(name)
            .ok()
            .map(|it| cordon_files::resolve(&it));
        let is_meant = |it: &&Stored| {
            it.store.file_name() == Some(name) || path.is_some() && it.workspace == path
        };
        match all.iter().find(is_meant) {
            Some(caches) => stores.push(caches.store.clone()),
            None => bail!(
                "no workspace \"{}\" has caches; see `cordon cache list`",
                printable(name)
            ),
        }
    }
    all.retain(|caches| stores.contains(&caches.store));
    Ok(all)
}

impl Row {
    fn print(&self, out: &mut dyn Write, as_json: bool) -> io::Result<()> {
        let Stored {
            store,
            workspace,
            last_used,
            ..
        } = &self.caches;
        let id = printable(store.file_name().unwrap_or_default());
        let last_used = jiff::Timestamp::try_from(*last_used).unwrap_or_default();
        if as_json {
            let text = |path: &Path| path.to_str().map_or_else(|| printable(path), str::to_owned);
            let object = json!({
                "v": 1, "id": id, "workspace": workspace.as_deref().map(text), "bytes": self.bytes,
                "last_used": format!("{last_used:.0}"), "status": self.status, "location": text(store),
            });
            return write!(out, "{}", json_line(object));
        }
        let name = workspace.as_ref().map_or(id, printable);
        let (size, day) = (
            self.bytes as f64 / f64::from(1 << 20),
            last_used.strftime("%F"),
        );
        writeln!(out, "{size:>9.1} MiB  {day}  {:<8}  {name}", self.status)
    }
}
