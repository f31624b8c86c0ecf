//! `cordon plugin enable` and `disable`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context as _, bail};
use cordon_plugins::enabled::{Switch, switches};
use cordon_policy::Layer;
use cordon_settings::keys::ENABLED_PLUGINS;
use cordon_text::printable;
use serde_json::{Map, Value, json};

use super::fetch::Store;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Scope {
    /// You, in every workspace
    User,
    /// You, in this workspace
    Local,
    /// Everybody who trusts this project's .claude/settings.json
    Project,
}

impl Store {
    pub fn find_installed(&self, wanted: &str) -> anyhow::Result<String> {
        let wanted = wanted.trim();
        let mut ids = self.inventory.ids();
        ids.retain(|id| *id == wanted || id.split('@').next() == Some(wanted));
        match &Vec::from_iter(ids.into_iter().cloned())[..] {
            [id] => Ok(id.clone()),
            [] => bail!(
                "{} is not installed: see `cordon plugin list`",
                printable(wanted)
            ),
            ids => bail!("choose one of {}", printable(ids.join(", "))),
        }
    }

    /// Fails if the administrator has decided otherwise.
    pub fn check_switch(&self, id: &str, scope: Scope, is_on: bool) -> anyhow::Result<()> {
        let merged = self.merged();
        let layer = match scope {
            Scope::User => Layer::User,
            Scope::Local => Layer::Local,
            Scope::Project => Layer::Project,
        };
        let mut settings = merged.list(ENABLED_PLUGINS);
        let bar = match settings
            .find(|it| it.layer() == Layer::Managed && it.member.as_deref() == Some(id))
        {
            Some(managed) => (managed.is_true() != is_on).then(|| managed.rule()),
            None => merged
                .locks
                .binding(layer, &format!("{ENABLED_PLUGINS}.{id}"))
                .filter(|_| is_on)
                .cloned(),
        };
        self.admit(&format!("switching {id} {}", word(is_on)), bar)
    }

    pub fn turn(&mut self, wanted: &str, scope: Scope, is_on: bool) -> anyhow::Result<()> {
        let id = self.find_installed(wanted)?;
        self.check_switch(&id, scope, is_on)?;
        let installed = self.inventory.installed(&id).filter(|_| is_on);
        self.admit(&id, installed.and_then(|it| it.bar(self.merged())))?;
        let (own, shown) = (&mut self.inventory.own, printable(&id));
        let switches_of = match scope {
            Scope::User => &mut own.enabled,
            Scope::Local => own
                .enabled_in
                .entry(self.places.workspace.root.clone())
                .or_default(),
            Scope::Project => {
                self.write_switch(&id, Some(is_on))?;
                say!(
                    "{shown} is {} in .claude/settings.json, once `cordon trust` has approved that",
                    word(is_on)
                );
                return Ok(());
            }
        };
        switches_of.insert(id.clone(), is_on);
        self.save()?;
        match (
            switches(self.merged(), &self.inventory.own, &self.places).get(&id),
            is_on,
        ) {
            (Some(Switch::On(rule)), false) | (Some(Switch::Off(rule)), true) => {
                say!(
                    "here {shown} stays {}, by {}",
                    word(!is_on),
                    printable(rule.origin.to_string())
                )
            }
            _ => say!("{shown} is {}", word(is_on)),
        }
        Ok(())
    }

    /// Sets or removes the plugin's entry in the project's settings.
    pub fn write_switch(&self, id: &str, is_on: Option<bool>) -> anyhow::Result<()> {
        let dir = self.places.workspace.root.join(".claude");
        let path = dir.join("settings.json");
        let by_hand = || {
            format!(
                "cannot rewrite {} without loss: edit {ENABLED_PLUGINS} there yourself",
                printable(&path)
            )
        };
        anyhow::ensure!(!dir.is_symlink() && !path.is_symlink(), by_hand());
        let old = cordon_settings::read_if_present(&path)?.unwrap_or(b"{}".to_vec());
        let body = old.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&old);
        let mut all: Map<String, Value> = serde_json::from_slice(body).with_context(by_hand)?;
        let switches = all
            .entry(ENABLED_PLUGINS)
            .or_insert(json!({}))
            .as_object_mut()
            .with_context(by_hand)?;
        match is_on {
            Some(is_on) => switches.insert(id.to_owned(), is_on.into()),
            None => switches.shift_remove(id),
        };
        let mode = path
            .metadata()
            .map_or(fs::Permissions::from_mode(0o644), |it| it.permissions());
        let text = serde_json::to_string_pretty(&all)? + "\n";
        fs::create_dir_all(&dir)?;
        cordon_files::replace_at(rustix::fs::CWD, &path, |file| {
            file.write_all(text.as_bytes())?;
            file.set_permissions(mode)
        })?;
        Ok(())
    }
}

fn word(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}
