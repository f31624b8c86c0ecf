//! The servers and choices that `cordon mcp` stores, and those in Claude Code's `~/.claude.json`.
//!
//! Entries hold keys, so ours are in the store of secrets, which no sandbox can read or write.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context as _;
use cordon_oauth::Store;
use cordon_text::printable;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

const NAME: &str = "mcp servers";
const LARGEST: u64 = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    #[serde(rename = "mcpServers")]
    pub servers: Map<String, Value>,
    /// By the workspace's root.
    pub projects: BTreeMap<String, Project>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    #[serde(rename = "mcpServers")]
    pub servers: Map<String, Value>,
    /// The servers of `.mcp.json` that the user has seen, each with the [`hash`] of its entry.
    #[serde(rename = "approvedMcpjsonServers")]
    pub approved: BTreeMap<String, String>,
    #[serde(rename = "disabledMcpjsonServers")]
    pub rejected: BTreeSet<String>,
    /// Of any source.
    #[serde(rename = "disabledMcpServers", skip_serializing)]
    pub disabled: BTreeSet<String>,
}

impl Saved {
    pub fn load(state_dir: &Path) -> anyhow::Result<Self> {
        Ok(Store::new(state_dir).get(NAME)?.unwrap_or_default())
    }

    /// Stores what `change` leaves, unless it fails.
    pub fn update<T>(
        state_dir: &Path,
        change: impl FnOnce(&mut Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let store = Store::new(state_dir);
        let _alone = store.lock(NAME)?;
        let mut saved = Self::load(state_dir)?;
        let result = change(&mut saved)?;
        store.put(NAME, &saved).map(|()| result)
    }

    /// Claude Code's file also has its history, which is skipped and never built.
    pub fn of_claude_code(path: &Path) -> anyhow::Result<Self> {
        let cannot = || format!("cannot read {}", printable(path));
        let bytes = match cordon_files::read_regular(path, LARGEST) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.with_context(cannot)?,
        };
        if let Ok(saved) = serde_json::from_slice(&bytes) {
            return Ok(saved);
        }
        // Somebody has edited it. The second parser's message could quote a secret.
        let json = super::sources::parse(&path.to_string_lossy(), &bytes)?.to_json();
        Self::deserialize(json).ok().with_context(cannot)
    }

    pub fn project(&mut self, root: &Path) -> &mut Project {
        let root = root.to_string_lossy().into_owned();
        self.projects.entry(root).or_default()
    }
}

pub fn hash(entry: &Value) -> String {
    let mut entry = entry.clone();
    entry.sort_all_objects();
    hex::encode(Sha256::digest(entry.to_string()))
}
