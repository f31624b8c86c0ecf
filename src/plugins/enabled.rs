//! Which plugins are on, by the settings and by `cordon plugin enable`.

use std::collections::BTreeMap;

use cordon_policy::{Layer, Origin, Rule};
use cordon_settings::keys::ENABLED_PLUGINS;
use cordon_settings::{Merged, Places, Status};

use super::source::{self, Source};
use super::store::{Index, Installed};

pub enum Switch {
    On(Rule),
    Off(Rule),
    /// A project asks for it, and is not trusted.
    Untrusted(Rule),
    /// With the lock.
    Locked(Rule),
}

/// By `NAME@MARKETPLACE`. Cordon's own switches rank just above the user's and the local settings.
pub fn switches(merged: &Merged, index: &Index, places: &Places) -> BTreeMap<String, Switch> {
    let mut said = Vec::new();
    for setting in merged.written(ENABLED_PLUGINS) {
        let switch = match (&setting.status, setting.is_true()) {
            (Status::InForce | Status::Replaced, true) => Switch::On(setting.rule()),
            (Status::InForce | Status::Replaced, false) => Switch::Off(setting.rule()),
            (Status::Untrusted, true) => Switch::Untrusted(setting.rule()),
            (Status::Locked(lock), true) => Switch::Locked((**lock).clone()),
            _ => continue,
        };
        said.push((
            setting.layer(),
            setting.member.clone().unwrap_or_default(),
            switch,
        ));
    }
    let here = index.enabled_in.get(&places.workspace.root);
    for (layer, own) in [(Layer::User, Some(&index.enabled)), (Layer::Local, here)] {
        for (id, &is_on) in own.into_iter().flatten() {
            let rule = Rule {
                key: ENABLED_PLUGINS.to_owned(),
                text: format!("{id}: {is_on}"),
                origin: Origin {
                    layer,
                    file: "cordon plugin".to_owned(),
                    line: None,
                },
            };
            let switch = match merged
                .locks
                .binding(layer, &format!("{ENABLED_PLUGINS}.{id}"))
            {
                Some(lock) if is_on => Switch::Locked(lock.clone()),
                _ if is_on => Switch::On(rule),
                _ => Switch::Off(rule),
            };
            said.push((layer, id.clone(), switch));
        }
    }
    // What has no effect is told only where nothing else is said.
    said.sort_by_key(|(layer, _, switch)| {
        (matches!(switch, Switch::On(_) | Switch::Off(_)), *layer)
    });
    said.into_iter()
        .map(|(_, id, switch)| (id, switch))
        .collect()
}

impl Installed {
    /// The administrator's rule against its marketplace, or against its own source.
    pub fn bar(&self, merged: &Merged) -> Option<Rule> {
        let own = Source::of_plugin(&self.entry["source"]).ok();
        source::bar(self.marketplace.as_ref(), merged).or_else(|| own?.block(merged))
    }
}
