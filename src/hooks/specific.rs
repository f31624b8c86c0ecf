//! The members of `hookSpecificOutput` that belong to one event, and are no decision.

use cordon_policy::hooks::Event;
use serde_json::{Map, Value};

pub const OUTPUT: &str = "updatedToolOutput";

/// Those that have an effect, under their usual names.
pub fn followed(event: &Event, whole: &Value, specific: &Value) -> Map<String, Value> {
    let names: &[&str] = match event.name {
        "PostToolUse" | "PostToolUseFailure" => &[OUTPUT, "updatedMCPToolOutput"],
        "PermissionRequest" => &["interrupt"],
        "MessageDisplay" => &["displayContent"],
        "SessionStart" => &["watchPaths", "reloadSkills"],
        "CwdChanged" | "FileChanged" => &["watchPaths"],
        "Elicitation" | "ElicitationResult" => &["action", "content"],
        _ => &[],
    };
    // A redaction that stands one level too high must not be lost.
    let places = [specific, member(specific, "decision"), whole];
    let found = names.iter().filter_map(|&name| {
        let mut values = places.iter().map(|place| member(place, name));
        Some((name.to_owned(), values.find(|it| !it.is_null())?.clone()))
    });
    found.collect()
}

/// A message for each that only Claude Code follows.
pub fn passed_over(specific: &Value) -> impl Iterator<Item = String> {
    let places = [specific, member(specific, "decision")];
    let is_given = move |name: &&str| places.iter().any(|it| !member(it, name).is_null());
    let names = [
        "updatedPermissions",
        "initialUserMessage",
        "sessionTitle",
        "retry",
        "worktreePath",
    ];
    let given = names.into_iter().filter(is_given);
    given.map(|name| format!("a hook's {name} is not followed"))
}

/// The member of this name, in any letter case and with or without `_`.
pub fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut members = object.as_object().into_iter().flatten();
    let is_meant = |key: &str| key.replace('_', "").eq_ignore_ascii_case(name);
    let found = members.find(|(key, value)| is_meant(key) && !value.is_null());
    found.map_or(&Value::Null, |(_, value)| value)
}
