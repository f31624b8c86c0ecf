//! Finds `skills/NAME/SKILL.md` and `commands/**/NAME.md` in the folders that the supervisor names.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cordon_protocol::agent::Setup;
use cordon_protocol::extensions::{Content, Folder, Owner};

use super::{Command, header};
use crate::context::read_small;
use crate::frontend::Frontend;

const SKILL: &str = "SKILL.md";
/// How many folders may lie between `commands` and a file.
const DEEPEST: usize = 5;
/// Files from one folder.
const MOST: usize = 2000;

pub fn all(setup: &Setup, frontend: &Frontend) -> BTreeMap<String, Command> {
    let (options, mut all) = (&setup.options, BTreeMap::new());
    let is_read = |folder: &&Folder| !options.omits_commands && options.reads_from(&folder.owner);
    // Many files have the same keys of other programs', which are named once for each folder.
    for folder in setup.extensions.folders.iter().filter(is_read) {
        let mut walk = Walk {
            frontend,
            seen: HashSet::new(),
            found: Vec::new(),
        };
        match folder.content {
            Content::Skills => walk.skills(&folder.path),
            Content::Commands => walk.commands(&folder.path, "", 0),
            Content::Agents => continue,
        }
        if walk.found.len() > MOST {
            frontend.notice(format!(
                "{}: only the first {MOST} files are read",
                folder.path.display()
            ));
        }
        let mut unfollowed: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (name, path) in walk.found.into_iter().take(MOST) {
            match read(setup, folder, &name, &path) {
                Ok(command) => {
                    for key in &command.header.unfollowed {
                        unfollowed
                            .entry(key.clone())
                            .or_default()
                            .push(name.clone());
                    }
                    all.insert(command.name.clone(), command);
                }
                Err(why) => frontend.notice(format!("{} is left out: {why}", path.display())),
            }
        }
        for (key, names) in unfollowed {
            frontend.notice(format!(
                "{}: not followed: {key} (in {:.300})",
                folder.path.display(),
                names.join(", ")
            ));
        }
    }
    all
}

fn read(setup: &Setup, folder: &Folder, name: &str, path: &Path) -> Result<Command, String> {
    // Or a repository could have any file of the user's sent to the model, unasked.
    if folder.owner == Owner::Project
        && path
            .canonicalize()
            .is_ok_and(|it| !it.starts_with(&setup.root))
    {
        return Err("a project's skills and commands must lie in the workspace".to_owned());
    }
    let (mut header, body) = header::read(&read_small(path).map_err(|error| error.to_string())?)?;
    // A plugin's own folder is named for its version.
    let is_whole_plugin = path.parent().and_then(Path::to_str)
        == folder
            .variables
            .get("CLAUDE_PLUGIN_ROOT")
            .map(String::as_str);
    let name = header
        .name
        .as_deref()
        .filter(|_| is_whole_plugin)
        .unwrap_or(name);
    if name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '/') {
        return Err("nobody could type its name: rename it without spaces".to_owned());
    }
    let name = folder.owner.prefix() + name;
    match setup.extensions.overrides.get(&name).map(String::as_str) {
        None | Some("on") => {}
        Some("name-only") => header.is_described = false,
        Some("user-invocable-only") => header.is_for_model = false,
        Some("off") => (header.is_for_model, header.is_for_user) = (false, false),
        Some(other) => return Err(format!("skillOverrides cannot be \"{other}\"")),
    }
    let is_listed = |only: &Vec<String>| {
        only.iter()
            .any(|it| *it == name || folder.owner.prefix() + it == name)
    };
    header.is_for_model &= setup.options.skills.as_ref().is_none_or(is_listed);
    Ok(Command {
        name,
        path: path.to_owned(),
        folder: folder.clone(),
        header,
        body,
    })
}

struct Walk<'a> {
    frontend: &'a Frontend,
    /// Real paths, since links can lead in a circle.
    seen: HashSet<PathBuf>,
    found: Vec<(String, PathBuf)>,
}

impl Walk<'_> {
    fn entries(&self, dir: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(dir).inspect_err(|error| {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                self.frontend
                    .notice(format!("{} is left out: {error}", dir.display()));
            }
        });
        let paths = entries.into_iter().flatten().flatten().map(|it| it.path());
        let mut paths: Vec<_> = paths
            .filter(|path| !name_of(path).starts_with('.'))
            .collect();
        paths.sort();
        paths
    }

    fn skills(&mut self, dir: &Path) {
        if dir.join(SKILL).is_file() && !dir.ends_with(".claude/skills") {
            return self.found.push((name_of(dir), dir.join(SKILL)));
        }
        for dir in self.entries(dir) {
            let is_skill = |path: &PathBuf| name_of(path).eq_ignore_ascii_case(SKILL);
            match self.entries(&dir).into_iter().find(is_skill) {
                Some(path) => self.found.push((name_of(&dir), path)),
                None if dir.is_file() && (!is_markdown(&dir) || dir.ends_with("README.md")) => {}
                None => self.frontend.notice(format!(
                    "{} is left out: a skill is a folder with a {SKILL} in it",
                    dir.display()
                )),
            }
        }
    }

    /// `path` is a folder of commands, or one command.
    fn commands(&mut self, path: &Path, prefix: &str, depth: usize) {
        if is_markdown(path) && !path.is_dir() {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            self.found
                .push((format!("{prefix}{name}"), path.to_owned()));
        } else if depth > DEEPEST && path.is_dir() {
            self.frontend.notice(format!(
                "{} is left out: commands lie {DEEPEST} folders deep at most",
                path.display()
            ));
        } else if self.found.len() <= MOST
            && path.canonicalize().is_ok_and(|real| self.seen.insert(real))
        {
            let prefix = if depth == 0 {
                String::new()
            } else {
                format!("{prefix}{}:", name_of(path))
            };
            for path in self.entries(path) {
                self.commands(&path, &prefix, depth + 1);
            }
        }
    }
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn is_markdown(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("md"))
}
