//! What is installed: by Cordon, in its state, and by Claude Code, which is only read.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use cordon_settings::Places;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::marketplace::Marketplace;
use super::read_json;
use super::source::Source;

const VERSION: u32 = 1;
const INDEX: &str = "index.json";

/// Cordon's record. Relative paths start at [`folder`].
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Index {
    v: u32,
    pub marketplaces: BTreeMap<String, Known>,
    /// By `NAME@MARKETPLACE`, as are the switches.
    pub plugins: BTreeMap<String, Installed>,
    /// What `cordon plugin enable` and `disable` have said, for every workspace.
    pub enabled: BTreeMap<String, bool>,
    /// Likewise for single workspaces.
    pub enabled_in: BTreeMap<PathBuf, BTreeMap<String, bool>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Known {
    /// Claude Code's may be of a kind that Cordon does not know.
    pub source: Option<Source>,
    /// Its folder or its file.
    pub path: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Installed {
    pub path: PathBuf,
    pub version: String,
    /// Its entry in the marketplace, and that one's source, as they were then.
    pub entry: Value,
    pub marketplace: Option<Source>,
}

/// No confined command can write it.
pub fn folder(places: &Places) -> PathBuf {
    places.state_dir.join("plugins")
}

impl Index {
    pub fn load(places: &Places) -> anyhow::Result<Self> {
        let path = folder(places).join(INDEX);
        let Some(written) = read_json(&path)?.map(|root| root.to_json()) else {
            return Ok(Self::default());
        };
        ensure!(
            written["v"] == VERSION,
            "{}: version {} needs a newer Cordon",
            path.display(),
            written["v"]
        );
        Self::deserialize(written).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Keeps other changes out until the file is dropped.
    pub fn lock(places: &Places) -> anyhow::Result<File> {
        let dir = folder(places);
        let lock = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let file = File::open(&dir)?;
            file.lock().map(|()| file)
        };
        lock().with_context(|| format!("cannot lock {}", dir.display()))
    }

    /// Then removes the copies that it no longer names. The caller holds the lock.
    pub fn save(&mut self, places: &Places) -> anyhow::Result<()> {
        let dir = folder(places);
        self.v = VERSION;
        self.enabled_in.retain(|_, switches| !switches.is_empty());
        cordon_files::replace(&dir.join(INDEX), &serde_json::to_vec_pretty(self)?)
            .with_context(|| format!("cannot write to {}", dir.display()))?;
        let marketplaces = self.marketplaces.values().map(|it| &it.path);
        let kept: Vec<_> = marketplaces
            .chain(self.plugins.values().map(|it| &it.path))
            .collect();
        for copy in fs::read_dir(&dir)?.flatten() {
            if copy.path().is_dir() && !kept.iter().any(|path| path.starts_with(copy.file_name())) {
                // A running session holds a lock on each of its plugins.
                if File::open(copy.path()).is_ok_and(|it| it.try_lock().is_ok()) {
                    let _ = fs::remove_dir_all(copy.path());
                }
            }
        }
        Ok(())
    }
}

/// All that a session can load, with absolute paths. Cordon's own come before Claude Code's.
#[derive(Default)]
pub struct Inventory {
    pub own: Index,
    claudes_marketplaces: BTreeMap<String, Known>,
    claudes_plugins: BTreeMap<String, Value>,
    folder: PathBuf,
    /// Why a record could not be read.
    pub faults: Vec<String>,
}

impl Inventory {
    pub fn load(places: &Places) -> Self {
        let mut inventory = Self {
            folder: folder(places),
            ..Self::default()
        };
        let own = Index::load(places).map(|own| inventory.own = own);
        let faults = [own, inventory.read_claudes(places)]
            .into_iter()
            .filter_map(Result::err);
        inventory.faults = faults.map(|fault| format!("{fault:#}")).collect();
        inventory
    }

    fn read_claudes(&mut self, places: &Places) -> anyhow::Result<()> {
        let read = |name| read_json(&places.claude_dir.join("plugins").join(name));
        for it in read("known_marketplaces.json")?
            .iter()
            .flat_map(|root| root.members())
        {
            let written = it.node.to_json();
            let known = Known {
                source: Source::of_marketplace(&written["source"]).ok(),
                path: written["installLocation"]
                    .as_str()
                    .unwrap_or_default()
                    .into(),
            };
            self.claudes_marketplaces.insert(it.name.clone(), known);
        }
        let installed = read("installed_plugins.json")?;
        for it in installed
            .iter()
            .flat_map(|root| root.get("plugins"))
            .flat_map(|all| all.members())
        {
            // Version 1 has one installation, and version 2 one for each scope.
            let all = it
                .node
                .items()
                .iter()
                .chain([&it.node])
                .map(|it| it.to_json());
            let is_for_here = |it: &Value| {
                it["projectPath"]
                    .as_str()
                    .is_some_and(|dir| places.cwd.starts_with(dir))
            };
            let all = all.filter(|it| it["installPath"].is_string());
            let best = all.max_by_key(|it| (is_for_here(it), it["projectPath"].is_null()));
            self.claudes_plugins
                .extend(best.map(|best| (it.name.clone(), best)));
        }
        Ok(())
    }

    pub fn marketplaces(&self) -> BTreeMap<String, Known> {
        let mut all = self.claudes_marketplaces.clone();
        for (name, known) in &self.own.marketplaces {
            let (source, path) = (known.source.clone(), self.folder.join(&known.path));
            all.insert(name.clone(), Known { source, path });
        }
        all
    }

    pub fn ids(&self) -> std::collections::BTreeSet<&String> {
        self.own
            .plugins
            .keys()
            .chain(self.claudes_plugins.keys())
            .collect()
    }

    pub fn installed(&self, id: &str) -> Option<Installed> {
        if let Some(own) = self.own.plugins.get(id) {
            return Some(Installed {
                path: self.folder.join(&own.path),
                ..own.clone()
            });
        }
        let (written, (name, marketplace)) = (self.claudes_plugins.get(id)?, id.split_once('@')?);
        let known = self.claudes_marketplaces.get(marketplace);
        let listing = known.and_then(|known| Marketplace::read(&known.path).ok());
        Some(Installed {
            path: Path::new(written["installPath"].as_str()?).to_owned(),
            version: written["version"].as_str().unwrap_or("unknown").to_owned(),
            entry: listing
                .and_then(|it| it.entry(name).cloned())
                .unwrap_or_default(),
            marketplace: known.and_then(|known| known.source.clone()),
        })
    }
}
