//! Finds the restrictions in what a client sends. A client that gets only an error may go on as if
//! they held, so each that cannot be kept ends the session.

use cordon_policy::tools::Mode;
use cordon_protocol::agent::Initialization;
use cordon_protocol::frontend::START_MEMBERS;
use serde::Deserialize;
use serde_json::Value;

/// Members of `initialize` that the loop takes from the first line, and that restrict it.
const FIXED_RESTRICTIONS: [&str; 2] = ["agents", "skills"];
/// The others that it takes from there.
const FIXED_ADDITIONS: [&str; 3] = ["systemPrompt", "appendSystemPrompt", "jsonSchema"];
/// Members that add something, and are not followed. Without them the agent can do no more.
const UNFOLLOWED: [&str; 2] = ["appendSubagentSystemPrompt", "planModeInstructions"];
/// Members that describe the client, bear on what Cordon does not have, or declare `servers`.
const HARMLESS: [&str; 21] = [
    "subtype",
    "cordon",
    "agentSdkVersion",
    "title",
    "systemPromptSnapshot",
    "excludeDynamicSections",
    "mcpServers",
    "sdkMcpServers",
    "sdkMcpServerConfigs",
    "sdkMcpServerManifests",
    "sdkMcpServerManifestsOrigin",
    "promptSuggestions",
    "agentProgressSummaries",
    "forwardSubagentText",
    "forwardNestedSubagentToolCalls",
    "supportedDialogKinds",
    "perTaskStopAffordance",
    "askWhenAutoModeCannotCheck",
    "rapidFollowupPreempt",
    "offersBypassSwitchBack",
    "keepsBypassHeld",
];
/// Members that restrict nothing while they are empty. Any unknown one may be an allow list, which
/// restricts most then.
const RESTRICTING: [&str; 3] = ["toolAliases", "plugins", "managedSettings"];

/// Names what the client has sent.
#[derive(Debug, thiserror::Error)]
#[error(
    "the program on standard input has sent {0}, which Cordon cannot enforce: give rules by \
     --settings and --disallowedTools, and see \"What stops the session\" in the manual"
)]
pub struct Unenforceable(pub String);

/// Fails at a request that would change the settings of a running session.
pub fn check_request(request: &Value) -> Result<(), Unenforceable> {
    match request["subtype"].as_str().unwrap_or_default() {
        name @ ("apply_flag_settings" | "update_settings" | "set_mcp_permission_mode_override") => {
            Err(Unenforceable(format!("the request {name}")))
        }
        _ => Ok(()),
    }
}

/// Gives the members that are left out. `first` is what the loop has started with, if it has.
pub fn check_initialize(
    request: &Value,
    first: Option<&Value>,
) -> Result<Vec<String>, Unenforceable> {
    let refuse =
        |name: &str, why: &str| Unenforceable(format!("{name} in its initialize request{why}"));
    Initialization::deserialize(request)
        .map_err(|error| refuse("a malformed member", &format!(" ({error})")))?;
    let mut unfollowed = Vec::new();
    for (name, value) in request.as_object().into_iter().flatten() {
        let (name, is_late) = (
            name.as_str(),
            first.is_some_and(|first| first[name] != *value),
        );
        if value.is_null() || HARMLESS.contains(&name) || is_supervisors(name) {
            continue;
        } else if FIXED_RESTRICTIONS.contains(&name) {
            if is_late && (name == "skills" || !is_empty(value)) {
                return Err(refuse(name, ", after the session had begun"));
            }
        } else if FIXED_ADDITIONS.contains(&name) {
            unfollowed.extend(is_late.then(|| format!("a change of {name}")));
        } else if UNFOLLOWED.contains(&name) {
            unfollowed.extend((!is_empty(value)).then(|| name.to_owned()));
        } else if !RESTRICTING.contains(&name) || !is_empty(value) {
            return Err(refuse(name, ""));
        }
    }
    Ok(unfollowed)
}

fn is_supervisors(name: &str) -> bool {
    name == "hooks" || START_MEMBERS.iter().any(|(member, _)| *member == name)
}

/// The members of `initialize` that the supervisor judges.
pub fn supervisors_part(request: &Value) -> Value {
    let members = request.as_object().into_iter().flatten();
    let members = members.filter(|(name, value)| is_supervisors(name) && !value.is_null());
    members
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// The mode that an answer's `updatedPermissions` sets. A rule that only grants is passed over, and
/// its question comes again.
pub fn mode_in(updates: &Value) -> Result<Option<&str>, Unenforceable> {
    let is_kept = |update: &Value| match update["type"].as_str() {
        Some("addRules") => update["behavior"] == "allow",
        Some("removeRules") => update["behavior"] == "deny" || update["behavior"] == "ask",
        Some("setMode") => update["mode"].is_string(),
        Some("addDirectories") => true,
        _ => false,
    };
    match updates {
        Value::Null => Ok(None),
        Value::Array(updates) if updates.iter().all(is_kept) => {
            let last = updates.iter().rfind(|update| update["type"] == "setMode");
            Ok(last.and_then(|update| update["mode"].as_str()))
        }
        _ => Err(Unenforceable(
            "a restriction in updatedPermissions".to_owned(),
        )),
    }
}

pub fn tightens(wanted: &str, mode: &str) -> bool {
    let both = Mode::named(wanted).zip(Mode::named(mode));
    both.is_none_or(|(wanted, mode)| !mode.is_as_strict_as(wanted))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        other => other.is_null(),
    }
}
