//! What becomes of each change that Claude Code would save. Nothing here does I/O.
//!
//! A choice of looks or of a model goes to the user's own file. A choice about permissions, servers
//! or plugins is [`Kept`] for this workspace's supervised sessions, where the sandbox stands behind
//! it. Anything else could run a program beside the key, and is not saved.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::state::Object;

pub const VERSION: u32 = 1;
pub const ALLOW: &str = "permissions.allow";
/// Each takes a switch or one short word.
const HARMLESS: [&str; 18] = [
    "alwaysThinkingEnabled",
    "autoCompactEnabled",
    "autoScrollEnabled",
    "editorMode",
    "effortLevel",
    "fastMode",
    "model",
    "outputStyle",
    "preferredNotifChannel",
    "prefersReducedMotion",
    "promptSuggestionEnabled",
    "showTurnDuration",
    "spinnerTipsEnabled",
    "syntaxHighlightingDisabled",
    "terminalProgressBarEnabled",
    "theme",
    "tui",
    "verbose",
];
const LISTS: [&str; 5] = [
    ALLOW,
    "permissions.ask",
    "permissions.deny",
    "enabledMcpjsonServers",
    "disabledMcpjsonServers",
];
/// These reach no further than the sandbox, but would on the host.
const SWITCHES: [&str; 2] = [
    "enableAllProjectMcpServers",
    "skipDangerousModePermissionPrompt",
];
const MODE: &str = "permissions.defaultMode";
const MODES: [&str; 4] = ["default", "acceptEdits", "plan", "auto"];
const PLUGINS: &str = "enabledPlugins";
const LONGEST_WORD: usize = 100;
const LONGEST_ENTRY: usize = 4096;
const MOST_ENTRIES: usize = 2000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// Entries beyond the user's, by the list's key.
    pub lists: BTreeMap<String, BTreeSet<String>>,
    pub values: Object,
    pub disabled_plugins: BTreeSet<String>,
    /// Each with the user's record of it. A plugin that is installed anew has another.
    pub removed_plugins: Object,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    /// For the user's file. Null removes it.
    Choice(String, Value),
    /// For this workspace alone.
    Local(String, Value),
    Added(&'static str, String),
    Removed(&'static str, String),
    Plugin {
        name: String,
        is_on: bool,
    },
    /// Of this key.
    Refused(String),
}

/// What differs between the settings that Claude Code was shown and those that it would save.
pub fn changes(old: &Value, new: &Value, is_local: bool) -> Vec<Change> {
    let mut changes = Vec::new();
    let inner =
        names(&old["permissions"], &new["permissions"]).map(|it| format!("permissions.{it}"));
    for key in names(old, new)
        .filter(|it| it != "permissions")
        .chain(inner)
    {
        let (old, new) = (at(old, &key), at(new, &key));
        let name = key.as_str();
        let is_a_mode = name == MODE && (new.is_null() || MODES.iter().any(|mode| new == mode));
        if old == new {
            continue;
        } else if let Some(list) = LISTS.into_iter().find(|list| *list == name) {
            let (old, new) = (entries(old), entries(new));
            changes.extend(
                new.difference(&old)
                    .map(|it| Change::Added(list, it.clone())),
            );
            changes.extend(
                old.difference(&new)
                    .map(|it| Change::Removed(list, it.clone())),
            );
        } else if name == PLUGINS {
            let changed = names(old, new).filter(|name| old[name] != new[name]);
            changes.extend(changed.map(|name| Change::Plugin {
                is_on: new[&name] == true,
                name,
            }));
        } else if is_plain(new) && HARMLESS.contains(&name) && !is_local {
            changes.push(Change::Choice(key, new.clone()));
        } else if is_plain(new)
            && (HARMLESS.contains(&name) || SWITCHES.contains(&name) || is_a_mode)
        {
            changes.push(Change::Local(key, new.clone()));
        } else {
            changes.push(Change::Refused(key));
        }
    }
    changes
}

impl Kept {
    /// False if the change needs the user's own file, or there is no room for it.
    pub fn apply(&mut self, change: &Change, users: &Value) -> bool {
        match change {
            Change::Choice(key, _) | Change::Local(key, Value::Null) => {
                drop(self.values.shift_remove(key))
            }
            Change::Local(key, value) => drop(self.values.insert(key.clone(), value.clone())),
            Change::Added(list, entry) => {
                let entries = self.lists.entry((*list).to_owned()).or_default();
                if entries.len() >= MOST_ENTRIES || entry.len() > LONGEST_ENTRY {
                    return false;
                }
                entries.insert(entry.clone());
            }
            Change::Removed(list, entry) => {
                return self.lists.get_mut(*list).is_some_and(|it| it.remove(entry));
            }
            // Only what the user has switched on can be switched off, and on again.
            Change::Plugin { name, .. } if users[PLUGINS][name] != true => return false,
            Change::Plugin { name, is_on: true } => drop(self.disabled_plugins.remove(name)),
            Change::Plugin { name, .. } => drop(self.disabled_plugins.insert(name.clone())),
            Change::Refused(_) => return false,
        }
        true
    }

    /// The user's `settings` with these laid over them.
    pub fn settings(&self, mut settings: Value) -> Value {
        for (key, kept) in self.lists.iter().filter(|(_, kept)| !kept.is_empty()) {
            let list = key.split('.').fold(&mut settings, member);
            let new: Vec<_> = kept
                .difference(&entries(list))
                .map(|it| json!(it))
                .collect();
            match list {
                Value::Array(list) => list.extend(new),
                other => *other = new.into(),
            }
        }
        for (key, value) in &self.values {
            *key.split('.').fold(&mut settings, member) = value.clone();
        }
        for name in &self.disabled_plugins {
            *member(member(&mut settings, PLUGINS), name) = false.into();
        }
        settings
    }

    /// The user's list of `installed` plugins without those that were removed. Forgets a removal
    /// that the user has overtaken.
    pub fn plugins(&mut self, mut installed: Value) -> Value {
        self.removed_plugins.retain(|name, record| {
            let stands = installed["plugins"][name] == *record;
            if !stands {
                self.disabled_plugins.remove(name);
            }
            stands
        });
        if let Some(Value::Object(plugins)) = installed.get_mut("plugins") {
            plugins.retain(|name, _| !self.removed_plugins.contains_key(name));
        }
        installed
    }
}

/// A member of what is made an object if it is none.
pub fn member<'a>(table: &'a mut Value, name: &str) -> &'a mut Value {
    if !table.is_object() {
        *table = json!({});
    }
    &mut table[name]
}

