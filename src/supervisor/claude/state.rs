//! Claude Code's state: a folder of its own for each workspace, which nothing on the host reads.
//!
//! `~/.claude` and `~/.claude.json` mix data with things that run: shell snapshots, MCP servers,
//! plugins, trust. So they stay unwritable, and `CLAUDE_CONFIG_DIR` names a folder that links to
//! what the user has configured. What flows back is the login, since refreshing its token makes
//! the old one worthless, and the harmless part of `choices`.
//!
//! An agent has written in this folder, and may be doing so now. Nothing here follows a symlink.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use cordon_files::{read_limited, read_regular, replace_at, resolve};
use cordon_policy::network::Host;
use cordon_policy::{Effect, FileRule, Pattern, Rule};
use cordon_settings::Places;
use cordon_text::printable;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use serde_json::{Map, Value};

use super::choices::Choices;
use super::first_run::{self, Key};
use super::projects;
use crate::Context;
use crate::agent::{Agent, OWN_STATE, fixed, make_folder};

/// The user's configuration, shown through links.
const LINKED: [&str; 13] = [
    "keybindings.json",
    "CLAUDE.md",
    "agents",
    "commands",
    "hooks",
    "output-styles",
    "rules",
    "skills",
    "themes",
    "workflows",
    "plugins/cache",
    "plugins/marketplaces",
    "plugins/known_marketplaces.json",
];
/// What commands and hooks are given paths to: transcripts, saved output, plans and the snapshot.
const READ_BY_COMMANDS: [&str; 3] = ["projects", "plans", "shell-snapshots"];

/// The folder, in the workspace's store.
pub const CONFIG: &str = "claude";
/// These two are copies, which `choices` writes.
pub const SETTINGS: &str = "settings.json";
pub const INSTALLED: &str = "plugins/installed_plugins.json";
/// Where plugins' hooks and servers keep what they install and learn.
const PLUGIN_DATA: &str = "plugins/data";
pub const GLOBAL: &str = ".claude.json";
pub const LOGIN: &str = ".credentials.json";
/// Where a login's token is refreshed.
const LOGIN_HOST: &str = "platform.claude.com";
const LARGEST_GLOBAL: u64 = 256 << 20;
const WHY: &str = "the agent's state";

/// The user's own `.claude.json`.
pub fn global_file(places: &Places) -> PathBuf {
    match places.claude_dir == places.home.join(".claude") {
        true => places.home.join(GLOBAL),
        false => resolve(&places.claude_dir).join(GLOBAL),
    }
}

/// Returns the folder.
pub fn prepare(agent: &mut Agent, context: &Context, places: &Places) -> anyhow::Result<PathBuf> {
    let store = context.workspace.store(&context.state_dir);
    let (config, users) = (store.join(CONFIG), resolve(&places.claude_dir));
    let global = global_file(places);
    make_folder(&config)?;
    let mut choices = Choices::new(&store, &users);
    choices.key = Key::of(agent, context);
    let furnished = furnish(
        &store,
        &users,
        &global,
        (agent, choices.key.as_ref()),
        context,
    );
    furnished.with_context(|| format!("cannot prepare {}", printable(&config)))?;
    choices.show(context)?;
    agent.choices = Some(choices);
    agent.offered = [SETTINGS, INSTALLED].map(|name| config.join(name)).into();

    agent
        .variables
        .insert("CLAUDE_CONFIG_DIR".into(), config.clone().into());
    let own = &mut agent.own_rules;
    own.extend([Effect::AllowRead, Effect::AllowWrite].map(|effect| fixed(effect, &config, WHY)));
    let linked = LINKED.iter().chain(&[SETTINGS, INSTALLED]);
    let linked: Vec<_> = linked.map(|name| config.join(name)).collect();
    own.extend(
        linked
            .iter()
            .map(|link| fixed(Effect::DenyWrite, link, "the user's configuration")),
    );
    let readable = linked
        .into_iter()
        .chain(READ_BY_COMMANDS.map(|name| config.join(name)));
    let shared = &mut agent.shared_rules;
    shared.extend(readable.map(|path| fixed(Effect::AllowRead, &path, WHY)));
    let data = config.join(PLUGIN_DATA);
    // Not the folder itself, which a command could replace by a link.
    let mut inside = fixed(Effect::AllowWrite, &data, WHY);
    inside.pattern = Pattern::new(&data, "*/*");
    shared.extend([fixed(Effect::AllowRead, &data, WHY), inside]);
    for secret in [global, users.join(LOGIN)] {
        shared.push(fixed(
            Effect::DenyRead,
            &resolve(&secret),
            "the agent's login",
        ));
    }
    if !agent.has_credentials() || users.join(LOGIN).exists() {
        share_login(agent, &users)?;
    }
    Ok(config)
}

