//! Loads the plugins that are on. One that is faulty is left out whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use cordon_plugins::enabled::{Switch, switches};
use cordon_plugins::manifest::Plugin;
use cordon_plugins::store::{self, Installed, Inventory};
use cordon_policy::hooks::Hook;
use cordon_policy::{Layer, Rule};
use cordon_protocol::extensions::{Folder, Owner, substitute};
use cordon_protocol::mcp::plain_name;
use cordon_settings::keys::{ENABLED_PLUGINS, PLUGIN_DIRS};
use cordon_settings::{Merged, Places, extension};
use serde_json::{Value, json};

use super::{Extensions, hooks_off, no_shell, project_variable};
use crate::Context;
use crate::context::make_folder;

pub struct Loaded {
    pub plugin: Plugin,
    id: String,
    /// That of the setting which has enabled it.
    pub layer: Layer,
    /// Nothing for one that is loaded from its folder.
    installed: Option<Installed>,
    pub hooks: Vec<Hook>,
    pub variables: BTreeMap<String, String>,
    /// Keeps an update from removing this copy.
    _in_use: Option<File>,
}

impl Loaded {
    pub fn bar_on_hooks(&self, merged: &Merged) -> Option<Rule> {
        let switch = merged
            .list(ENABLED_PLUGINS)
            .find(|it| it.member.as_ref() == Some(&self.id));
        let off = switch.filter(|it| it.layer() == Layer::Managed && !it.is_true());
        let barred = || self.installed.as_ref()?.bar(merged);
        (merged.locks.binding_plugin(self.layer, "hooks"))
            .or_else(|| hooks_off(merged, self.layer))
            .or_else(|| off.map(|it| it.rule()))
            .or_else(barred)
    }

    /// Each file's entries, with the plugin's variables filled in.
    pub fn servers(&self) -> impl Iterator<Item = (&Path, Value)> {
        self.plugin.servers.iter().map(|(file, servers)| {
            let mut servers = servers.clone();
            for server in servers.values_mut() {
                fill_in(server, &self.variables);
                if server["command"].is_string()
                    && (server["env"].is_null() || server["env"].is_object())
                {
                    for name in ["CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA"] {
                        server["env"][name] = json!(self.variables.get(name));
                    }
                }
            }
            (file.as_path(), servers.into())
        })
    }
}

impl Extensions {
    pub(super) fn add_plugins(&mut self, context: &Context, places: &Places) {
        let merged = &context.settings.merged;
        // A folder takes the place of an installed plugin of the same name.
        for setting in merged.list(PLUGIN_DIRS) {
            let root = setting.path(setting.text(), places);
            if let Err(why) = self.add_plugin(&root, None, setting.layer(), context, places) {
                self.notice(format!(
                    "the plugin in {} is left out: {why:#}",
                    root.display()
                ));
            }
        }
        if merged.written(ENABLED_PLUGINS).next().is_none() && !store::folder(places).exists() {
            return;
        }
        let mut inventory = Inventory::load(places);
        self.for_the_loop.notices.append(&mut inventory.faults);
        for (id, switch) in switches(merged, &inventory.own, places) {
            let what = format!("the plugin {id}");
            let why = match (switch, inventory.installed(&id)) {
                (Switch::Off(_), _) => continue,
                (Switch::Locked(lock), _) => {
                    self.refuse(what, lock);
                    continue;
                }
                (Switch::Untrusted(rule), _) => {
                    self.refusals
                        .push((format!("{what}, which waits for trust"), rule));
                    "the project asks for it: review with `cordon trust`".to_owned()
                }
                (Switch::On(_), None) => {
                    format!("it is not installed: run `cordon plugin install {id}`")
                }
                (Switch::On(rule), Some(installed)) => {
                    if let Some(bar) = installed.bar(merged) {
                        self.refuse(what, bar);
                        continue;
                    }
                    let (root, layer) = (installed.path.clone(), rule.origin.layer);
                    match self.add_plugin(&root, Some((id, installed)), layer, context, places) {
                        Ok(()) => continue,
                        Err(why) => format!("{why:#}"),
                    }
                }
            };
            self.notice(format!("{what} is left out: {why}"));
        }
    }

