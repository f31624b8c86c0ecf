//! `cordon plugin install`, `update` and `uninstall`.

use anyhow::{Context as _, anyhow, bail, ensure};
use cordon_plugins::marketplace::Marketplace;
use cordon_plugins::source::{self, Source};
use cordon_plugins::store::Installed;
use cordon_text::printable;

use super::fetch::Store;
use super::switch::Scope;
use super::validate;

impl Store {
    pub fn install(&mut self, wanted: &str, scope: Scope) -> anyhow::Result<()> {
        let id = self.find_offer(wanted.trim())?;
        self.check_switch(&id, scope, true)?;
        let version = self.bring(&id)?;
        say!("installed {id} {}", printable(version));
        self.turn(&id, scope, true)
    }

    pub fn update(&mut self, wanted: Option<&str>) -> anyhow::Result<()> {
        let ids = match wanted {
            Some(wanted) => vec![self.find_installed(wanted)?],
            None => self.inventory.own.plugins.keys().cloned().collect(),
        };
        let mut fresh = Vec::new();
        for id in &ids {
            let marketplace = id.split_once('@').map_or("", |it| it.1);
            if !fresh.contains(&marketplace) {
                self.update_marketplace(marketplace)?;
                fresh.push(marketplace);
            }
            let before = self
                .inventory
                .installed(id)
                .map(|it| it.version)
                .unwrap_or_default();
            let line = match self.bring(id)? {
                now if now == before => format!("{id} is fetched again, and still at {now}"),
                now => format!("{id} has gone from {before} to {now}"),
            };
            say!("{}", printable(line));
        }
        Ok(())
    }

    pub fn uninstall(&mut self, wanted: &str, scope: Scope) -> anyhow::Result<()> {
        let id = self.find_installed(wanted)?;
        ensure!(
            self.inventory.own.plugins.contains_key(&id),
            "Claude Code has installed {}: remove it there, or use `cordon plugin disable`",
            printable(&id)
        );
        if scope == Scope::Project {
            self.write_switch(&id, None)?;
        }
        self.forget(&id);
        self.save()?;
        say!("removed {id}");
        Ok(())
    }

    pub fn forget(&mut self, id: &str) {
        let own = &mut self.inventory.own;
        own.plugins.remove(id);
        for switches in own.enabled_in.values_mut().chain([&mut own.enabled]) {
            switches.remove(id);
        }
    }

    /// The id of the one plugin that `wanted` can mean. A marketplace that the settings declare is fetched.
    fn find_offer(&mut self, wanted: &str) -> anyhow::Result<String> {
        let (name, only) = wanted
            .split_once('@')
            .map_or((wanted, None), |(a, b)| (a, Some(b)));
        let is_meant = |marketplace: &String| only.is_none_or(|only| only == marketplace);
        for marketplace in self.declared().into_keys().filter(is_meant) {
            match self.update_marketplace(&marketplace) {
                Err(why) if only.is_none() => say!("{why:#}"),
                updated => updated?,
            }
        }
        let mut ids = Vec::new();
        for (marketplace, known) in self
            .inventory
            .marketplaces()
            .iter()
            .filter(|it| is_meant(it.0))
        {
            match Marketplace::read(&known.path) {
                Ok(read) => ids.extend(read.entry(name).map(|_| format!("{name}@{marketplace}"))),
                Err(why) => say!(
                    "{}",
                    printable(format!(
                        "the marketplace {marketplace} is left out: {why:#}"
                    ))
                ),
            }
        }
        match &ids[..] {
            [id] => Ok(id.clone()),
            [] => bail!(
                "no marketplace has {}: see `cordon plugin marketplace list`",
                printable(wanted)
            ),
            _ => bail!("choose one of {}", printable(ids.join(", "))),
        }
    }

    /// Gives the version. After a failure the copy that was installed before stays.
    fn bring(&mut self, id: &str) -> anyhow::Result<String> {
        let brought = self.fetch_plugin(id);
        if let Ok(installed) = &brought {
            self.inventory
                .own
                .plugins
                .insert(id.to_owned(), installed.clone());
        }
        self.save()?;
        brought
            .map(|it| it.version)
            .map_err(|why| anyhow!(printable(format!("cannot install {id}: {why:#}"))))
    }

    fn fetch_plugin(&self, id: &str) -> anyhow::Result<Installed> {
        let (name, marketplace) = id.split_once('@').context("it names no marketplace")?;
        let known = self
            .inventory
            .marketplaces()
            .remove(marketplace)
            .context("its marketplace is gone")?;
        self.admit(
            &format!("the marketplace {marketplace}"),
            source::bar(known.source.as_ref(), self.merged()),
        )?;
        let listing = Marketplace::read(&known.path)?;
        let entry = listing
            .entry(name)
            .context("its marketplace no longer has it")?;
        let source = listing.source_of(entry)?;
        self.admit(&source.to_string(), source.block(self.merged()))?;
        let is_beside = source.server() == known.source.as_ref().and_then(Source::server);
        let store = cordon_plugins::store::folder(&self.places);
        let copy = listing
            .root()
            .ancestors()
            .find(|dir| dir.parent() == Some(&store));
        let fetched = self.fetch(&source, is_beside, copy)?;
        let (plugin, remarks) = validate::plugin(&fetched.path, entry, &self.places)?;
        let shown =
            |remark: &String| printable(remark.replace(&*fetched.path.to_string_lossy(), name));
        remarks.iter().for_each(|remark| say!("{}", shown(remark)));
        Ok(Installed {
            path: fetched.name,
            version: plugin.version.unwrap_or(fetched.digest[..12].to_owned()),
            entry: entry.clone(),
            marketplace: known.source,
        })
    }
}
