//! Agents that are described by data: the files in `built_in`, and `cordon.adapters`.
//!
//! 1. `state` reads the user's configuration and login.
//! 2. `models` opens their endpoints, and makes a stand-in for each key.
//! 3. `state` furnishes the agent's folder with copies that hold the stand-ins.
//! 4. `project` takes out of the project's settings what would run in the agent's sandbox.
//! 5. `shells` leads its commands to the supervisor.

mod additions;
mod config;
mod description;
mod folder;
mod login;
mod models;
mod program;
mod project;
mod saved;
mod shells;
mod state;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context as _, anyhow};
use cordon_policy::{Layer, Rule};
use cordon_settings::document::{self, Syntax};
use cordon_settings::{Error, Kind, Places, Setting, Settings, keys};
use cordon_text::printable;
use serde_json::{Value, json};

pub use additions::Additions;
use description::Description;
pub use program::{LAUNCHERS, Program, Releases};
pub use shells::{Brief, DISGUISE, Invocation, MARK, script_of};

use crate::agent::{Adapter, Agent};
use crate::context::Context;

const BUILT_IN: [(&str, &str); 4] = [
    ("codex", include_str!("built_in/codex.toml")),
    ("gemini", include_str!("built_in/gemini.toml")),
    ("opencode", include_str!("built_in/opencode.toml")),
    ("aider", include_str!("built_in/aider.toml")),
];
/// What `--agent` takes besides.
const RESERVED: [&str; 2] = ["claude", "other"];

pub struct Described {
    name: String,
    description: Description,
    /// The user's layer has written it, or added to it.
    is_users: bool,
}

/// The adapter of this name, or else the one that knows the program in `argv`.
pub fn choose(
    name: Option<&str>,
    argv: &[OsString],
    context: &Context,
) -> anyhow::Result<Option<Described>> {
    let written = Vec::from_iter(context.settings.merged.list(keys::ADAPTERS));
    let mut names = Vec::from_iter(written.iter().rev().filter_map(|it| it.member.as_deref()));
    let built_in = BUILT_IN.map(|(name, _)| name);
    names.extend(Vec::from_iter(
        built_in.iter().filter(|it| !names.contains(it)),
    ));
    let load = |name: &str| {
        let setting = written.iter().find(|it| it.member.as_deref() == Some(name));
        Described::load(name, setting.copied())
    };
    if let Some(name) = name {
        let known = [&RESERVED[..], &names].concat().join(", ");
        let unknown = || {
            anyhow!(
                "no adapter is named \"{}\": choose from {known}",
                printable(name)
            )
        };
        return names
            .contains(&name)
            .then(|| load(name))
            .ok_or_else(unknown)?
            .map(Some);
    }
    for name in names {
        let described = load(name)?;
        if described.position(argv).is_some() {
            return Ok(Some(described));
        }
    }
    Ok(None)
}

/// Adds a finding for each entry of `cordon.adapters` that `cordon supervise` could not use.
pub fn check(settings: &mut Settings) {
    for setting in settings.merged.list(keys::ADAPTERS) {
        let loaded = Described::load(setting.member.as_deref().unwrap_or_default(), Some(setting));
        if let Some(Ok(Error { place, message })) = loaded.err().map(anyhow::Error::downcast) {
            settings.findings.add(Kind::Malformed, place, message);
        }
    }
}

impl Described {
    fn load(name: &str, setting: Option<&Setting>) -> anyhow::Result<Self> {
        let mut value = match BUILT_IN.iter().find(|it| it.0 == name) {
            Some((_, text)) => {
                let root = document::parse(text.as_bytes(), Syntax::Toml);
                root.map_err(|(at, why)| anyhow!("the adapter {name}, line {}: {why}", at.line))?
                    .to_json()
            }
            None => json!({"title": name, "programs": [name]}),
        };
        if let Some(setting) = setting {
            description::extend(&mut value, setting.node.to_json());
        }
        let description = Self::parse(name, value).map_err(|error| match setting {
            Some(setting) => setting
                .error(&setting.node, format!("{name}: {error}"))
                .into(),
            None => error,
        })?;
        Ok(Self {
            name: name.to_owned(),
            description,
            is_users: setting.is_some_and(|it| it.layer() != Layer::Managed),
        })
    }

