//! A command's environment: the client's, filtered by the policy, under the session's own values.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::policy::network::Source;
use crate::supervisor::Context;

type Environment = BTreeMap<OsString, OsString>;

/// What leads to the gateway, the caches and the stand-ins. `None` removes a variable.
pub struct Overrides(BTreeMap<OsString, Option<OsString>>);

impl Overrides {
    /// What the session's plan, whose environment is `planned`, has changed in the supervisor's.
    pub fn between(context: &Context, planned: &Environment) -> Self {
        let inherited = context.policy.env.apply(std::env::vars_os());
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

    pub fn apply(&self, context: &Context, given: Option<Environment>) -> Environment {
        let given = given.unwrap_or_else(|| std::env::vars_os().collect());
        let mut env = context.policy.env.apply(given.into_iter());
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

fn masked(context: &Context) -> impl Iterator<Item = OsString> {
    let credentials = context.policy.network.options.credentials.iter();
    credentials.filter_map(|credential| match &credential.source {
        Source::Variable(name) => Some(name.into()),
        Source::File(_) => None,
    })
}
