//! A command's environment: the supervisor's as the policy filters it, then the client's changes,
//! then the session's own values.

use std::collections::BTreeMap;
use std::ffi::OsString;

use cordon_policy::Environment;
use cordon_policy::network::Source;

use crate::Context;

/// `None` removes a variable.
pub type Changes = BTreeMap<OsString, Option<OsString>>;

/// What leads to the gateway, the caches and the stand-ins.
pub struct Overrides(Changes);

impl Overrides {
    /// What the session's plan, whose environment is `planned`, has changed in the supervisor's.
    pub fn between(context: &Context, planned: &Environment) -> Self {
        let inherited = context.policy.env.apply(&context.env);
        let names = inherited.keys().chain(planned.keys());
        let changed = names.filter(|&name| inherited.get(name) != planned.get(name));
        let names = changed.cloned().chain(masked(context));
        let with_value = |name| (planned.get(&name).cloned(), name);
        Self(
            names
                .map(with_value)
                .map(|(value, name)| (name, value))
                .collect(),
        )
    }

    /// A client means what it sets, so of the drops only those that somebody wrote apply to it.
    pub fn apply(&self, context: &Context, given: Changes) -> Environment {
        let rules = &context.policy.env;
        let mut env = rules.apply(&context.env);
        for (name, value) in given {
            match value {
                Some(_) if rules.written_drop(&name.to_string_lossy()).is_some() => None,
                Some(value) => env.insert(name, value),
                None => env.remove(&name),
            };
        }
        // One that a reload has added has no stand-in, and is withheld.
        for name in masked(context) {
            env.remove(&name);
        }
        for (name, value) in &self.0 {
            match value {
                Some(value) => env.insert(name.clone(), value.clone()),
                None => env.remove(name),
            };
        }
        env
    }
}

/// The variables for which commands get a stand-in.
pub fn masked(context: &Context) -> impl Iterator<Item = OsString> {
    let credentials = context.policy.network.options.credentials.iter();
    credentials.filter_map(|credential| match &credential.source {
        Source::Variable(name) => Some(name.into()),
        Source::File(_) => None,
    })
}
