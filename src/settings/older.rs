//! Rewrites older spellings, and sandbox-runtime's file, into today's keys.

use super::document::{Member, Node, Position, Value};
use super::finding::{Findings, Kind, Place};
use super::keys;

/// Locks that people write one table too high or too low. They only tighten, so both places count.
const MOVED: [(&str, &str); 7] = [
    ("disableBypassPermissionsMode", BYPASS),
    ("allowManagedDomainsOnly", DOMAINS_LOCK),
    ("sandbox.allowManagedDomainsOnly", DOMAINS_LOCK),
    ("allowManagedReadPathsOnly", READ_LOCK),
    ("sandbox.allowManagedReadPathsOnly", READ_LOCK),
    (
        "allowManagedExcludedCommandsOnly",
        "sandbox.allowManagedExcludedCommandsOnly",
    ),
    (
        "permissions.allowManagedPermissionRulesOnly",
        "allowManagedPermissionRulesOnly",
    ),
];
const DENY: &str = "permissions.deny";
const BYPASS: &str = "permissions.disableBypassPermissionsMode";
const DOMAINS_LOCK: &str = "sandbox.network.allowManagedDomainsOnly";
const READ_LOCK: &str = "sandbox.filesystem.allowManagedReadPathsOnly";

/// sandbox-runtime's file is the `sandbox` table on its own.
pub fn is_sandbox_runtime(root: &Node) -> bool {
    let is_table = |name| root.get(name).is_some_and(Node::is_table);
    is_table("network") || is_table("filesystem")
}

pub fn from_sandbox_runtime(root: &mut Node) {
    // There, nothing is writable that `allowWrite` does not list.
    let writable = root.get("filesystem").and_then(|f| f.get("allowWrite"));
    let read_only =
        writable.map(|list| member("cordon.workspaceWritable", Value::Flag(false), list.at));
    let Value::Table(members) = &mut root.value else {
        return;
    };
    for member in members.iter_mut() {
        let is_shared = keys::named(&member.name).is_some()
            || keys::is_table(&member.name)
            || member.name.starts_with(['$', '_', '/', '#']);
        if !is_shared {
            member.name.insert_str(0, "sandbox.");
        }
    }
    members.splice(0..0, read_only);
}

/// Each rewritten value goes to the top level under its dotted name, and keeps its position.
pub fn modernise(root: &mut Node, file: &str, findings: &mut Findings) {
    let mut rewritten = Vec::new();
    visit(root, "", &mut |path, old| {
        let Some(new) = modern_form(path, old) else {
            return false;
        };
        let show = |m: &Member| format!("{} = {}", m.name, m.node.to_json());
        let shown: Vec<_> = new.iter().map(show).collect();
        let reading = match shown.as_slice() {
            [] => "unset".to_owned(),
            _ => shown.join(" and "),
        };
        let message = format!("{path} is in an older spelling, and is read as {reading}");
        let (file, at) = (file.to_owned(), old.at);
        findings.add(Kind::OlderSpelling, Place { file, at }, message);
        rewritten.extend(new);
        true
    });
    if let Value::Table(members) = &mut root.value {
        // Denies go first, so that a `!` among them cannot cut into the file's own.
        members.splice(0..0, rewritten.extract_if(.., |member| member.name == DENY));
        members.append(&mut rewritten);
    }
}

/// Removes the members for which `take` says so.
fn visit(node: &mut Node, table: &str, take: &mut impl FnMut(&str, &Node) -> bool) {
    let Value::Table(members) = &mut node.value else {
        return;
    };
    members.retain_mut(|member| {
        let path = format!("{table}{}", member.name);
        if matches!(&*path, "sandbox" | "sandbox.network" | "permissions") {
            visit(&mut member.node, &format!("{path}."), take);
        }
        !take(&path, &member.node)
    });
}

