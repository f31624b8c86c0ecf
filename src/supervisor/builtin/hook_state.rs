//! What hooks leave behind for the rest of a session: variables, and files to watch.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cordon_policy::Layer;
use cordon_settings::Places;
use serde_json::{Value, json};

use super::lock;
use crate::Context;
use crate::context::quoted;

const MOST_WATCHED: usize = 1000;

/// Nothing if there is no file.
type Stamp = Option<[i64; 4]>;

pub struct HookState {
    /// Commands can read it, and only the supervisor can change it.
    script: PathBuf,
    asked_for: Mutex<Vec<PathBuf>>,
    /// By event and path, as each file was at the last look.
    seen: Mutex<BTreeMap<(&'static str, PathBuf), Stamp>>,
}

impl HookState {
    pub fn new(shared: &Path, programs: impl Iterator<Item = PathBuf>) -> io::Result<Self> {
        let state = Self {
            script: shared.join("environment.sh"),
            asked_for: Mutex::default(),
            seen: Mutex::default(),
        };
        for dir in programs {
            state.add_to_script(
                format!("export PATH=\"$PATH\":{}", quoted(&dir.to_string_lossy())).as_bytes(),
            )?;
        }
        Ok(state)
    }

    /// Takes what a hook has written to `CLAUDE_ENV_FILE`.
    pub fn add_to_script(&self, lines: &[u8]) -> io::Result<()> {
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(&self.script)?;
        file.write_all(&[lines, b"\n"].concat())
    }

    /// What each Bash call starts with.
    pub fn preamble(&self) -> Option<String> {
        let path = quoted(&self.script.to_string_lossy());
        self.script.exists().then(|| format!(". {path}; "))
    }

    /// Takes a hook's `watchPaths`, in place of the earlier ones.
    pub fn watch(&self, paths: &[Value], cwd: &Path) {
        let paths = paths.iter().filter_map(Value::as_str).take(MOST_WATCHED);
        let paths: Vec<_> = paths.map(|path| cwd.join(path)).collect();
        for path in &paths {
            lock(&self.seen)
                .entry(("FileChanged", path.clone()))
                .or_insert_with(|| stamp(path));
        }
        *lock(&self.asked_for) = paths;
    }

    /// Each event since the last look, with its input. Only files that a hook is for are looked at.
    pub fn changes(&self, context: &Context, places: &Places) -> Vec<Value> {
        let hooks = |name: &'static str| {
            context
                .policy
                .hooks
                .all
                .iter()
                .filter(move |it| it.event.name == name)
        };
        let mut watched = Vec::new();
        let named = hooks("FileChanged")
            .flat_map(|hook| hook.matcher.files())
            .map(|name| context.cwd.join(name));
        for path in named.chain(lock(&self.asked_for).clone()) {
            watched.push(("FileChanged", path, ""));
        }
        if hooks("ConfigChange").next().is_some() {
            let user = places.user_files().map(|path| (Layer::User, path));
            let project = places
                .project_files()
                .into_iter()
                .map(|(layer, _, path)| (layer, path));
            let managed = context
                .settings
                .sources
                .iter()
                .filter(|it| it.layer == Layer::Managed);
            let managed = managed.filter_map(|it| Some((it.layer, it.path.clone()?)));
            for (layer, path) in project.chain(user).chain(managed) {
                let source = match layer {
                    Layer::User => "user_settings",
                    Layer::Project => "project_settings",
                    Layer::Local => "local_settings",
                    _ => "policy_settings",
                };
                watched.push(("ConfigChange", path, source));
            }
        }
        let mut events = Vec::new();
        for (event, path, source) in watched {
            let (now, shown) = (stamp(&path), path.display().to_string());
            let what = match (
                lock(&self.seen).insert((event, path), now).unwrap_or(now),
                now,
            ) {
                (before, now) if before == now => continue,
                (None, _) => "add",
                (_, None) => "unlink",
                _ => "change",
            };
            events.push(match source {
                "" => json!([event, {"file_path": shown, "event": what}]),
                _ => json!([event, {"source": source, "file_path": shown}]),
            });
        }
        events
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some([
        file.ino() as i64,
        file.size() as i64,
        file.mtime(),
        file.mtime_nsec(),
    ])
}