fn share_login(agent: &mut Agent, users: &Path) -> anyhow::Result<()> {
    make_folder(users)?;
    let rule = Rule::built_in(OWN_STATE, "the agent's login");
    let mut lock = users.as_os_str().to_owned();
    lock.push(".lock");
    let login = users.join(LOGIN);
    // Of ordinary standing: a deny that somebody wrote still holds.
    let ordinary = |effect, pattern| FileRule::new(effect, pattern, rule.clone());
    agent.own_rules.extend([
        ordinary(Effect::AllowRead, Pattern::literal(&login)),
        ordinary(
            Effect::AllowWrite,
            Pattern::new(users, &format!("{LOGIN}*")),
        ),
        ordinary(
            Effect::AllowWrite,
            Pattern::new(users, ".oauth_refresh.lock*"),
        ),
        ordinary(
            Effect::AllowWrite,
            Pattern::new(users, ".storage-write.lock*"),
        ),
        ordinary(Effect::AllowWrite, Pattern::literal(Path::new(&lock))),
        // No symlink may land on the parent of a denied name. The host would write through one.
        fixed(Effect::DenyWrite, &login.join("-"), "the agent's login"),
    ]);
    agent
        .variables
        .insert("CLAUDE_SECURESTORAGE_CONFIG_DIR".into(), users.into());
    let (host, _) = Host::with_port(LOGIN_HOST)?;
    agent.endpoints.push((host, 443, rule));
    Ok(())
}

fn furnish(
    store: &Path,
    users: &Path,
    global: &Path,
    (agent, key): (&Agent, Option<&Key>),
    context: &Context,
) -> io::Result<()> {
    // Sessions that start together take turns. No agent can open `store`.
    let turn = File::open(store)?;
    turn.lock()?;
    let store = folder(CWD, store)?;
    let config = folder(&store, Path::new(CONFIG))?;
    let plugins = folder(&config, Path::new("plugins"))?;
    folder(&plugins, Path::new("data"))?;
    for name in READ_BY_COMMANDS {
        folder(&config, Path::new(name))?;
    }
    for name in LINKED {
        let target = users.join(name);
        match name.strip_prefix("plugins/") {
            Some(name) => link(&plugins, name, &target)?,
            None => link(&config, name, &target)?,
        }
    }
    projects::bring_in(&config, users, context, &agent.argv)?;
    let before = read(&store, "claude-host.json").unwrap_or_default();
    let now = read_regular(global, LARGEST_GLOBAL).and_then(object);
    let mut now = now.unwrap_or_else(|_| before.clone());
    if let Some(Value::Object(projects)) = now.get_mut("projects") {
        // Trust in a folder reaches those beneath it, and a worktree has its repository's.
        let here = [Some(&context.cwd), context.workspace.common_dir.as_ref()];
        projects.retain(|path, _| here.iter().flatten().any(|dir| dir.starts_with(path)));
    }
    let found = read(&config, GLOBAL).unwrap_or_default();
    let mut ours = found.clone();
    if before != now {
        carry_over(&before, &now, &mut ours);
    }
    first_run::skip_introduction(&mut ours, agent, context);
    key.inspect(|key| key.answer(&mut ours, users.join(LOGIN).exists()));
    if ours != found {
        write(&config, GLOBAL, &ours)?;
    }
    if before != now {
        write(&store, "claude-host.json", &now)?;
    }
    Ok(())
}

