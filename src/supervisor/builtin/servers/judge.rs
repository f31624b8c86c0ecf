//! Whether a declared server may be used: locks first, then approval, then the lists.

use cordon_hooks::http::covers;
use cordon_policy::{Layer, Rule};
use cordon_protocol::mcp::{Scope, Transport, plain_name};
use cordon_settings::{Merged, Node, Setting};
use hyper::Uri;

use super::saved::{self, Project};
use super::{Declaration, Entry, Reach, Refusal, Source};
use crate::Context;
use crate::agent::Agent;

const KEY: &str = "mcpServers";

/// What a list's entry can name a server by, beside its name.
#[derive(Clone, Copy)]
pub enum Identity<'a> {
    Command(&'a [String]),
    /// With whether it is a WebSocket's.
    Url(&'a Uri, bool),
    NameOnly,
}

/// `exclusive` is `managed-mcp.json`, if there is one.
pub fn judge(
    declaration: &Declaration,
    exclusive: Option<&Rule>,
    project: &Project,
    context: &Context,
    agent: &Agent,
) -> Result<Entry, Refusal> {
    let (merged, name) = (&context.settings.merged, &declaration.name);
    let own = |why: String| Refusal {
        rule: declaration.rule(KEY, name),
        why,
    };
    if let Some(rule) = exclusive.filter(|_| declaration.source != Source::ManagedFile) {
        return Err(Refusal {
            rule: rule.clone(),
            why: "only the servers in this file may be used".to_owned(),
        });
    }
    lock_on(declaration, merged).map_or(Ok(()), |rule| Err(locked(&rule)))?;
    if declaration.source == Source::ProjectFile {
        check_approval(declaration, project, merged)?;
    }
    if project.disabled.contains(name) && declaration.scope != Scope::Managed {
        let why = "it is switched off for this project, by /mcp in Claude Code";
        return Err(own(why.to_owned()));
    }
    let entry = Entry::of(declaration, context, agent).map_err(|it| own(format!("{it:#}")))?;
    let identity = match &entry.reach {
        Reach::Stdio { argv, .. } => Identity::Command(argv),
        Reach::Remote(it) => Identity::Url(&it.url, it.transport == Transport::WebSocket),
        Reach::Sdk if matches!(declaration.source, Source::Flag | Source::Client) => {
            Identity::NameOnly
        }
        Reach::Sdk => return Err(own("only a client can give the type \"sdk\"".to_owned())),
    };
    check_denied(name, identity, merged)?;
    check_allowed(name, identity, merged)?;
    Ok(entry)
}

fn lock_on(declaration: &Declaration, merged: &Merged) -> Option<Rule> {
    let Declaration { name, origin, .. } = declaration;
    let on_key = |layer| merged.locks.binding(layer, &format!("{KEY}.{name}"));
    let plugins_only = merged.locks.on("mcp");
    let plugins_only = plugins_only.filter(|_| origin.layer != Layer::Managed);
    let lock = match declaration.source {
        // What approves a project's server is bound.
        Source::ManagedFile | Source::ProjectFile => None,
        Source::Settings => plugins_only,
        Source::Plugin => on_key(origin.layer),
        Source::Saved => on_key(Layer::User)
            .or(on_key(origin.layer))
            .or(plugins_only),
        Source::Flag | Source::Client => on_key(origin.layer).or(plugins_only),
    };
    let is_sideloaded = matches!(declaration.scope, Scope::Flag | Scope::Client)
        && declaration.written["type"] != "sdk";
    let ban = merged.switched_on("disableSideloadFlags");
    let ban = ban.filter(|_| is_sideloaded).map(Setting::rule);
    lock.cloned().or(ban)
}

fn check_approval(
    declaration: &Declaration,
    project: &Project,
    merged: &Merged,
) -> Result<(), Refusal> {
    let name = &declaration.name;
    let own = |why: &str| Refusal {
        rule: declaration.rule(KEY, name),
        why: why.to_owned(),
    };
    let naming = |key| merged.list(key).find(|setting| setting.text() == name);
    if let Some(setting) = naming("disabledMcpjsonServers") {
        return Err(by(setting, "names it"));
    }
    if project.rejected.contains(name) {
        return Err(own("you have rejected it"));
    }
    let enabling = naming("enabledMcpjsonServers");
    if enabling
        .or(merged.switched_on("enableAllProjectMcpServers"))
        .is_some()
    {
        return Ok(());
    }
    let locks = &merged.locks;
    let lock = locks.binding(Layer::User, "enabledMcpjsonServers");
    if let Some(rule) = lock.or(locks.binding(Layer::Project, &format!("{KEY}.{name}"))) {
        return Err(locked(rule));
    }
    if let Some(setting) = merged.list("cordon.allowTrust").find(|it| !it.is_true()) {
        return Err(by(setting, "is false"));
    }
    match project.approved.get(name) {
        Some(hash) if *hash == saved::hash(&declaration.written) => Ok(()),
        Some(_) => Err(own(
            "it has changed since you approved it: review it with `cordon mcp approve`",
        )),
        None => Err(own(
            "it is the project's: review it with `cordon mcp approve`, or name it in enabledMcpjsonServers",
        )),
    }
}

pub fn check_denied(name: &str, identity: Identity, merged: &Merged) -> Result<(), Refusal> {
    let mut denies = merged.list("deniedMcpServers");
    let denying = denies.find(|setting| identity.is_named_by(name, &setting.node));
    denying.map_or(Ok(()), |setting| Err(by(setting, "names it")))
}

pub fn check_allowed(name: &str, identity: Identity, merged: &Merged) -> Result<(), Refusal> {
    let lists = merged.list("allowedMcpServers");
    let mut entries: Vec<_> = lists.flat_map(|list| list.node.items()).collect();
    // Anybody can give a server any name, so where the list has commands or URLs, those decide.
    let is_exact = |entry: &&Node| identity.in_entry(entry).is_some();
    if entries.iter().any(is_exact) {
        entries.retain(is_exact);
    }
    let is_allowed = entries
        .iter()
        .any(|entry| identity.is_named_by(name, entry));
    match merged.value("allowedMcpServers") {
        Some(list) if !is_allowed => Err(by(list, "does not have it")),
        _ => Ok(()),
    }
}

fn by(setting: &Setting, why: &str) -> Refusal {
    Refusal {
        rule: setting.rule(),
        why: format!("{} {why}", setting.key.name),
    }
}

fn locked(rule: &Rule) -> Refusal {
    Refusal {
        rule: rule.clone(),
        why: format!("{} rules it out", rule.key),
    }
}

impl Identity<'_> {
    /// The member by which a list's entry names this kind of server exactly.
    fn in_entry(self, entry: &Node) -> Option<&Node> {
        match self {
            Self::Command(_) => entry.get("serverCommand"),
            Self::Url(..) => entry.get("serverUrl"),
            Self::NameOnly => None,
        }
    }

    fn is_named_by(self, name: &str, entry: &Node) -> bool {
        match (self, self.in_entry(entry)) {
            (Self::Command(argv), Some(words)) => {
                let words = words.items().iter().map(Node::text);
                words.eq(argv.iter().map(|word| Some(word.as_str())))
            }
            (Self::Url(url, is_socket), Some(pattern)) => {
                let pattern = pattern.text().unwrap_or_default();
                // A WebSocket is opened by an HTTP request, so either scheme names it.
                let is_for_sockets = |scheme| pattern.to_ascii_lowercase().starts_with(scheme);
                match is_socket && ["ws://", "wss://"].into_iter().any(is_for_sockets) {
                    true => covers(&format!("http{}", &pattern[2..]), url),
                    false => covers(pattern, url),
                }
            }
            _ => {
                let listed = entry.get("serverName").unwrap_or(entry).text();
                listed.is_some_and(|listed| plain_name(listed) == plain_name(name))
            }
        }
    }
}
