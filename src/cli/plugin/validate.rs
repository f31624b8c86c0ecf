//! `cordon plugin validate`: reads a plugin or a marketplace as an install would.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use cordon_plugins::manifest::{self, Plugin};
use cordon_plugins::marketplace::{self, Marketplace};
use cordon_plugins::source::Source;
use cordon_policy::Layer;
use cordon_settings::{Places, extension};
use cordon_text::{json_line, printable};
use serde_json::{Value, json};

/// Fails where a session would leave the plugin out. Gives what that would remark on.
pub fn plugin(
    root: &Path,
    entry: &Value,
    places: &Places,
) -> anyhow::Result<(Plugin, Vec<String>)> {
    let plugin = Plugin::read(root, entry)?;
    let mut remarks = Vec::new();
    for (file, table) in &plugin.hooks {
        remarks.extend(extension::read(Layer::User, file, table.clone(), places)?.remarks);
    }
    for (file, servers) in &plugin.servers {
        let aimless = servers
            .iter()
            .filter(|(_, it)| !it["command"].is_string() && !it["url"].is_string());
        remarks.extend(aimless.map(|(name, _)| {
            format!(
                "{}: the server {name} has no command and no url",
                file.display()
            )
        }));
    }
    if !plugin.unfollowed.is_empty() {
        remarks.push(format!(
            "{}: not followed: {}",
            plugin.name,
            plugin.unfollowed.join(", ")
        ));
    }
    Ok((plugin, remarks))
}

pub fn run(path: &Path, json: bool) -> anyhow::Result<ExitCode> {
    let places = crate::places()?;
    let path = path
        .canonicalize()
        .with_context(|| format!("cannot read {}", printable(path)))?;
    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    let mut note = |name: &str, checked: anyhow::Result<Vec<String>>| match checked {
        Ok(remarks) => warnings.extend(remarks),
        Err(why) => errors.push(format!("{name}: {why:#}")),
    };
    let shown = path.to_string_lossy();
    if path.join(marketplace::FILE).exists() || path.is_file() && !path.ends_with(manifest::FILE) {
        match Marketplace::read(&path) {
            Ok(read) => (read.entries.iter()).for_each(|entry| {
                note(
                    entry["name"].as_str().unwrap_or("an entry"),
                    listed(&read, entry, &places),
                )
            }),
            Err(why) => note(&shown, Err(why)),
        }
    } else {
        let root = path
            .ancestors()
            .nth(if path.is_file() { 2 } else { 0 })
            .unwrap_or(&path);
        let checked = plugin(root, &Value::Null, &places).and_then(|(it, remarks)| {
            let has_parts = !it.parts.is_empty() || !it.hooks.is_empty() || !it.servers.is_empty();
            ensure!(
                has_parts || root.join(manifest::FILE).exists(),
                "it has no {} and no part of a plugin",
                manifest::FILE
            );
            Ok(remarks)
        });
        note(&shown, checked);
    }
    crate::terminal::print(|out| {
        if json {
            let report =
                json!({"valid": errors.is_empty(), "errors": errors, "warnings": warnings});
            return writeln!(out, "{}", json_line(report).trim_end());
        }
        for (kind, lines) in [("warning", &warnings), ("error", &errors)] {
            lines
                .iter()
                .try_for_each(|line| writeln!(out, "{kind}: {}", printable(line)))?;
        }
        writeln!(
            out,
            "{}",
            if errors.is_empty() {
                "valid"
            } else {
                "not valid"
            }
        )
    })?;
    Ok(if errors.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Nothing is fetched, so of a plugin that lies elsewhere only the source is checked.
fn listed(
    marketplace: &Marketplace,
    entry: &Value,
    places: &Places,
) -> anyhow::Result<Vec<String>> {
    let alike = marketplace
        .entries
        .iter()
        .filter(|other| other["name"] == entry["name"]);
    ensure!(alike.count() == 1, "two plugins have this name");
    match marketplace.source_of(entry)? {
        Source::Directory { path } => Ok(plugin(&path, entry, places)?.1),
        _ => Ok(Vec::new()),
    }
}
