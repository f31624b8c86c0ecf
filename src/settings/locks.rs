//! The managed layer's locks: the written ones, and those that its denies imply.

use cordon_policy::{Layer, Rule};

use super::finding::Error;
use super::key::{Key, Shape, is_beneath};
use super::keys::{self, ALLOW_READ, ALLOW_WRITE, ALLOWED_DOMAINS, DENY_READ, DENY_WRITE};
use super::permission_rule::{self, Feeds};
use super::setting::Setting;
use super::unknown::{closest, meant_key};

/// Each switch, and the keys that it locks.
const SWITCHES: [(&str, &[&str]); 7] = [
    ("disableSideloadFlags", &[keys::PLUGIN_DIRS]),
    ("allowManagedPermissionRulesOnly", &["permissions.allow"]),
    (
        "allowManagedHooksOnly",
        &["hooks", "allowedHttpHookUrls", "httpHookAllowedEnvVars"],
    ),
    ("allowManagedMcpServersOnly", &["allowedMcpServers"]),
    (
        "sandbox.allowManagedExcludedCommandsOnly",
        &["sandbox.excludedCommands"],
    ),
    (
        "sandbox.filesystem.allowManagedReadPathsOnly",
        &[ALLOW_READ],
    ),
    (
        "sandbox.network.allowManagedDomainsOnly",
        &[ALLOWED_DOMAINS],
    ),
];

const PLUGINS_ONLY: &str = "strictPluginOnlyCustomization";
/// What that can name, and the keys that add one. Skills and agents have folders in place of keys.
const CUSTOMISATIONS: [(&str, &[&str]); 4] = [
    ("skills", &["skills"]),
    ("agents", &["agents"]),
    ("hooks", &["hooks"]),
    (
        "mcp",
        &["mcp", "enableAllProjectMcpServers", "enabledMcpjsonServers"],
    ),
];

/// A command outside the sandbox is past every rule of the sandbox, and among all the host's
/// sockets there is always one that starts such a command.
const WAYS_OUT: [&str; 5] = [
    "sandbox.excludedCommands",
    "sandbox.allowUnsandboxedCommands",
    "sandbox.failIfUnavailable",
    "sandbox.enabled",
    "sandbox.network.allowAllUnixSockets",
];

#[derive(Debug, Clone, Default)]
pub struct Locks {
    /// A key, a table of keys or a member of a map, and the rule that locks it.
    keys: Vec<(String, Rule)>,
    /// Layers that may loosen nothing.
    layers: Vec<(Layer, Rule)>,
    /// The one lock that any layer may set.
    bypass: Option<Rule>,
    /// Keys by which a file with a scope could undo this rule of the file with this number.
    across_files: Vec<(&'static [&'static str], u32, Rule)>,
}

impl Locks {
    /// A lock in any managed file holds, whatever the others say.
    pub fn gather(settings: &[Setting]) -> Result<Self, Error> {
        let bars_bypass = |s: &&Setting| s.key.name == "permissions.disableBypassPermissionsMode";
        let mut locks = Self {
            bypass: settings.iter().rfind(bars_bypass).map(Setting::rule),
            ..Self::default()
        };
        let managed = || settings.iter().filter(|s| s.layer() == Layer::Managed);
        for setting in managed() {
            let name = setting.key.name;
            let switch = SWITCHES.iter().find(|switch| switch.0 == name);
            if let Some((_, keys)) = switch.filter(|_| setting.is_true()) {
                locks.add(keys, &setting.rule());
            } else if name == "cordon.locked" {
                check_lockable(setting)?;
                locks.add(&[setting.text()], &setting.rule());
            } else if name == "allowedSettingSources" {
                locks.bar_layers_unlisted_in(setting);
            } else if name == PLUGINS_ONLY {
                let words = setting.node.items();
                for (word, keys) in CUSTOMISATIONS {
                    let mut words = words.iter().filter_map(|item| item.text());
                    if setting.is_true() || words.any(|w| closest(w, [word].into_iter()).is_some())
                    {
                        locks.add(keys, &setting.rule());
                    }
                }
            }
        }

        let confining = [
            ALLOW_READ,
            ALLOW_WRITE,
            DENY_READ,
            DENY_WRITE,
            ALLOWED_DOMAINS,
        ];
        if let Some(lock) = confining.iter().find_map(|key| locks.on(key)).cloned() {
            locks.add(&WAYS_OUT, &lock);
        }
        if let Some(deny) = managed().find(|s| denies_files(s)) {
            locks.add(&["sandbox.filesystem.disabled"], &deny.rule());
        }
        if let Some(deny) = managed().find(|s| denies_files(s) || denies_more(s)) {
            locks.add(&WAYS_OUT, &deny.rule());
        }
        let forbids_leaving = |s: &&Setting| s.key.name == WAYS_OUT[1] && !s.is_true();
        if let Some(setting) = managed().find(forbids_leaving) {
            locks.add(&WAYS_OUT[..4], &setting.rule());
        }
        if managed().any(|s| s.source.reach.is_scoped) {
            managed().for_each(|setting| locks.shield(setting));
        }
        Ok(locks)
    }

