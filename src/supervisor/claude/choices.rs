//! Saves what the user chooses in Claude Code, which can write none of its settings files.
//!
//! The broker hands over the text that it would have saved, and `kept` sorts the changes. Claude Code
//! then reads the outcome in its folder's `settings.json`, which only supervisors write.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context as _, ensure};
use cordon_audit::{Event, Kind};
use cordon_files::{read_limited, read_regular, replace_at, resolve};
use cordon_policy::{Decision, Layer, Rule};
use cordon_text::printable;
use rustix::fs::CWD;
use serde_json::{Value, json};

use super::kept::{self, ALLOW, Change, Kept, VERSION};
use super::settings::{LARGEST_FILE, for_any_session, parse};
use super::state::{self, CONFIG, INSTALLED, SETTINGS};
use crate::commands::lock;
use crate::{Context, Live};

/// In the workspace's store, where no sandbox reaches.
const KEPT: &str = "claude-choices.json";

pub struct Choices {
    store: PathBuf,
    /// The user's own folder.
    users: PathBuf,
    /// What the agent is shown in place of the project's local settings, if that differs.
    pub(super) local_stand_in: Option<(PathBuf, Value)>,
    pub(super) key: Option<super::first_run::Key>,
    /// The one that had the last prompt.
    pub(crate) conversation: Mutex<Option<uuid::Uuid>>,
    /// For the user, once the agent has left the screen.
    last_words: Mutex<BTreeSet<String>>,
}

impl Choices {
    pub fn new(store: &Path, users: &Path) -> Self {
        Self {
            store: store.to_owned(),
            users: users.to_owned(),
            local_stand_in: None,
            key: None,
            conversation: Mutex::default(),
            last_words: Mutex::default(),
        }
    }

    /// Writes the files that Claude Code reads, from the user's and what has been kept.
    pub fn show(&self, context: &Context) -> anyhow::Result<()> {
        self.amend(context, |_| Ok(()))
    }

    /// Sessions of one workspace take turns.
    fn amend(
        &self,
        context: &Context,
        change: impl FnOnce(&mut Kept) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let turn = File::open(&self.store)?;
        turn.lock()?;
        let before = self.load()?;
        let mut kept = before.clone();
        change(&mut kept)?;
        let plugins = kept.plugins(read(&self.users.join(INSTALLED)).unwrap_or_default());
        if kept != before {
            let text = format!("{:#}\n", json!({"v": VERSION, "kept": kept}));
            cordon_files::replace(&self.store.join(KEPT), text.as_bytes())?;
        }
        if lock_on_allows(context).is_some() {
            kept.lists.remove(ALLOW);
        }
        let mut settings = kept.settings(read(&self.users.join(SETTINGS))?);
        for_any_session(&mut settings);
        state::put(&self.store, SETTINGS, &settings)?;
        Ok(state::put(&self.store, INSTALLED, &plugins)?)
    }