fn modern_form(path: &str, old: &Node) -> Option<Vec<Member>> {
    let at = old.at;
    let moved = MOVED.iter().find(|(from, _)| *from == path);
    let all = || {
        let value = Value::Text("*".to_owned());
        Value::List(vec![Node { value, at }])
    };
    let one = |name, value| vec![member(name, value, at)];
    Some(match (moved.map_or(path, |moved| moved.1), &old.value) {
        ("sandbox.network", Value::Text(word)) => match word.as_str() {
            "allow" => vec![
                member("sandbox.network.allowedDomains", all(), at),
                member("sandbox.network.allowLocalBinding", Value::Flag(true), at),
            ],
            "outbound-only" => one("sandbox.network.allowedDomains", all()),
            "deny" => one("sandbox.network.deniedDomains", all()),
            _ => return None,
        },
        ("sandbox.filesystem", Value::Text(word)) if word == "allow" => {
            one("sandbox.filesystem.disabled", Value::Flag(true))
        }
        ("sandbox.allowUnsandboxedCommands", list @ Value::List(_)) => {
            one("sandbox.excludedCommands", list.clone())
        }
        ("sandbox.network.allowUnixSockets" | "sandbox.allowUnixSockets", Value::Flag(flag)) => {
            one("sandbox.network.allowAllUnixSockets", Value::Flag(*flag))
        }
        ("sandbox.ignoreViolations", Value::Flag(true)) => {
            one("sandbox.ignoreViolations", Value::Table(one("*", all())))
        }
        ("ignorePatterns" | "permissions.ignorePatterns", Value::List(patterns)) => {
            one(DENY, Value::List(read_denies(patterns)?))
        }
        (BYPASS, Value::Flag(true)) => one(BYPASS, Value::Text("disable".to_owned())),
        ("sandbox.ignoreViolations" | BYPASS, Value::Flag(false)) => Vec::new(),
        ("permissions.defaultMode", Value::Text(mode)) if mode.trim().is_empty() => Vec::new(),
        ("allowedSettingSources", Value::Table(switches)) => {
            one(path, Value::List(allowed_sources(switches)?))
        }
        // As lists, these say nothing.
        ("enabledPlugins" | "extraKnownMarketplaces", Value::List(_)) => Vec::new(),
        (path, value) if moved.is_some() => one(path, value.clone()),
        _ => return None,
    })
}

/// Nothing if a value is no boolean. A table that allows some sources bars those that it does not
/// name, and one that only bars allows them. A misspelt name is kept, to be refused.
fn allowed_sources(switches: &[Member]) -> Option<Vec<Node>> {
    let known = ["user", "project", "local", "flag", "policy"].map(|it| format!("{it}Settings"));
    let flags: Option<Vec<_>> = switches.iter().map(|it| it.node.flag()).collect();
    let only_bars = !flags?.contains(&true);
    let entry = |name: String, at| Node {
        value: Value::Text(name),
        at,
    };
    let mut sources = Vec::new();
    for Member { name, at, node } in switches {
        if !known.contains(name) {
            sources.push(entry(format!("{name}: {node}"), *at));
        } else if node.flag() == Some(true) {
            sources.push(entry(name.clone(), *at));
        }
    }
    let unnamed = known
        .into_iter()
        .filter(|name| only_bars && switches.iter().all(|it| it.name != *name));
    sources.extend(unnamed.map(|name| entry(name, Position::default())));
    Some(sources)
}

/// Nothing if an entry is no string. As in `.gitignore`, blanks and comments name no file.
fn read_denies(patterns: &[Node]) -> Option<Vec<Node>> {
    let mut rules = Vec::new();
    for pattern in patterns {
        let text = pattern.text()?;
        if !text.trim().is_empty() && !text.starts_with('#') {
            let (value, at) = (Value::Text(format!("Read({text})")), pattern.at);
            rules.push(Node { value, at });
        }
    }
    Some(rules)
}

fn member(name: &str, value: Value, at: Position) -> Member {
    Member {
        name: name.to_owned(),
        at,
        node: Node { value, at },
    }
}
