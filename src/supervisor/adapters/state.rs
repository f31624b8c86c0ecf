//! The agent's state: a folder of its own for each workspace, which nothing on the host reads.
//!
//! What the user has configured is linked into it, or copied afresh at each start. A copy has
//! stand-ins for its keys, and of the agent's own changes it keeps only those that run nothing.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context as _;
use cordon_files::{read_regular, resolve};
use cordon_policy::network::wildcard;
use cordon_policy::{Decision, Effect, FileRule, Layer, Rule};
use cordon_text::printable;
use serde_json::Value;

use super::config::{Config, LARGEST, overlay, retain, select};
use super::description::{self, Description, File, Kind};
use super::folder::Folder;
use super::login::Login;
use super::saved::Saved;
use super::shells::redirect_servers;
use crate::agent::{Agent, fixed, operators};
use crate::context::{Context, make_folder};
use crate::noise::CHORE;

const WHY: &str = "the agent's state";

/// One of the files that an adapter names, as the user has it.
pub struct UserFile<'a> {
    pub file: &'a File,
    at: &'a Path,
    path: PathBuf,
    /// With the time of its last change.
    content: Option<(Vec<u8>, SystemTime)>,
    /// Null if it is absent, or of no syntax that Cordon knows.
    pub value: Value,
}

/// The user's folder that `folder` describes, or else one that does not exist.
fn locate(folder: &description::Folder, context: &Context) -> PathBuf {
    let found = folder.of.iter().find_map(|place| {
        let (first, rest) = place.split_once('/').unwrap_or((place, ""));
        let base: PathBuf = match first.strip_prefix('$') {
            Some(name) => operators(context, name)?.into(),
            None if first == "~" => context.home.clone(),
            None => return Some(place.into()),
        };
        base.is_absolute().then(|| base.join(rest))
    });
    found.unwrap_or_else(|| context.store().join("absent"))
}

pub fn read<'a>(
    agent: &mut Agent,
    description: &'a Description,
    context: &Context,
) -> anyhow::Result<Vec<UserFile<'a>>> {
    let mut files = Vec::new();
    for folder in &description.folders {
        let users = locate(folder, context);
        for file in &folder.files {
            let path = resolve(&users.join(&file.name));
            let verdict = context.policy.files.read(&path);
            // The default hides logins from commands. A deny that somebody wrote holds for the agent too.
            let is_denied = !verdict.allowed
                && (verdict.rule.origin.layer != Layer::Default
                    || path.starts_with(&context.state_dir));
            let content = match read_regular(&path, LARGEST) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                _ if is_denied => {
                    let (path, rule) = (path.display(), verdict.rule);
                    agent.notices.push(format!(
                        "the agent runs without {path}, which {} hides",
                        rule.origin
                    ));
                    None
                }
                read => {
                    let dated = read.and_then(|bytes| Ok((bytes, path.metadata()?.modified()?)));
                    Some(dated.with_context(|| format!("cannot read {}", printable(&path)))?)
                }
            };
            let parsed = content
                .as_ref()
                .map(|it| Config::parse(&users.join(&file.name), &it.0));
            let value = match parsed.filter(|_| file.kind != Kind::Data) {
                Some(Ok(config)) => config.value,
                Some(Err(error)) if file.kind == Kind::Config => return Err(error),
                _ => Value::Null,
            };
            let at = Path::new(&folder.at);
            files.push(UserFile {
                file,
                at,
                path,
                content,
                value,
            });
        }
    }
    Ok(files)
}

/// Makes `state` ready. The agent's keys must have their stand-ins by now.
pub fn furnish(
    agent: &mut Agent,
    description: &Description,
    files: &[UserFile],
    state: &Path,
    context: &Context,
) -> anyhow::Result<()> {
    make_folder(state)?;
    // Sessions that start together take turns. No agent can open the store.
    let turn = fs::File::open(context.store())?;
    turn.lock()?;
    let top = Folder::open(state)?;
    for folder in &description.folders {
        let own = top.enter(Path::new(&folder.at))?;
        let users = locate(folder, context);
        for name in linked(folder, description, &users) {
            let target = users.join(&name);
            if target.exists() {
                own.link(&name, &target)?;
            } else if own.is_link(&name) {
                own.remove(&name)?;
            }
        }
        for name in folder.links.iter().filter(|name| !name.contains('*')) {
            let link = Path::new(&folder.at).join(name);
            if own.is_link(name.as_ref()) {
                agent
                    .shared_rules
                    .push(fixed(Effect::AllowRead, &state.join(&link), WHY));
            }
            // What the agent put there would run in its sandbox at the next start.
            if !description
                .commands
                .read
                .iter()
                .any(|it| link == Path::new(it))
            {
                keep_from_writing(agent, &state.join(link));
            }
        }
    }
    for file in files {
        copy(agent, description, file, top.enter(file.at)?)?;
        protect(agent, file, context);
        if description.commands.shell {
            seal(agent, file, top.enter(file.at)?, state);
        }
    }
    for path in &description.commands.read {
        if !top.is_link(path.as_ref()) {
            top.enter(Path::new(path))?;
        }
        agent
            .shared_rules
            .push(fixed(Effect::AllowRead, &state.join(path), WHY));
    }
    let rules = [Effect::AllowRead, Effect::AllowWrite].map(|effect| fixed(effect, state, WHY));
    agent.own_rules.extend(rules);
    Ok(())
}