/// A file of the folder in `store`.
pub fn get(store: &Path, name: &str) -> io::Result<Object> {
    read(&folder(CWD, &store.join(CONFIG))?, name)
}

/// Makes a file of the folder in `store` hold `content`, or removes it for null.
pub fn put(store: &Path, name: &str, content: &Value) -> io::Result<()> {
    let (mut dir, mut name) = (folder(CWD, &store.join(CONFIG))?, name);
    if let Some((parent, last)) = name.split_once('/') {
        (dir, name) = (folder(&dir, parent.as_ref())?, last);
    }
    match content.as_object() {
        Some(content) if read(&dir, name).is_ok_and(|it| it == *content) => Ok(()),
        Some(content) => write(&dir, name, content),
        None => match rustix::fs::unlinkat(&dir, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        },
    }
}

pub type Object = Map<String, Value>;

/// Repeats in `ours` each change from `before` to `now`, and leaves the rest as the agent has it.
fn carry_over(before: &Object, now: &Object, ours: &mut Object) {
    ours.retain(|name, _| now.contains_key(name) || !before.contains_key(name));
    for (name, value) in now {
        match (before.get(name), value, ours.get_mut(name)) {
            (old, Value::Object(now), Some(Value::Object(ours))) => {
                carry_over(
                    old.and_then(Value::as_object).unwrap_or(&Map::new()),
                    now,
                    ours,
                );
            }
            (old, _, Some(_)) if old == Some(value) => {}
            _ => drop(ours.insert(name.clone(), value.clone())),
        }
    }
}

/// Opens a folder, and makes it if it is missing or something else.
pub fn folder(parent: impl rustix::fd::AsFd, name: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::openat(&parent, name, flags, Mode::empty());
    match open() {
        Err(Errno::NOENT) => {}
        Err(Errno::NOTDIR | Errno::LOOP) => rustix::fs::unlinkat(&parent, name, AtFlags::empty())?,
        opened => return Ok(opened?),
    }
    rustix::fs::mkdirat(&parent, name, Mode::RWXU)?;
    Ok(open()?)
}

/// Makes `name` lead to `target`, which need not exist yet.
fn link(dir: &OwnedFd, name: &str, target: &Path) -> io::Result<()> {
    match rustix::fs::readlinkat(dir, name, Vec::new()) {
        Ok(present) if present.as_bytes() == target.as_os_str().as_encoded_bytes() => return Ok(()),
        Err(Errno::NOENT) => {}
        _ => rustix::fs::unlinkat(dir, name, AtFlags::empty())?,
    }
    Ok(rustix::fs::symlinkat(target, dir, name)?)
}

fn object(bytes: Vec<u8>) -> io::Result<Object> {
    Ok(serde_json::from_slice(&bytes)?)
}

fn read(dir: &OwnedFd, name: &str) -> io::Result<Object> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::openat(dir, name, flags, Mode::empty())?;
    object(read_limited(file.into(), LARGEST_GLOBAL)?)
}

fn write(dir: &OwnedFd, name: &str, content: &Object) -> io::Result<()> {
    let bytes = serde_json::to_vec_pretty(content)?;
    replace_at(dir, name, |file| file.write_all(&bytes)).map(drop)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hosts_changes_arrive_and_the_agents_own_stay() {
        let object = |value: Value| value.as_object().unwrap().clone();
        let before = object(json!({"theme": "dark", "servers": {"old": 1}, "p": {"trust": false}}));
        let now = object(json!({"theme": "light", "servers": {"new": 2}, "p": {"trust": false}}));
        let mut ours =
            json!({"theme": "dark", "servers": {"old": 1, "own": 3}, "p": {"trust": true}});
        carry_over(&before, &now, ours.as_object_mut().unwrap());
        let expected =
            json!({"theme": "light", "servers": {"new": 2, "own": 3}, "p": {"trust": true}});
        assert_eq!(ours, expected);
    }
}
