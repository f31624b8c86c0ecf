//! `cordon plugin marketplace`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use cordon_plugins::marketplace::{self, Marketplace};
use cordon_plugins::source::{self, Source};
use cordon_plugins::store::Known;
use cordon_text::printable;
use serde_json::json;

use super::fetch::Store;
use super::table;
use crate::flags::PolicyFlags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a marketplace. One that is not on this machine is fetched in a sandbox
    Add {
        /// A folder, OWNER/REPO on GitHub, a git URL, or the URL of a marketplace.json. #REF names a branch or tag
        source: String,
        #[command(flatten)]
        policy: Box<PolicyFlags>,
    },
    /// List the marketplaces, or the plugins of one
    List {
        name: Option<String>,
        #[arg(long)]
        json: bool,
    },
    /// Fetch a marketplace again, or all of them
    Update {
        name: Option<String>,
        #[command(flatten)]
        policy: Box<PolicyFlags>,
    },
    /// Remove a marketplace, and the plugins that came from it
    #[command(alias = "rm")]
    Remove { name: String },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { source, policy } => {
            let mut store = Store::open(*policy)?;
            let source = Source::typed(source.trim(), &store.places.cwd)?;
            let name = store.add_marketplace(&source, None)?;
            say!(
                "added the marketplace {name}: `cordon plugin marketplace list {name}` shows its plugins"
            );
            Ok(())
        }
        Command::List { name, json } => {
            list(&Store::open(PolicyFlags::default())?, name.as_deref(), json)
        }
        Command::Update { name, policy } => {
            let mut store = Store::open(*policy)?;
            let all = store.inventory.own.marketplaces.keys().cloned().collect();
            for name in name.map_or(all, |name| vec![name]) {
                store.update_marketplace(&name)?;
                say!("the marketplace {} is up to date", printable(&name));
            }
            Ok(())
        }
        Command::Remove { name } => remove(&mut Store::open(PolicyFlags::default())?, &name),
    }
}

impl Store {
    /// Those of `extraKnownMarketplaces` that have not been fetched.
    pub fn declared(&self) -> BTreeMap<String, anyhow::Result<Source>> {
        let known = self.inventory.marketplaces();
        let settings = self.merged().list("extraKnownMarketplaces");
        let declared = settings.filter_map(|setting| {
            let source = Source::of_marketplace(&setting.node.to_json()["source"]);
            let absolute = |path: PathBuf| setting.path(&path.to_string_lossy(), &self.places);
            let source = source.map(|source| match source {
                Source::Directory { path } => Source::Directory {
                    path: absolute(path),
                },
                Source::File { path } => Source::File {
                    path: absolute(path),
                },
                other => other,
            });
            Some((setting.member.clone()?, source))
        });
        declared
            .filter(|(name, _)| !known.contains_key(name))
            .collect()
    }

    /// Gives its name, which is its own unless `name` is given.
    pub fn add_marketplace(
        &mut self,
        source: &Source,
        name: Option<&str>,
    ) -> anyhow::Result<String> {
        self.admit(
            &format!("the marketplace {source}"),
            source::bar(Some(source), self.merged()),
        )?;
        let (recorded, place) = match source {
            Source::Directory { path } | Source::File { path } => (path.clone(), path.clone()),
            _ => {
                let (mut whole, mut file) = (source.clone(), None);
                if let Source::Git { path, .. } = &mut whole {
                    file = path.take();
                }
                let (fetched, file) = (
                    self.fetch(&whole, true, None)?,
                    file.unwrap_or(marketplace::FILE.to_owned()),
                );
                (
                    cordon_plugins::within(&fetched.name, &file)?,
                    fetched.path.join(&file),
                )
            }
        };
        let added = (|| {
            ensure!(place.exists(), "it has no {}", marketplace::FILE);
            let own = Marketplace::read(&place)?.name;
            let name = name.map_or(own, str::to_owned);
            let other = self
                .inventory
                .marketplaces()
                .remove(&name)
                .and_then(|it| it.source);
            if let Some(other) = other.filter(|other| other != source) {
                bail!("the name {name} is taken by {other}: remove that one first");
            }
            let known = Known {
                source: Some(source.clone()),
                path: recorded,
            };
            self.inventory.own.marketplaces.insert(name.clone(), known);
            Ok(name)
        })();
        self.save()?;
        added.map_err(|why| anyhow::anyhow!(printable(format!("cannot add {source}: {why:#}"))))
    }

    pub fn update_marketplace(&mut self, name: &str) -> anyhow::Result<()> {
        let source = match self.inventory.marketplaces().remove(name) {
            Some(known) => known
                .source
                .context("its source is of a kind that Cordon cannot fetch")?,
            None => self
                .declared()
                .remove(name)
                .with_context(|| unknown(name))??,
        };
        self.add_marketplace(&source, Some(name)).map(drop)
    }
}

fn unknown(name: &str) -> String {
    format!(
        "there is no marketplace {}: see `cordon plugin marketplace list`",
        printable(name)
    )
}

fn list(store: &Store, name: Option<&str>, json: bool) -> anyhow::Result<()> {
    let known = store.inventory.marketplaces();
    if let Some(name) = name {
        let entries =
            Marketplace::read(&known.get(name).with_context(|| unknown(name))?.path)?.entries;
        return table::print(&entries, json, &["name", "description"]);
    }
    let row = |name: &String, source: Option<&Source>, by: &str| {
        let state = if source::bar(source, store.merged()).is_some() {
            "blocked"
        } else {
            "allowed"
        };
        json!({"name": name, "source": source.map(Source::to_string), "addedBy": by, "state": state})
    };
    let by = |name| {
        if store.inventory.own.marketplaces.contains_key(name) {
            "Cordon"
        } else {
            "Claude Code"
        }
    };
    let mut rows: Vec<_> = known
        .iter()
        .map(|(name, it)| row(name, it.source.as_ref(), by(name)))
        .collect();
    rows.extend(
        store
            .declared()
            .iter()
            .map(|(name, it)| row(name, it.as_ref().ok(), "settings")),
    );
    table::print(&rows, json, &["name", "source", "addedBy", "state"])
}

fn remove(store: &mut Store, name: &str) -> anyhow::Result<()> {
    if store.inventory.own.marketplaces.remove(name).is_none() {
        ensure!(
            !store.inventory.marketplaces().contains_key(name),
            "{} is Claude Code's: remove it there",
            printable(name)
        );
        bail!(unknown(name));
    }
    let ids = store
        .inventory
        .own
        .plugins
        .keys()
        .filter(|id| id.ends_with(&format!("@{name}")));
    for id in ids.cloned().collect::<Vec<_>>() {
        store.forget(&id);
        say!("removed the plugin {id}");
    }
    store.save()?;
    say!("removed the marketplace {name}");
    Ok(())
}