fn at<'a>(settings: &'a Value, key: &str) -> &'a Value {
    match key.split_once('.') {
        Some((table @ "permissions", name)) => &settings[table][name],
        _ => &settings[key],
    }
}

/// Of the members of either.
pub fn names(old: &Value, new: &Value) -> impl Iterator<Item = String> + use<> {
    let tables = [old, new].into_iter().filter_map(Value::as_object);
    BTreeSet::from_iter(tables.flat_map(|table| table.keys().cloned())).into_iter()
}

fn entries(list: &Value) -> BTreeSet<String> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).map(str::to_owned).collect()
}

fn is_plain(value: &Value) -> bool {
    let is_of_a_word = |c: char| c.is_ascii_alphanumeric() || "-_.:@/[] ".contains(c);
    match value {
        Value::Null | Value::Bool(_) => true,
        Value::String(word) => {
            word.len() <= LONGEST_WORD && !word.contains("..") && word.chars().all(is_of_a_word)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_is_sorted_by_what_it_could_do() {
        let old = json!({"theme": "dark", "hooks": {"Stop": []}, "permissions": {"deny": ["A"]}, "enabledPlugins": {"p": true}});
        let new = json!({
            "model": "opus[1m]", "outputStyle": "../x", "apiKeyHelper": "x",
            "permissions": {"allow": ["B"], "defaultMode": "bypassPermissions"}, "enabledPlugins": {"q": true},
        });
        let (refused, mut kept) = (|key: &str| Change::Refused(key.into()), Kept::default());
        let plugin = |name: &str, is_on| Change::Plugin {
            name: name.into(),
            is_on,
        };
        let found = changes(&old, &new, false).into_iter();
        let outcomes: Vec<_> = found.map(|it| (kept.apply(&it, &old), it)).collect();
        let expected = [
            (false, refused("apiKeyHelper")),
            (true, plugin("p", false)),
            (false, plugin("q", true)),
            (false, refused("hooks")),
            (true, Change::Choice("model".into(), "opus[1m]".into())),
            (false, refused("outputStyle")),
            (true, Change::Choice("theme".into(), Value::Null)),
            (true, Change::Added(ALLOW, "B".into())),
            (false, refused("permissions.defaultMode")),
            (false, Change::Removed("permissions.deny", "A".into())),
        ];
        assert_eq!(outcomes, expected);
        let shown = kept.settings(old);
        assert_eq!(shown["permissions"], json!({"deny": ["A"], "allow": ["B"]}));
        assert_eq!(shown[PLUGINS], json!({"p": false}));
    }
}
