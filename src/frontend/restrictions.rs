//! Finds the restrictions in what a host sends. A host that gets only an error may go on as if they
//! held, so each of them ends the session.

use cordon_policy::tools::Mode;
use serde_json::Value;

/// Members of `initialize` that add something. Without them the agent can do no more.
const ADDITIONS: [&str; 7] = [
    "systemPrompt",
    "appendSystemPrompt",
    "appendSubagentSystemPrompt",
    "planModeInstructions",
    "jsonSchema",
    "sdkMcpServers",
    "mcpServers",
];
/// Members of `initialize` that describe the host, or bear on what Cordon does not have.
const HARMLESS: [&str; 20] = [
    "subtype",
    "agentSdkVersion",
    "title",
    "skills",
    "systemPromptSnapshot",
    "excludeDynamicSections",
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
    "additionalDirectories",
];
/// Members of `initialize` that restrict nothing while they are empty. Any unknown one may be an
/// allow list, which restricts most then.
const RESTRICTING: [&str; 7] = [
    "hooks",
    "agents",
    "toolAliases",
    "plugins",
    "settings",
    "managedSettings",
    "disallowedTools",
];

/// Names what the host has sent.
#[derive(Debug, thiserror::Error)]
#[error(
    "the program on standard input has sent {0}, which Cordon cannot enforce: give hooks, rules and \
     the mode by --settings, --disallowedTools and --permission-mode, and sub-agents in .claude/agents"
)]
pub struct Unenforceable(pub String);

/// Checks a `control_request`, in a session whose permission mode is `mode`.
pub fn check_request(request: &Value, mode: Mode) -> Result<(), Unenforceable> {
    let subtype = request["subtype"].as_str().unwrap_or_default();
    let restricts = match subtype {
        "initialize" => {
            let mut members = request.as_object().into_iter().flatten();
            return match members.find(|(name, value)| is_restriction(name, value)) {
                Some((name, _)) => Err(Unenforceable(format!("{name} in its initialize request"))),
                None => Ok(()),
            };
        }
        "set_permission_mode" => tightens(&request["mode"], mode),
        "mcp_toggle" => request["enabled"] != true,
        "apply_flag_settings" | "update_settings" | "set_mcp_permission_mode_override" => true,
        _ => false,
    };
    match restricts {
        true => Err(Unenforceable(format!("the request {subtype}"))),
        false => Ok(()),
    }
}

/// Checks an answer's `updatedPermissions`. What only grants is passed over, and asked again.
pub fn check_updates(updates: &Value, mode: Mode) -> Result<(), Unenforceable> {
    let only_grants = |update: &Value| match update["type"].as_str() {
        Some("addRules") => update["behavior"] == "allow",
        Some("removeRules") => update["behavior"] == "deny" || update["behavior"] == "ask",
        Some("setMode") => !tightens(&update["mode"], mode),
        Some("addDirectories") => true,
        _ => false,
    };
    match updates {
        Value::Null => Ok(()),
        Value::Array(updates) if updates.iter().all(only_grants) => Ok(()),
        _ => Err(Unenforceable(
            "a restriction in updatedPermissions".to_owned(),
        )),
    }
}

/// What an `initialize` request would add, and does not.
pub fn unfollowed(request: &Value) -> impl Iterator<Item = &str> {
    ADDITIONS
        .into_iter()
        .filter(|name| !is_empty(&request[name], 1))
}

fn is_restriction(name: &str, value: &Value) -> bool {
    // An event may be listed with no hooks.
    let depth = usize::from(name == "hooks");
    !(value.is_null()
        || ADDITIONS.contains(&name)
        || HARMLESS.contains(&name)
        || RESTRICTING.contains(&name) && is_empty(value, depth))
}

/// Whether `value` holds nothing but, down to `depth`, other empty values.
fn is_empty(value: &Value, depth: usize) -> bool {
    let is_void = |inner| depth > 0 && is_empty(inner, depth - 1);
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_void),
        Value::Object(members) => members.values().all(is_void),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn tightens(wanted: &Value, mode: Mode) -> bool {
    let wanted = wanted.as_str().and_then(Mode::named);
    wanted.is_none_or(|wanted| !mode.is_as_strict_as(wanted))
}