    fn load(&self) -> anyhow::Result<Kept> {
        let path = self.store.join(KEPT);
        let load = || {
            let bytes = match read_regular(&path, 64 << 20) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Kept::default()),
                bytes => bytes?,
            };
            let mut stored: Value = serde_json::from_slice(&bytes)?;
            ensure!(
                stored["v"] == VERSION,
                "version {} needs a newer Cordon",
                stored["v"]
            );
            Ok(serde_json::from_value(stored["kept"].take())?)
        };
        load().with_context(|| format!("cannot read {}", printable(&path)))
    }

    /// False if Claude Code should tell the user that it could not save.
    fn take(&self, live: &Live, path: &Path, text: File) -> anyhow::Result<bool> {
        let new = parse(&read_limited(text, LARGEST_FILE)?, path)?;
        let (config, context) = (self.store.join(CONFIG), live.context());
        let mut is_whole = true;
        self.amend(&context, |kept| {
            let old = match &self.local_stand_in {
                Some((local, shown)) if local == path => shown.clone(),
                _ => read(path)?,
            };
            if path == config.join(INSTALLED) {
                is_whole = self.remove_plugins(live, kept, &old["plugins"], &new["plugins"]);
                return Ok(());
            }
            let (users, is_local) = (
                read(&self.users.join(SETTINGS))?,
                !path.starts_with(&config),
            );
            for mut change in kept::changes(&old, &new, is_local) {
                if let (Change::Added(_, rule), true) = (&mut change, is_local) {
                    anchor(rule, path);
                }
                let lock =
                    lock_on_allows(&context).filter(|_| matches!(change, Change::Added(ALLOW, _)));
                let is_saved = lock.is_none() && kept.apply(&change, &users);
                if let Change::Choice(key, value) = &change {
                    self.save_for_the_user(key, value)?;
                }
                self.note(live, &change, is_saved, lock);
                is_whole &= is_saved;
            }
            Ok(())
        })?;
        Ok(is_whole)
    }

    fn remove_plugins(&self, live: &Live, kept: &mut Kept, old: &Value, new: &Value) -> bool {
        let mut is_whole = true;
        for name in kept::names(old, new).filter(|name| old[name] != new[name]) {
            let is_removal = new[&name].is_null();
            if is_removal {
                kept.removed_plugins
                    .insert(name.clone(), old[&name].clone());
            }
            let is_on = !is_removal;
            self.note(live, &Change::Plugin { name, is_on }, is_removal, None);
            is_whole &= is_removal;
        }
        is_whole
    }

    /// The rest of the file keeps its order. One with comments is not rewritten, since they would go.
    fn save_for_the_user(&self, key: &str, value: &Value) -> anyhow::Result<()> {
        let path = resolve(&self.users.join(SETTINGS));
        let save = || {
            let (mut settings, mode) = match read_regular(&path, LARGEST_FILE) {
                Err(error) if error.kind() == ErrorKind::NotFound => (state::Object::new(), None),
                bytes => {
                    let bytes = bytes?;
                    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
                    let settings = serde_json::from_slice(text).context("it is not plain JSON")?;
                    (settings, Some(fs::metadata(&path)?.permissions()))
                }
            };
            match value {
                Value::Null => settings.shift_remove(key),
                value => settings.insert(key.to_owned(), value.clone()),
            };
            crate::agent::make_folder(&self.users)?;
            replace_at(CWD, &path, |file| {
                mode.map(|mode| file.set_permissions(mode)).transpose()?;
                writeln!(file, "{:#}", Value::from(settings))
            })?;
            anyhow::Ok(())
        };
        save().with_context(|| format!("cannot save {key} in {}", printable(&path)))
    }

    fn note(&self, live: &Live, change: &Change, is_saved: bool, lock: Option<&Rule>) {
        let what = match change {
            Change::Choice(key, value) | Change::Local(key, value) => format!("{key} = {value}"),
            Change::Added(list, entry) => format!("{entry} in {list}"),
            Change::Removed(list, entry) => format!("the removal of {entry} from {list}"),
            Change::Plugin { name, is_on: true } => format!("the use of the plugin {name}"),
            Change::Plugin { name, .. } => format!("doing without the plugin {name}"),
            Change::Refused(key) => format!("a change of {key}"),
        };
        let (decision, why) = match (is_saved, change) {
            (true, Change::Choice(..)) => {
                (Decision::Allow, "a harmless choice is saved for the user")
            }
            (true, _) => (
                Decision::Allow,
                "a choice is kept for this workspace's supervised sessions",
            ),
            (false, _) => (Decision::Deny, "the agent's settings"),
        };
        if is_saved
            && matches!(
                change,
                Change::Added(ALLOW, _) | Change::Plugin { is_on: false, .. }
            )
        {
            self.say(format!(
                "kept for supervised sessions in this workspace only: {what}"
            ));
        }
        let rule = Rule::built_in(if is_saved { "default" } else { "protected" }, why);
        live.log.record(Event {
            operation: Some("save".to_owned()),
            process: Some("claude".to_owned()),
            detail: Some(what),
            remedy: (!is_saved && lock.is_none())
                .then(|| "make this change outside the sandbox".to_owned()),
            ..Event::new(Kind::Permission, decision, lock.cloned().unwrap_or(rule))
        });
    }

    fn say(&self, words: String) {
        lock(&self.last_words).insert(printable(words));
    }
}

fn lock_on_allows(context: &Context) -> Option<&Rule> {
    context.settings.merged.locks.binding(Layer::Local, ALLOW)
}

/// In a project's file, `Edit(/src)` starts at the project. In the user's it would not.
fn anchor(rule: &mut String, file: &Path) {
    let project = file.ancestors().nth(2).unwrap_or(file).to_string_lossy();
    if let Some((tool @ ("Read" | "Edit" | "Write"), path)) = rule.split_once("(/")
        && !path.starts_with('/')
    {
        *rule = format!("{tool}(/{}/{path}", globset::escape(&project));
    }
}

/// A missing file is empty.
fn read(path: &Path) -> anyhow::Result<Value> {
    match read_regular(path, LARGEST_FILE) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Value::Null)
        }
        Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(Value::Null),
        bytes => parse(
            &bytes.with_context(|| format!("cannot read {}", printable(path)))?,
            path,
        ),
    }
}

impl Live {
    pub(crate) fn choices(&self) -> Option<&Choices> {
        self.agent.as_ref()?.choices.as_ref()
    }

    /// The agent would save `text` as `path`. Says whether all of it has been taken.
    pub(crate) fn take_offer(&self, path: &Path, text: File) -> bool {
        let Some(choices) = self.choices() else {
            let agent = self.agent.as_ref();
            return agent.is_some_and(|it| it.additions.take_offer(path, text, &self.log));
        };
        choices.take(self, path, text).unwrap_or_else(|error| {
            choices.say(format!("{error:#}"));
            false
        })
    }

    /// After a reload.
    pub(crate) fn show_settings(&self) {
        if let Some(choices) = self.choices()
            && let Err(error) = choices.show(&self.context())
        {
            choices.say(format!("{error:#}"));
        }
    }

    /// What to tell the user once the agent has ended, fit for a terminal.
    pub fn last_words(&self, is_interactive: bool) -> Vec<String> {
        let Some(choices) = self.choices() else {
            return Vec::new();
        };
        let remembered: Option<io::Result<()>> =
            choices.key.as_ref().map(|key| key.remember(&choices.store));
        if let Some(Err(error)) = remembered {
            choices.say(format!(
                "cannot remember your answer about the API key: {error}"
            ));
        }
        // Claude Code names a command of its own, which would look in the user's folder.
        let conversation = lock(&choices.conversation).filter(|_| is_interactive);
        let resume = conversation.map(|id| {
            format!("to resume this conversation: cordon supervise -- claude --resume {id}")
        });
        std::mem::take(&mut *lock(&choices.last_words))
            .into_iter()
            .chain(resume)
            .collect()
    }
}
