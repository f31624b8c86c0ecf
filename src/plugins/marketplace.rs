//! `marketplace.json`: a list of plugins, and where each comes from.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use serde_json::Value;

use super::source::Source;
use super::{check_name, read_json, within};

pub const FILE: &str = ".claude-plugin/marketplace.json";

pub struct Marketplace {
    pub name: String,
    /// Each may have any member of a plugin's manifest too.
    pub entries: Vec<Value>,
    /// Where the paths of its entries start.
    root: PathBuf,
    /// `metadata.pluginRoot`, where bare names start.
    plugin_root: String,
}

impl Marketplace {
    /// `place` is its folder, or its file.
    pub fn read(place: &Path) -> anyhow::Result<Self> {
        let (root, file) = match place.is_file() {
            true => (root_of(place), place.to_owned()),
            false => (place, place.join(FILE)),
        };
        let written = read_json(&file)?
            .with_context(|| format!("it has no {FILE}"))?
            .to_json();
        let name = written["name"]
            .as_str()
            .context("the marketplace has no \"name\"")?;
        check_name(name)?;
        let entries = written["plugins"].as_array();
        Ok(Self {
            name: name.to_owned(),
            entries: entries
                .context("the marketplace has no list of \"plugins\"")?
                .clone(),
            root: root.to_owned(),
            plugin_root: written["metadata"]["pluginRoot"]
                .as_str()
                .unwrap_or(".")
                .to_owned(),
        })
    }

    pub fn entry(&self, name: &str) -> Option<&Value> {
        self.entries.iter().find(|entry| entry["name"] == name)
    }

    pub fn source_of(&self, entry: &Value) -> anyhow::Result<Source> {
        check_name(entry["name"].as_str().unwrap_or_default())?;
        let Some(path) = entry["source"].as_str() else {
            return Source::of_plugin(&entry["source"]);
        };
        let start = if path.starts_with('.') {
            "."
        } else {
            &self.plugin_root
        };
        let folder = within(&within(&self.root, start)?, path)?.canonicalize();
        let folder = folder.with_context(|| format!("the marketplace has no folder {path}"))?;
        ensure!(
            folder.starts_with(self.root.canonicalize()?),
            "{path} leads out of the marketplace"
        );
        Ok(Source::Directory { path: folder })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }
}

/// The folder of the marketplace whose file this is.
fn root_of(file: &Path) -> &Path {
    let dir = file.parent().unwrap_or(file);
    dir.parent()
        .filter(|_| dir.ends_with(".claude-plugin"))
        .unwrap_or(dir)
}