fn keep_from_writing(agent: &mut Agent, path: &Path) {
    let why = "the user's configuration is made outside Cordon";
    agent.own_rules.push(FileRule {
        rule: Rule::built_in(CHORE, why),
        ..fixed(Effect::DenyWrite, path, why)
    });
}

/// Keeps the agent from changing its copy of settings or variables, but for its harmless choices.
fn seal(agent: &mut Agent, users: &UserFile, own: Folder, state: &Path) {
    let file = users.file;
    // Saving needs a broker, and without it Codex never gets past its question about trust.
    if !matches!(file.kind, Kind::Config | Kind::Variables) || cfg!(not(target_os = "linux")) {
        return;
    }
    let path = state.join(users.at).join(&file.name);
    keep_from_writing(agent, &path);
    if file.kind == Kind::Config && !file.saved.is_empty() {
        agent.offered.push(path.clone());
        agent.additions.saved.push(Saved {
            path,
            folder: own,
            name: file.name.clone(),
            members: file.saved.clone(),
            set: file.set.clone(),
        });
    }
}

/// A name with `*` stands for the user's entries that fit it, and that the adapter does not mention.
fn linked(folder: &description::Folder, description: &Description, users: &Path) -> Vec<OsString> {
    let (patterns, names): (Vec<_>, Vec<_>) = folder.links.iter().partition(|it| it.contains('*'));
    let mut names = Vec::from_iter(names.into_iter().map(OsString::from));
    if patterns.is_empty() {
        return names;
    }
    let is_mentioned = |name: &OsString| {
        let path = Path::new(&folder.at).join(name);
        folder.files.iter().any(|file| *name == *file.name)
            || description
                .folders
                .iter()
                .any(|it| Path::new(&it.at).starts_with(&path))
    };
    let entries = fs::read_dir(users).into_iter().flatten().flatten();
    let fits = |name: &OsString| {
        patterns
            .iter()
            .any(|it| wildcard(it, &name.to_string_lossy()))
    };
    names.extend(
        entries
            .map(|entry| entry.file_name())
            .filter(|name| fits(name) && !is_mentioned(name)),
    );
    names
}

fn copy(
    agent: &mut Agent,
    description: &Description,
    users: &UserFile,
    own: Folder,
) -> anyhow::Result<()> {
    let (file, name) = (users.file, users.file.name.as_str());
    let earlier = own.read(name).ok();
    let users_is_newer = match (&users.content, &earlier) {
        (Some((_, users)), Some((_, own))) => users >= own,
        (content, _) => content.is_some(),
    };
    let mut bytes = users.content.as_ref().map(|(bytes, _)| bytes.clone());
    if file.kind == Kind::Data && !users_is_newer {
        return Ok(());
    } else if file.kind == Kind::Config {
        let mut config = Config::parse(Path::new(name), bytes.as_deref().unwrap_or_default())?;
        let original = config.value.clone();
        let earlier = earlier.and_then(|(bytes, _)| Config::parse(Path::new(name), &bytes).ok());
        if let Some(Config {
            value: mut saved, ..
        }) = earlier
        {
            retain(
                &mut saved,
                &Vec::from_iter(file.saved.iter().map(String::as_str)),
            );
            overlay(&mut config.value, saved);
            if users_is_newer {
                overlay(&mut config.value, original.clone());
            }
        }
        overlay(&mut config.value, file.set.clone().into());
        if description.commands.shell {
            let servers = select(&config.value, &description.servers);
            redirect_servers(&mut config.value, &servers);
        }
        if config.value != original {
            bytes = Some(config.to_bytes()?);
        }
    }
    match bytes {
        Some(bytes) => own.write(name, &agent.with_stand_ins(&bytes))?,
        None => own.remove(name.as_ref())?,
    }
    let login = Login::new(users.path.clone(), own, name, &users.value, &file.renewed);
    agent.additions.add_login(login);
    Ok(())
}

/// Keeps the secrets of a user's file from the commands, and the real ones from the agent too.
fn protect(agent: &mut Agent, users: &UserFile, context: &Context) {
    if context.policy.files.write(&users.path).allowed {
        let rule = fixed(Effect::DenyWrite, &users.path, "the agent's configuration");
        agent.shared_rules.push(rule.clone());
        agent.own_rules.push(rule);
    }
    let Some((bytes, _)) = &users.content else {
        return;
    };
    if users.file.kind == Kind::Variables {
        // An agent hands what it has loaded on to its commands.
        for (name, value) in users.value.as_object().into_iter().flatten() {
            let value = value.as_str().unwrap_or_default();
            if context.policy.env.decide(name.as_ref(), value.as_ref()).0 == Decision::Deny {
                agent.note_secret(value.as_ref());
            }
            // The agent may come upon the user's own file first, which it cannot read.
            if context.variable(name).is_none()
                && !name.is_empty()
                && !name.contains([' ', '\0'])
                && !value.contains('\0')
            {
                let shown = OsString::from_vec(agent.with_stand_ins(value.as_bytes()));
                agent.overrides.insert(name.into(), shown);
            }
        }
    }
    let has_secret = agent.has_secret_in(String::from_utf8_lossy(bytes).as_ref().as_ref());
    if (users.file.kind == Kind::Login || has_secret)
        && context.policy.files.read(&users.path).allowed
    {
        let rule = fixed(Effect::DenyRead, &users.path, "the agent's login");
        agent.shared_rules.push(rule.clone());
        agent.own_rules.push(rule);
    }
}
