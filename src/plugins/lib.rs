//! Plugins in Claude Code's format.
//!
//! A `marketplace` lists plugins, each with its `source`. The `store` records what is installed,
//! `enabled` says which of that the settings switch on, and `manifest` finds a plugin's parts.
//! Nothing here fetches or runs anything.

pub mod enabled;
pub mod manifest;
pub mod marketplace;
pub mod source;
pub mod store;

use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use cordon_settings::document::{self, Syntax};
use cordon_settings::{MAX_SIZE, Node};

/// A JSON file that is read as the settings are, or nothing if there is no such file.
fn read_json(path: &Path) -> anyhow::Result<Option<Node>> {
    let bytes = match cordon_files::read_regular(path, MAX_SIZE) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let parsed = document::parse(&bytes, Syntax::Json);
    let fault = |(at, why): (document::Position, String)| {
        anyhow!("{}:{}:{}: {why}", path.display(), at.line, at.column)
    };
    parsed.map(Some).map_err(fault)
}

/// `path` within `root`, which it may not climb out of.
pub fn within(root: &Path, path: &str) -> anyhow::Result<PathBuf> {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        Path::new(path).components().all(stays),
        "the path \"{path}\" must be relative, and have no .. in it"
    );
    Ok(root.join(path).components().collect())
}

/// A plugin's or a marketplace's name goes into paths and into the names of commands.
pub fn check_name(name: &str) -> anyhow::Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    ensure!(
        (1..=100).contains(&name.len())
            && name.chars().all(is_plain)
            && !name.starts_with(['.', '-']),
        "\"{name}\" cannot be a name: use letters, digits and hyphens"
    );
    Ok(())
}