    fn add_plugin(
        &mut self,
        root: &Path,
        installed: Option<(String, Installed)>,
        layer: Layer,
        context: &Context,
        places: &Places,
    ) -> anyhow::Result<()> {
        let (merged, (id, installed)) = (&context.settings.merged, installed.unzip());
        let plugin = Plugin::read(
            root,
            installed.as_ref().map_or(&Value::Null, |it| &it.entry),
        )?;
        let id = id.unwrap_or(format!("{}@inline", plugin.name));
        if let Some(at) = self
            .plugins
            .iter()
            .position(|it| it.plugin.name == plugin.name)
        {
            // The administrator's plugin keeps its hooks, whatever takes its name.
            anyhow::ensure!(
                layer == Layer::Managed,
                "{} has the same name",
                self.plugins[at].id
            );
            let (other, owner) = (self.plugins.remove(at), Owner::Plugin(plugin.name.clone()));
            self.for_the_loop.folders.retain(|it| it.owner != owner);
            self.for_the_loop.plugins.remove(at);
            self.notice(format!(
                "the plugin {} is left out: {id} has the same name",
                other.id
            ));
        }
        let mut variables = project_variable(places);
        for (name, path) in [
            ("CLAUDE_PLUGIN_ROOT", &plugin.root),
            ("CLAUDE_PLUGIN_DATA", &data_folder(context, &id)?),
        ] {
            variables.insert(name.to_owned(), path.display().to_string());
        }
        let public = variables.clone();
        variables.extend(options(&plugin, &id, merged));
        let (mut hooks, mut remarks) = (Vec::new(), Vec::new());
        for (file, table) in &plugin.hooks {
            let mut read = extension::read(layer, file, table.clone(), places)?;
            hooks.append(&mut read.hooks);
            remarks.append(&mut read.remarks);
        }
        hooks
            .iter_mut()
            .for_each(|hook| hook.handler.variables = variables.clone());
        self.for_the_loop.notices.append(&mut remarks);
        if !plugin.unfollowed.is_empty() {
            self.notice(format!(
                "the plugin {id}: not followed: {}",
                plugin.unfollowed.join(", ")
            ));
        }
        for (content, path) in plugin.parts.iter().cloned() {
            self.for_the_loop.folders.push(Folder {
                content,
                path,
                owner: Owner::Plugin(plugin.name.clone()),
                variables: public.clone(),
                no_shell: no_shell(merged),
            });
        }
        let line = json!({"name": plugin.name, "path": public["CLAUDE_PLUGIN_ROOT"], "source": id, "version": plugin.version});
        self.for_the_loop.plugins.push(line);
        let loaded = Loaded {
            _in_use: File::open(&plugin.root)
                .ok()
                .filter(|it| it.try_lock_shared().is_ok()),
            plugin,
            id,
            layer,
            installed,
            hooks,
            variables,
        };
        if let Some(bar) = loaded
            .bar_on_hooks(merged)
            .filter(|_| !loaded.hooks.is_empty())
        {
            self.refuse(format!("each hook of the plugin {}", loaded.id), bar);
        }
        self.plugins.push(loaded);
        Ok(())
    }

    /// The plugins that lie in Cordon's state, which is otherwise hidden.
    pub fn stored(&self, places: &Places) -> impl Iterator<Item = &Path> {
        let (roots, store) = (
            self.plugins.iter().map(|it| it.plugin.root.as_path()),
            store::folder(places),
        );
        roots.filter(move |root| root.parent() == Some(&store))
    }

    /// The plugins' folders of programs.
    pub fn programs(&self) -> impl Iterator<Item = PathBuf> {
        let dirs = self.plugins.iter().map(|it| it.plugin.root.join("bin"));
        dirs.filter(|dir| dir.is_dir())
    }
}

/// In the workspace's own cache, so that what one repository leaves there reaches no other.
fn data_folder(context: &Context, id: &str) -> anyhow::Result<PathBuf> {
    make_folder(&context.cache_dir())?;
    let path = context
        .cache_dir()
        .join(format!("plugin-{}", plain_name(id)));
    // Whatever a command has put in its place stays, and is not followed.
    let _ = fs::create_dir(&path);
    Ok(path)
}

/// Each value under its name for `${…}`, and under that for the environment.
fn options(plugin: &Plugin, id: &str, merged: &Merged) -> Vec<(String, String)> {
    let given = merged
        .list("pluginConfigs")
        .find(|it| it.member.as_deref() == Some(id));
    let given = given.map(|it| it.node.to_json()).unwrap_or_default();
    let mut variables = Vec::new();
    for (name, default) in &plugin.options {
        let text = match given["options"].get(name).unwrap_or(default) {
            Value::Null => continue,
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let upper = plain_name(name).replace('-', "_").to_uppercase();
        variables.push((format!("user_config.{name}"), text.clone()));
        variables.push((format!("CLAUDE_PLUGIN_OPTION_{upper}"), text));
    }
    variables
}

fn fill_in(value: &mut Value, variables: &BTreeMap<String, String>) {
    match value {
        Value::String(text) => *text = substitute(text, variables),
        Value::Array(items) => items.iter_mut().for_each(|it| fill_in(it, variables)),
        Value::Object(members) => members.values_mut().for_each(|it| fill_in(it, variables)),
        _ => {}
    }
}
