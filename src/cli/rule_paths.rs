//! The paths behind a rule, for the commands that show rules.

use std::collections::HashMap;

use cordon_policy::{Policy, Rule};

/// The absolute patterns that each rule stands for.
pub fn paths_by_rule(policy: &Policy) -> HashMap<&Rule, Vec<String>> {
    let mut paths: HashMap<_, Vec<_>> = HashMap::new();
    let of_tools = policy.tools.paths.iter().map(|(_, rule)| rule);
    for rule in policy.files.as_added().chain(of_tools) {
        let known = paths.entry(&rule.rule).or_default();
        let pattern = rule.pattern.to_string();
        if !known
            .iter()
            .any(|known| pattern == *known || pattern == format!("{known}/**"))
        {
            known.push(pattern);
        }
    }
    paths
}
