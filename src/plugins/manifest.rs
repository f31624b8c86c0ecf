//! Finds a plugin's parts, by `.claude-plugin/plugin.json` and in their usual places.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::extensions::Content;
use cordon_settings::document::{self, Member, Syntax};
use cordon_settings::{Node, Value as Written};
use serde_json::{Map, Value};

use super::{check_name, read_json, within};

pub const FILE: &str = ".claude-plugin/plugin.json";
/// The members that are followed, and those that only describe the plugin.
const KNOWN: &str = "name version skills commands agents hooks mcpServers userConfig $schema \
    displayName description author homepage repository license keywords category tags metadata \
    source strict";
/// What Claude Code would load from a plugin's folder, and Cordon does not.
const OTHER_PARTS: [&str; 6] = [
    ".lsp.json",
    "output-styles",
    "monitors",
    "themes",
    "workflows",
    "settings.json",
];

#[derive(Debug, Default)]
pub struct Plugin {
    pub name: String,
    pub version: Option<String>,
    /// A real path.
    pub root: PathBuf,
    /// Folders, or single files.
    pub parts: Vec<(Content, PathBuf)>,
    /// Each is a table with only `hooks`, and comes with its file.
    pub hooks: Vec<(PathBuf, Node)>,
    pub servers: Vec<(PathBuf, Map<String, Value>)>,
    /// Its options, each with its default if it has one.
    pub options: BTreeMap<String, Value>,
    pub unfollowed: Vec<String>,
}

impl Plugin {
    /// `entry` is what its marketplace says of it, if anything. The manifest's own words beat those.
    pub fn read(root: &Path, entry: &Value) -> anyhow::Result<Self> {
        let root = root
            .canonicalize()
            .with_context(|| format!("cannot read {}", root.display()))?;
        ensure!(root.is_dir(), "{} is no folder", root.display());
        let file = root.join(FILE);
        let own = read_json(&file)?;
        let listed = document::parse(entry.to_string().as_bytes(), Syntax::Json).ok();
        let both = || own.iter().chain(&listed);
        let text = |name| {
            both()
                .find_map(|it| it.get(name)?.text())
                .map(str::to_owned)
        };
        let folder = root.file_name().unwrap_or_default().to_string_lossy();
        let mut plugin = Self {
            name: text("name").unwrap_or(folder.into_owned()),
            version: text("version"),
            root,
            ..Self::default()
        };
        check_name(&plugin.name)?;
        let members = both().flat_map(Node::members).map(|it| &it.name);
        let others = members.filter(|name| !KNOWN.split(' ').any(|known| known == *name));
        let parts = OTHER_PARTS
            .into_iter()
            .filter(|it| plugin.root.join(it).exists());
        plugin.unfollowed = others.cloned().chain(parts.map(str::to_owned)).collect();

        let given = |name| -> Vec<&Node> {
            both()
                .filter_map(|it| it.get(name))
                .flat_map(entries)
                .collect()
        };
        // Several entries of a marketplace can share a folder, each with some of its skills.
        plugin.add_parts(Content::Skills, "skills", &given("skills"), own.is_some())?;
        plugin.add_parts(Content::Commands, "commands", &given("commands"), false)?;
        plugin.add_parts(Content::Agents, "agents", &given("agents"), false)?;
        if plugin.root.join("SKILL.md").is_file()
            && plugin.parts.iter().all(|it| it.0 != Content::Skills)
        {
            plugin.parts.push((Content::Skills, plugin.root.clone()));
        }
        for (path, table) in plugin.tables(&file, "hooks/hooks.json", &given("hooks"))? {
            plugin.add_hooks(path, table);
        }
        for (path, table) in plugin.tables(&file, ".mcp.json", &given("mcpServers"))? {
            let Value::Object(servers) = table.get("mcpServers").unwrap_or(&table).to_json() else {
                bail!("{}: mcpServers must be a table", path.display());
            };
            plugin.servers.push((path, servers));
        }
        for option in given("userConfig").into_iter().flat_map(Node::members) {
            plugin
                .options
                .insert(option.name.clone(), option.node.to_json()["default"].take());
        }
        Ok(plugin)
    }

    fn add_parts(
        &mut self,
        content: Content,
        name: &str,
        given: &[&Node],
        adds: bool,
    ) -> anyhow::Result<()> {
        let mut paths = Vec::new();
        for entry in given {
            match entry.text() {
                Some(path) => paths.push(self.existing(path)?),
                None => self.unfollowed.push(format!("{name} as {}", entry.kind())),
            }
        }
        let usual = self.root.join(name);
        if (adds || paths.is_empty()) && usual.is_dir() && !paths.contains(&usual) {
            paths.insert(0, usual);
        }
        self.parts
            .extend(paths.into_iter().map(|path| (content, path)));
        Ok(())
    }

    fn add_hooks(&mut self, path: PathBuf, table: Node) {
        let node = match table.get("hooks") {
            Some(hooks) => {
                let names = table.members().iter().map(|it| &it.name);
                let others = names
                    .filter(|name| !["hooks", "description", "$schema"].contains(&name.as_str()));
                self.unfollowed
                    .extend(others.map(|name| format!("{name} beside its hooks")));
                hooks.clone()
            }
            None => table,
        };
        let (name, at) = ("hooks".to_owned(), node.at);
        let value = Written::Table(vec![Member { name, at, node }]);
        self.hooks.push((path, Node { value, at }));
    }

    /// The file in the `usual` place, and each file or table that the manifest gives.
    fn tables(
        &self,
        manifest: &Path,
        usual: &str,
        given: &[&Node],
    ) -> anyhow::Result<Vec<(PathBuf, Node)>> {
        let usual = self.root.join(usual);
        let mut tables = Vec::from_iter(read_json(&usual)?.map(|table| (usual, table)));
        for &entry in given {
            let Some(path) = entry.text() else {
                tables.push((manifest.to_owned(), entry.clone()));
                continue;
            };
            let path = self.existing(path)?;
            if tables.iter().all(|(known, _)| *known != path) {
                tables.extend(read_json(&path)?.map(|table| (path, table)));
            }
        }
        Ok(tables)
    }

    fn existing(&self, path: &str) -> anyhow::Result<PathBuf> {
        let whole = within(
            &self.root,
            path.trim_start_matches("${CLAUDE_PLUGIN_ROOT}/"),
        )?;
        ensure!(
            whole.exists(),
            "its manifest names {path}, which does not exist"
        );
        Ok(whole)
    }
}

/// A list's entries, or else the one value.
fn entries(node: &Node) -> &[Node] {
    match &node.value {
        Written::List(items) => items,
        _ => std::slice::from_ref(node),
    }
}
