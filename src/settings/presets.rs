//! `cordon.presets`. A preset counts as if it were written out where it is named, so that trust
//! and locks apply to each of its values.

use std::sync::Arc;

use cordon_policy::presets::PRESETS;

use super::document::{self, Syntax};
use super::finding::{Error, Findings, Kind};
use super::keys::PRESETS_KEY;
use super::locks::Locks;
use super::setting::Setting;
use super::unknown::closest;
use super::{embedded, validate};

/// Puts the content of each preset after the entry that names it.
pub fn expand(settings: Vec<Setting>, findings: &mut Findings) -> Result<Vec<Setting>, Error> {
    if settings.iter().all(|s| s.key.name != PRESETS_KEY) {
        return Ok(settings);
    }
    let locks = Locks::gather(&settings)?;
    let (mut all, mut seen) = (Vec::new(), Vec::new());
    for setting in settings {
        let mut content = Vec::new();
        if setting.key.name == PRESETS_KEY && locks.against(&setting).is_none() {
            let name = setting.text().trim().to_ascii_lowercase();
            match PRESETS.iter().find(|preset| preset.name == name) {
                Some(preset) if seen.contains(&(setting.source.number, preset.name)) => {}
                Some(preset) => {
                    seen.push((setting.source.number, preset.name));
                    content = read(preset.toml, &setting, findings)?;
                }
                None => report_unknown(&setting, findings),
            }
        }
        all.push(setting);
        all.append(&mut content);
    }
    Ok(all)
}

fn read(toml: &str, entry: &Setting, findings: &mut Findings) -> Result<Vec<Setting>, Error> {
    let root = document::parse(toml.as_bytes(), Syntax::Toml);
    let root = root.map_err(|(_, message)| entry.error(&entry.node, message))?;
    let mut content = validate::settings(&Arc::clone(&entry.source), root, findings)?;
    for setting in &mut content {
        setting.node.at = entry.node.at;
    }
    Ok(content)
}

fn report_unknown(entry: &Setting, findings: &mut Findings) {
    let (name, names) = (entry.text(), PRESETS.iter().map(|preset| preset.name));
    let (kind, hint) = match closest(name, embedded::names()) {
        Some(near) if names.clone().any(|name| name == near) => {
            (Kind::Malformed, format!("did you mean \"{near}\"?"))
        }
        // Those policies restrict, so going on without one would drop its rules.
        Some(near) => (Kind::Unenforced, format!("give it as --policy {near}")),
        None => {
            let names = names.collect::<Vec<_>>().join(", ");
            (Kind::Malformed, format!("known: {names}"))
        }
    };
    let message = format!("{PRESETS_KEY}: no preset is named \"{name}\" ({hint})");
    findings.add(kind, entry.place(), message);
}
