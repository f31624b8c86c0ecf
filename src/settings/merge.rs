//! Merges the layers. This is the one place where scopes, locks and trust are applied: a reader
//! sees only the settings that are in force.

use std::collections::BTreeMap;

use cordon_policy::{Layer, Rule, Standing};

use super::document::Node;
use super::finding::{Error, Findings, Kind};
use super::key::{Key, Power, Scope, Support};
use super::keys;
use super::locks::Locks;
use super::setting::{Setting, Status};

#[derive(Debug, Clone, Default)]
pub struct Merged {
    /// Each key's settings, lowest layer first.
    by_key: BTreeMap<&'static str, Vec<Setting>>,
    pub locks: Locks,
}

impl Merged {
    /// `settings` come lowest layer first.
    pub fn new(settings: Vec<Setting>, findings: &mut Findings) -> Result<Self, Error> {
        let mut merged = Self {
            locks: Locks::gather(&settings)?,
            by_key: BTreeMap::new(),
        };
        for setting in settings {
            let of_key = merged.by_key.entry(setting.key.name).or_default();
            of_key.push(setting);
        }
        for of_key in merged.by_key.values_mut() {
            // The index of the value in force, for each member of a map.
            let mut current: BTreeMap<Option<String>, usize> = BTreeMap::new();
            // The same without untrusted files, which must not make another's value look like a grant.
            let mut settled = current.clone();
            for index in 0..of_key.len() {
                let (earlier, [setting, ..]) = of_key.split_at_mut(index) else {
                    break;
                };
                let is_untrusted = setting.source.standing == Standing::Untrusted;
                let beneath = if is_untrusted { &current } else { &settled };
                let beneath = beneath.get(&setting.member).map(|&old| &earlier[old].node);
                setting.is_grant = setting.key.loosens(&setting.node, beneath);
                let old = current.get(&setting.member).map(|&old| &mut earlier[old]);
                setting.status = judge(setting, old.as_deref(), &merged.locks, findings);
                if setting.status == Status::InForce && !setting.key.adds_up() {
                    if let Some(old) = old {
                        replace(old, setting, findings);
                    }
                    current.insert(setting.member.clone(), index);
                    if !is_untrusted {
                        settled.insert(setting.member.clone(), index);
                    }
                }
            }
        }
        merged.turn_hooks_off();
        Ok(merged)
    }

    fn turn_hooks_off(&mut self) {
        let Some(switch) = self.switched_on("disableAllHooks").map(Setting::rule) else {
            return;
        };
        for hook in self.by_key.get_mut("hooks").into_iter().flatten() {
            let is_in_reach =
                hook.layer() != Layer::Managed || switch.origin.layer == Layer::Managed;
            if is_in_reach && hook.status == Status::InForce {
                hook.status = Status::Locked(Box::new(switch.clone()));
            }
        }
    }

    /// Every setting of every key, whatever became of it.
    pub fn all(&self) -> impl Iterator<Item = &Setting> {
        self.by_key.values().flatten()
    }

    /// Every setting of `key`, whatever became of it.
    pub fn written(&self, key: &str) -> impl DoubleEndedIterator<Item = &Setting> + use<'_> {
        debug_assert!(keys::named(key).is_some(), "{key} is not declared");
        self.by_key.get(key).into_iter().flatten()
    }

    /// The entries in force of a list or map, lowest layer first.
    pub fn list(&self, key: &str) -> impl DoubleEndedIterator<Item = &Setting> + use<'_> {
        self.written(key).filter(|s| s.status == Status::InForce)
    }

    /// The value in force of a scalar.
    pub fn value(&self, key: &str) -> Option<&Setting> {
        self.list(key).next_back()
    }

    /// The value in force of a switch, if it is `true`.
    pub fn switched_on(&self, key: &str) -> Option<&Setting> {
        self.value(key).filter(|setting| setting.is_true())
    }
}

/// What becomes of `setting`, which would take the place of `old`.
fn judge(
    setting: &Setting,
    old: Option<&Setting>,
    locks: &Locks,
    findings: &mut Findings,
) -> Status {
    let (key, layer) = (setting.key, setting.layer());
    let is_false = setting.node.flag() == Some(false);
    let mut ignore = |why: &str| {
        let message = format!("{} is ignored: {why}", key.name);
        findings.add(Kind::Ignored, setting.place(), message);
        Status::Ignored
    };
    if layer == Layer::Default {
        return Status::InForce;
    }
    if key.scope == Scope::ManagedOnly && layer != Layer::Managed {
        return match is_false {
            true => Status::Ignored,
            false => ignore("only the managed layer can set it"),
        };
    }
    if key.support == Support::Unenforced && !is_false {
        let message = format!("Cordon cannot enforce {}: remove it to start", key.name);
        findings.add(Kind::Unenforced, setting.place(), message);
        return Status::Ignored;
    }
    let is_bypass = key.name == "permissions.defaultMode" && setting.text() == "bypassPermissions";
    if let Some(lock) = locks.on_bypass().filter(|_| is_bypass) {
        report_overridden(setting, lock, findings);
        return Status::Locked(Box::new(lock.clone()));
    }
    if !setting.is_grant {
        return Status::InForce;
    }
    if let Some(lock) = locks.against(setting) {
        report_overridden(setting, lock, findings);
        return Status::Locked(Box::new(lock.clone()));
    }
    if let Support::Ignored(why) = key.support {
        return ignore(why);
    }
    // Managed files combine: where values can be ranked, the strictest stays.
    if let Some(old) = old.filter(|old| old.layer() == Layer::Managed && is_ranked(key, &old.node))
    {
        report_overridden(setting, &old.rule(), findings);
        return Status::Locked(Box::new(old.rule()));
    }
    let is_project = matches!(layer, Layer::Project | Layer::Local);
    if is_project && (key.scope == Scope::Personal || is_bypass) {
        return ignore("a project may only tighten it, even when trusted");
    }
    if key.scope == Scope::UserOrManaged && !matches!(layer, Layer::User | Layer::Managed) {
        return ignore("only the user and managed layers can loosen it");
    }
    if setting.source.standing == Standing::Untrusted && !matches!(key.power, Power::Reopens) {
        return Status::Untrusted;
    }
    Status::InForce
}

fn is_ranked(key: &Key, value: &Node) -> bool {
    key.switch(value).is_some() || matches!(key.power, Power::Tightens | Power::LoosensOver(_))
}

fn replace(old: &mut Setting, new: &Setting, findings: &mut Findings) {
    old.status = Status::Replaced;
    let was_chosen = !matches!(old.layer(), Layer::Default | Layer::Managed);
    if was_chosen && new.layer() == Layer::Managed && old.node.to_json() != new.node.to_json() {
        report_overridden(old, &new.rule(), findings);
        old.status = Status::Locked(Box::new(new.rule()));
    }
}

pub fn report_overridden(setting: &Setting, by: &Rule, findings: &mut Findings) {
    let message = format!("{} is overridden by {by} ({})", setting.rule(), by.origin);
    findings.add(Kind::Overridden, setting.place(), message);
}
