//! Which variables a confined command inherits, and which are set for it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use bstr::ByteSlice;

use super::network::wildcard;
use super::{Decision, Layer, Rule};

pub type Environment = BTreeMap<OsString, OsString>;

static INHERITED: LazyLock<Rule> =
    LazyLock::new(|| Rule::built_in("default", "what no rule drops is inherited"));
static HOLDS_PASSWORD: LazyLock<Rule> =
    LazyLock::new(|| Rule::built_in("cordon.dropEnv", "a URL with a password"));

#[derive(Debug, Clone, Default)]
pub struct EnvRules {
    /// Patterns in upper case: a drop ignores case.
    drops: Vec<(String, Rule)>,
    passes: Vec<(String, Rule)>,
    values: Environment,
    /// Values that hold `{cache}` or `{inherited}`.
    for_cache: BTreeMap<OsString, String>,
}

impl EnvRules {
    /// Withholds the variables that match. `*` is a wildcard.
    pub fn drop(&mut self, pattern: &str, rule: Rule) {
        self.drops.push((pattern.to_ascii_uppercase(), rule));
    }

    pub fn pass(&mut self, pattern: &str, rule: Rule) {
        self.passes.push((pattern.to_owned(), rule));
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.into(), value.into());
    }

    pub fn set_for_cache(&mut self, name: &str, template: &str) {
        self.for_cache.insert(name.into(), template.to_owned());
    }

    /// The variables of `cordon.cacheEnv`, with their templates.
    pub fn cache_variables(&self) -> &BTreeMap<OsString, String> {
        &self.for_cache
    }

    /// Points tools at the workspace's own `cache`, but for variables that `env` sets outright.
    pub fn lead_to_cache(&self, env: &mut Environment, cache: &Path) {
        for (name, template) in &self.for_cache {
            if !self.values.contains_key(name) {
                let inherited = env.remove(name).unwrap_or_default();
                let fill = |part: &str| {
                    part.as_bytes()
                        .replace("{cache}", cache.as_os_str().as_bytes())
                };
                let value = bstr::join(
                    inherited.as_bytes(),
                    template.split("{inherited}").map(fill),
                );
                env.insert(name.clone(), OsStr::from_bytes(value.trim_ascii()).into());
            }
        }
    }

    /// Whether the host's variable is inherited. A pass lifts the default's drops, and those of
    /// its own layer that are wider than it.
    pub fn decide(&self, name: &OsStr, value: &OsStr) -> (Decision, &Rule) {
        let name = name.to_string_lossy();
        let upper = name.to_ascii_uppercase();
        let passes = || self.passes.iter().filter(|pass| wildcard(&pass.0, &name));
        let is_lifted = |(pattern, drop): &(String, Rule)| {
            passes().any(|(passed, pass)| {
                let is_narrower = pattern.contains('*') && !passed.contains('*');
                drop.origin.layer == Layer::Default
                    || is_narrower && pass.origin.layer == drop.origin.layer
            })
        };
        let drops = self.drops.iter().filter(|drop| wildcard(&drop.0, &upper));
        let holding = drops.filter(|drop| !is_lifted(drop));
        if let Some((_, drop)) = holding.max_by_key(|drop| drop.1.origin.layer) {
            return (Decision::Deny, drop);
        }
        match passes().next() {
            Some((_, pass)) => (Decision::Allow, pass),
            None if holds_password(&value.to_string_lossy()) => (Decision::Deny, &HOLDS_PASSWORD),
            None => (Decision::Allow, &INHERITED),
        }
    }

    /// The rule by which someone, and not just the default, withholds this variable.
    pub fn written_drop(&self, name: &str) -> Option<&Rule> {
        let (decision, rule) = self.decide(name.as_ref(), OsStr::new(""));
        (decision == Decision::Deny && rule.origin.layer != Layer::Default).then_some(rule)
    }

    /// The command's environment: the host's without its secrets, and with `env` laid over it.
    pub fn apply(&self, host: &Environment) -> Environment {
        let mut env = host.clone();
        env.retain(|name, value| self.decide(name, value).0 == Decision::Allow);
        env.extend(self.values.clone());
        env
    }
}

/// `scheme://user:password@host`, anywhere in the value.
fn holds_password(value: &str) -> bool {
    value.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', '?', '#', ' ']).next().unwrap_or(rest);
        let login = authority
            .rsplit_once('@')
            .and_then(|(login, _)| login.split_once(':'));
        login.is_some_and(|(_, password)| !password.is_empty())
    })
}
