//! `cordon plugin`: installs and switches the built-in agent's plugins.

mod fetch;
mod install;
mod marketplaces;
mod switch;
mod table;
mod validate;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use cordon_plugins::enabled::{Switch, switches};
use serde_json::json;

use super::flags::PolicyFlags;
use fetch::Store;
use switch::Scope;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the installed plugins, Claude Code's too, and say which are on here
    List {
        #[arg(long)]
        json: bool,
    },
    /// Fetch a plugin in a sandbox, and switch it on
    #[command(alias = "i")]
    Install {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        policy: Box<PolicyFlags>,
    },
    /// Remove a plugin
    #[command(alias = "remove")]
    Uninstall(Which),
    /// Switch an installed plugin on
    Enable(Which),
    /// Switch a plugin off
    Disable(Which),
    /// Fetch a plugin's marketplace again, and then the plugin
    Update {
        /// NAME or NAME@MARKETPLACE. Without it, all that Cordon has installed
        plugin: Option<String>,
        #[command(flatten)]
        policy: Box<PolicyFlags>,
    },
    /// Check a plugin's or a marketplace's folder, and name what Cordon would not follow
    Validate {
        path: PathBuf,
        #[arg(long)]
        json: bool,
    },
    /// Add, list, update or remove the marketplaces that plugins come from
    #[command(subcommand)]
    Marketplace(marketplaces::Command),
    #[command(hide = true)]
    Fetch { source: String },
}

#[derive(clap::Args)]
struct Which {
    /// NAME, or NAME@MARKETPLACE
    plugin: String,
    /// Whom it is for
    #[arg(long, short, default_value = "user")]
    scope: Scope,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let plain = || Store::open(PolicyFlags::default());
    match args.command {
        Command::List { json } => list(&plain()?, json)?,
        Command::Install { which, policy } => {
            Store::open(*policy)?.install(&which.plugin, which.scope)?
        }
        Command::Uninstall(which) => plain()?.uninstall(&which.plugin, which.scope)?,
        Command::Enable(which) => plain()?.turn(&which.plugin, which.scope, true)?,
        Command::Disable(which) => plain()?.turn(&which.plugin, which.scope, false)?,
        Command::Update { plugin, policy } => Store::open(*policy)?.update(plugin.as_deref())?,
        Command::Validate { path, json } => return validate::run(&path, json),
        Command::Marketplace(command) => marketplaces::run(command)?,
        Command::Fetch { source } => worker::serve(&serde_json::from_str(&source)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(store: &Store, json: bool) -> anyhow::Result<()> {
    let (merged, inventory) = (store.merged(), &store.inventory);
    let own = &inventory.own;
    let switches = switches(merged, own, &store.places);
    let mut ids = inventory.ids();
    ids.extend(
        switches
            .iter()
            .filter(|it| !matches!(it.1, Switch::Off(_)))
            .map(|it| it.0),
    );
    let mut rows = Vec::new();
    for id in ids {
        let installed = inventory.installed(id);
        let bar = installed.as_ref().and_then(|it| it.bar(merged));
        let (state, rule) = match (switches.get(id), &bar) {
            (_, Some(rule)) | (Some(Switch::Locked(rule)), _) => ("blocked", Some(rule)),
            (Some(Switch::Untrusted(rule)), _) => ("untrusted", Some(rule)),
            (Some(Switch::On(rule)), _) if installed.is_none() => ("missing", Some(rule)),
            (Some(Switch::On(rule)), _) => ("on", Some(rule)),
            (Some(Switch::Off(rule)), _) => ("off", Some(rule)),
            (None, _) => ("off", None),
        };
        let installer = if own.plugins.contains_key(id) {
            "Cordon"
        } else {
            "Claude Code"
        };
        rows.push(json!({
            "id": id, "enabled": state == "on", "state": state, "decidedBy": rule.map(|it| it.origin.to_string()),
            "version": installed.as_ref().map(|it| &it.version),
            "installPath": installed.as_ref().map(|it| it.path.to_string_lossy()),
            "installedBy": installed.as_ref().map(|_| installer),
        }));
    }
    if rows.is_empty() && !json {
        say!("no plugin is installed: start with `cordon plugin marketplace add`");
    }
    table::print(
        &rows,
        json,
        &["id", "version", "state", "installedBy", "decidedBy"],
    )
}