    /// Keeps other files with a scope from undoing `setting` wholesale.
    fn shield(&mut self, setting: &Setting) {
        let (name, file) = (setting.key.name, setting.source.number);
        let (hides, runs) = (denies_files(setting), name == "hooks");
        let denies = hides || denies_more(setting) || name == "permissions.deny";
        let shields: [(bool, &'static [&'static str]); 3] = [
            (hides, &["sandbox.filesystem.disabled"]),
            (denies, &WAYS_OUT),
            (runs, &["disableAllHooks"]),
        ];
        for (_, keys) in shields.into_iter().filter(|shield| shield.0) {
            if !self
                .across_files
                .iter()
                .any(|it| (it.0, it.1) == (keys, file))
            {
                self.across_files.push((keys, file, setting.rule()));
            }
        }
    }

    fn add(&mut self, keys: &[&str], rule: &Rule) {
        let locks = keys.iter().map(|&key| (key.to_owned(), rule.clone()));
        self.keys.extend(locks);
    }

    fn bar_layers_unlisted_in(&mut self, setting: &Setting) {
        for (layer, name) in [
            (Layer::User, "user"),
            (Layer::Project, "project"),
            (Layer::Local, "local"),
            (Layer::Flag, "flag"),
        ] {
            let mut listed = setting.node.items().iter().filter_map(|item| item.text());
            if !listed.any(|listed| listed.starts_with(name)) {
                self.layers.push((layer, setting.rule()));
            }
        }
    }

    /// The rule that rules out the mode `bypassPermissions`, if any.
    pub fn on_bypass(&self) -> Option<&Rule> {
        self.bypass.as_ref()
    }

    /// The lock that covers `key`, if any.
    pub fn on(&self, key: &str) -> Option<&Rule> {
        let mut locks = self.keys.iter();
        let lock = locks.find(|(name, _)| name == key || is_beneath(key, name));
        lock.map(|(_, rule)| rule)
    }

    /// The lock that keeps `layer` from loosening by `key`.
    pub fn binding(&self, layer: Layer, key: &str) -> Option<&Rule> {
        if matches!(layer, Layer::Default | Layer::Managed) {
            return None;
        }
        let barred = self.layers.iter().find(|(barred, _)| *barred == layer);
        self.on(key).or(barred.map(|(_, rule)| rule))
    }

    /// The lock that keeps a plugin which `layer` has enabled from loosening by `key`.
    pub fn binding_plugin(&self, layer: Layer, key: &str) -> Option<Rule> {
        let mut others = self.clone();
        others.keys.retain(|(_, rule)| rule.key != PLUGINS_ONLY);
        others.binding(layer, key).cloned()
    }

    /// The lock that keeps `setting` from loosening.
    pub fn against(&self, setting: &Setting) -> Option<&Rule> {
        let (key, layer) = (setting.key, setting.layer());
        if setting.source.reach.is_scoped {
            let mut others = self
                .across_files
                .iter()
                .filter(|it| it.1 != setting.source.number);
            return others.find(|it| it.0.contains(&key.name)).map(|it| &it.2);
        }
        let mut names = std::iter::once(&key.name).chain(key.acts_as);
        names
            .find_map(|name| self.binding(layer, name))
            .or_else(|| {
                let member = setting.member.as_ref()?;
                self.binding(layer, &format!("{}.{member}", key.name))
            })
    }
}

/// A misspelt lock would lock nothing.
fn check_lockable(setting: &Setting) -> Result<(), Error> {
    let name = setting.text();
    let covers = |key: &Key| {
        key.name == name
            || is_beneath(key.name, name)
            || matches!(key.shape, Shape::Map(_)) && is_beneath(name, key.name)
    };
    if keys::all().any(covers) {
        return Ok(());
    }
    let hint = meant_key(name).map(|key| format!(" (did you mean \"{key}\"?)"));
    let message = format!("there is no key \"{name}\"{}", hint.unwrap_or_default());
    Err(setting.error(&setting.node, message))
}

fn denies_files(setting: &Setting) -> bool {
    match setting.key.name {
        "permissions.deny" => permission_rule::feeds(setting.text()) == Some(Feeds::Files),
        DENY_READ | DENY_WRITE | "cordon.gitControl" | "sandbox.credentials.files" => true,
        "sandbox.filesystem.deny" | "sandbox.filesystem.ask" => true,
        "cordon.workspaceWritable" => !setting.is_true(),
        _ => false,
    }
}

/// Whether the setting withholds hosts or variables.
fn denies_more(setting: &Setting) -> bool {
    match setting.key.name {
        "permissions.deny" => permission_rule::feeds(setting.text()) == Some(Feeds::Network),
        "cordon.dropEnv" | "sandbox.credentials.envVars" => true,
        name => {
            let is_list = matches!(setting.key.shape, Shape::List(_));
            is_beneath(name, "sandbox.network") && is_list && setting.key.restricts()
        }
    }
}
