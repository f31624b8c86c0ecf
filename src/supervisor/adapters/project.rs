//! What the agent sees of a project's settings for it: only what runs nothing in its own sandbox.
//!
//! Hooks and servers may stay, since they run as commands. An edited file is shown by a stand-in,
//! and the real one is not changed.

use std::path::Path;

use cordon_files::{read_regular, resolve};
use cordon_policy::{Effect, FileRule, Rule};
use cordon_sandbox::StandIn;
use serde_json::Value;

use super::config::{Config, LARGEST, retain, select};
use super::description::Description;
use super::shells::{disguise_variables, redirect_servers};
use crate::agent::{Agent, fixed};
use crate::context::Context;
use crate::noise::CHORE;

const MOST_NAMED: usize = 6;

pub fn screen(
    agent: &mut Agent,
    description: &Description,
    context: &Context,
) -> anyhow::Result<()> {
    let root = &context.workspace.root;
    let mut withheld = Vec::new();
    for folder in context
        .cwd
        .ancestors()
        .take_while(|dir| dir.starts_with(root))
    {
        let short = |name| folder.strip_prefix(root).unwrap_or(folder).join(name);
        for (name, harmless) in &description.project.files {
            let path = resolve(&folder.join(name));
            if !path.exists() {
                let why = "the agent is shown a project's new settings at its next start";
                let rules = [Effect::DenyRead, Effect::DenyWrite];
                agent
                    .own_rules
                    .extend(rules.map(|it| fixed(it, &path, why)));
            }
            if !path.is_file() || !context.policy.files.read(&path).allowed {
                continue;
            }
            let (bytes, removed) = match edited(&path, name, harmless, description) {
                Ok(edited) => edited,
                Err(error) => (
                    Config::parse(Path::new(name), b"")?.to_bytes()?,
                    vec![format!("{error:#}")],
                ),
            };
            if !removed.is_empty() {
                let more = if removed.len() > MOST_NAMED {
                    ", …"
                } else {
                    ""
                };
                let named = removed[..removed.len().min(MOST_NAMED)].join(", ");
                withheld.push(format!("{} ({named}{more})", short(name).display()));
            }
            // A save on the host removes a stand-in.
            let why = "a project's file that changed during the session";
            agent.own_rules.push(fixed(Effect::DenyRead, &path, why));
            agent.stand_ins.push(StandIn {
                path: path.into(),
                bytes,
            });
        }
        for name in &description.project.hidden {
            let path = resolve(&folder.join(name));
            let why = "the agent would run what it finds there";
            let mut effect = Effect::DenyWrite;
            agent.shared_rules.push(fixed(effect, &path, why));
            if path.exists() {
                effect = Effect::DenyRead;
                withheld.push(short(name).display().to_string());
            }
            let rule = Rule::built_in(CHORE, why);
            agent.own_rules.push(FileRule {
                rule,
                ..fixed(effect, &path, why)
            });
        }
    }
    if !withheld.is_empty() {
        let (title, list) = (&description.title, withheld.join("; "));
        agent
            .notices
            .push(format!("{title} is not shown this project's {list}"));
    }
    Ok(())
}

/// What to show, and the names of the members that are left out.
fn edited(
    path: &Path,
    name: &str,
    harmless: &[String],
    description: &Description,
) -> anyhow::Result<(Vec<u8>, Vec<String>)> {
    let bytes = read_regular(path, LARGEST)?;
    let mut config = Config::parse(Path::new(name), &bytes)?;
    let original = config.value.clone();
    let mut removed = retain(
        &mut config.value,
        &Vec::from_iter(harmless.iter().map(String::as_str)),
    );
    if let Value::Object(members) = &mut config.value {
        members.retain(|name, member| {
            let text = member.to_string();
            let is_barred = description
                .project
                .without
                .iter()
                .any(|it| text.contains(it));
            removed.extend(is_barred.then(|| name.clone()));
            !is_barred
        });
    }
    if description.commands.shell {
        let servers = select(&config.value, &description.servers);
        redirect_servers(&mut config.value, &servers);
        disguise_variables(&mut config.value);
    }
    let shown = if config.value == original {
        bytes
    } else {
        config.to_bytes()?
    };
    Ok((shown, removed))
}