    fn parse(name: &str, value: Value) -> anyhow::Result<Description> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        anyhow::ensure!(
            !name.is_empty() && name.chars().all(is_plain) && !RESERVED.contains(&name),
            "an adapter's name has letters, digits, - and _, and is neither claude nor other"
        );
        let description: Description = serde_json::from_value(value)?;
        description.check()?;
        Ok(description)
    }

    /// The index of the word that names the agent.
    fn position(&self, argv: &[OsString]) -> Option<usize> {
        let Description {
            programs, packages, ..
        } = &self.description;
        let names_it = |word: &OsString| {
            let text = format!("/{}/", word.to_string_lossy().replace('@', "/"));
            programs.iter().any(|name| Path::new(word).ends_with(name))
                || packages
                    .iter()
                    .any(|it| text.contains(&format!("/{}/", it.trim_start_matches('@'))))
        };
        let first = Path::new(argv.first()?);
        let is_launched = LAUNCHERS
            .iter()
            .chain(&["uvx"])
            .any(|it| first.ends_with(it));
        argv[..if is_launched { argv.len() } else { 1 }]
            .iter()
            .position(names_it)
    }
}

impl Adapter for Described {
    fn uses_anthropic(&self) -> bool {
        false
    }

    /// Every shell that it should find is the shim.
    fn is_stray(&self, _script: &str) -> bool {
        true
    }

    fn delegates_commands(&self) -> bool {
        self.description.commands.shell
    }

    fn prepare(&self, agent: &mut Agent, context: &Context, _: &Places) -> anyhow::Result<()> {
        let (description, title) = (&self.description, &self.description.title);
        let at = self.position(&agent.argv).unwrap_or(0);
        let program = Program::find(&agent.argv[at], context);
        let releases = Releases {
            title,
            packages: &description.packages,
            versions: &description.versions,
        };
        agent.adopt(program.as_ref(), &releases, context);
        description
            .pass
            .iter()
            .for_each(|it| agent.pass(it, context));
        for host in &description.refused {
            let parsed = host
                .parse()
                .ok()
                .with_context(|| format!("\"{}\" is no host", printable(host)));
            agent.additions.chores.push(parsed?);
        }

        let state = context.store().join("agents").join(&self.name);
        let files = state::read(agent, description, context)?;
        models::prepare(agent, description, self.is_users, &files, context)?;
        let furnished = state::furnish(agent, description, &files, &state, context);
        furnished.with_context(|| format!("cannot prepare {}", printable(&state)))?;
        project::screen(agent, description, context)?;
        if description.commands.shell {
            shells::install(agent, description, program.as_ref(), context)?;
        } else {
            agent.notices.push(format!(
                "{title} cannot be split from its commands: they run in its sandbox, and can reach its endpoint and its login"
            ));
        }

        let fill = |text: &str| {
            let text = text.replace("{state}", &state.to_string_lossy());
            OsString::from(text.replace("{home}", &context.home.to_string_lossy()))
        };
        let variables = description.variables.iter();
        agent
            .overrides
            .extend(variables.map(|(name, value)| (name.into(), fill(value))));
        agent.argv.splice(
            at + 1..at + 1,
            description.arguments.iter().map(|it| fill(it)),
        );
        if let Some(notice) = agent.word_on_dropped_keys(context) {
            agent.say_once(notice, context);
        }
        Ok(())
    }

    fn wraps_commands(&self) -> bool {
        true
    }

    /// It asks by its own mode, and knows nothing of the rules in Cordon's layers.
    fn asks_by_itself(&self, rule: &Rule) -> bool {
        rule.origin.layer == Layer::Default
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_built_in_agent_is_recognised_as_people_start_it() {
        let adapters = BUILT_IN.map(|(name, _)| Described::load(name, None).unwrap());
        for (line, expected) in [
            ("codex exec gemini", Some(("codex", 0))),
            ("npx -y @openai/codex@0.177.3", Some(("codex", 2))),
            (
                "node /lib/node_modules/@google/gemini-cli/bundle/gemini.js",
                Some(("gemini", 1)),
            ),
            ("/home/u/.opencode/bin/opencode run", Some(("opencode", 0))),
            ("env A=1 aider --model m", Some(("aider", 2))),
            ("sh codex", None),
        ] {
            let argv = Vec::from_iter(line.split(' ').map(OsString::from));
            let found = adapters
                .iter()
                .find_map(|it| Some((&*it.name, it.position(&argv)?)));
            assert_eq!(found, expected, "{line}");
        }
    }
}
