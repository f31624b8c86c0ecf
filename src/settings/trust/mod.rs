//! Remembers what the user has approved in a project's settings files.
//!
//! Approval is of a file's [`Terms`], and holds in every worktree of its repository. It is kept in
//! the state directory, which no confined command can read or write.

mod skills;
mod terms;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cordon_files::replace;
use cordon_workspace::Workspace;
use serde::{Deserialize, Serialize};
pub use skills::Skill;
use terms::Terms;

use super::finding::{Error, Place};
use super::places::Places;
use super::source::{Document, Source};

const VERSION: u32 = 2;

/// One repository's approvals.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Trust {
    v: u32,
    /// Each file's fingerprint, by its path. Version 1 has nothing else.
    files: BTreeMap<String, String>,
    #[serde(default)]
    terms: BTreeMap<String, Terms>,
}

impl Trust {
    pub fn load(places: &Places) -> Result<Self, Error> {
        let mut all = Self {
            v: VERSION,
            ..Self::default()
        };
        for path in files(places) {
            let trust = match fs::read(&path) {
                Ok(bytes) => Self::parse(&bytes).map_err(|cause| {
                    let message = format!("{cause}; `cordon trust --revoke` removes this record");
                    Error::new(Place::whole(path.to_string_lossy()), message)
                })?,
                Err(cause) if is_absence(&cause) => continue,
                Err(cause) => return Err(failed(&path, &cause)),
            };
            all.files.extend(trust.files);
            all.terms.extend(trust.terms);
        }
        Ok(all)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let trust: Self = serde_json::from_slice(bytes).map_err(|cause| cause.to_string())?;
        match trust.v {
            1..=VERSION => Ok(trust),
            other => Err(format!("version {other} needs a newer Cordon")),
        }
    }

    pub fn covers(&self, document: &Document, places: &Places) -> bool {
        let approved = self.files.get(&document.source.name);
        if approved.is_some() && approved == document.source.fingerprint.as_ref() {
            return true;
        }
        !self.terms.is_empty() && {
            let asked = Terms::of(document, &places.workspace.root);
            self.terms.values().any(|approved| approved.cover(&asked))
        }
    }

    /// Whether some content was once approved at this source's path.
    pub fn knows(&self, source: &Source) -> bool {
        self.files.contains_key(&source.name)
    }

    /// Approves the content that was read, which may no longer be what the file holds.
    pub fn approve(&mut self, document: &Document, places: &Places) {
        let source = &document.source;
        if let Some(fingerprint) = &source.fingerprint {
            self.files.insert(source.name.clone(), fingerprint.clone());
            let terms = Terms::of(document, &places.workspace.root);
            self.terms.insert(source.name.clone(), terms);
        }
    }

    pub fn covers_skill(&self, skill: &Skill) -> bool {
        self.files.get(&skill.name()) == Some(&skill.fingerprint)
    }

    pub fn approve_skill(&mut self, skill: &Skill) {
        self.files.insert(skill.name(), skill.fingerprint.clone());
    }

    pub fn save(&self, places: &Places) -> Result<(), Error> {
        let dir = repository(&places.workspace).store(&places.state_dir);
        let path = dir.join(RECORD);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            replace(&path, &serde_json::to_vec_pretty(self)?)
        };
        write().map_err(|cause| failed(&path, &cause))
    }

    /// Says whether there was anything to revoke.
    pub fn revoke(places: &Places) -> Result<bool, Error> {
        let mut was_trusted = false;
        for path in files(places) {
            match fs::remove_file(&path) {
                Ok(()) => was_trusted = true,
                Err(cause) if is_absence(&cause) => {}
                Err(cause) => return Err(failed(&path, &cause)),
            }
        }
        Ok(was_trusted)
    }
}

const RECORD: &str = "trust.json";

/// The records that count here. Version 1 kept one for each worktree.
pub fn files(places: &Places) -> Vec<PathBuf> {
    let both = [&places.workspace, &repository(&places.workspace)];
    let mut files = Vec::from(both.map(|it| it.store(&places.state_dir).join(RECORD)));
    files.dedup();
    files
}

/// The main worktree, if the repository itself lists `workspace` as a linked one.
fn repository(workspace: &Workspace) -> Workspace {
    let dirs = workspace
        .git_dir
        .as_ref()
        .zip(workspace.common_dir.as_ref());
    let linked = dirs.filter(|(own, common)| {
        own.parent() == Some(&common.join("worktrees")) && !own.starts_with(&workspace.root)
    });
    let root = match linked {
        Some((_, common)) if common.ends_with(".git") => common.parent().unwrap_or(common),
        Some((_, bare)) => bare,
        None => &workspace.root,
    };
    Workspace::plain(root, &workspace.host)
}

fn is_absence(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn failed(path: &Path, cause: &io::Error) -> Error {
    let message = format!("cannot use the record of trust: {cause}");
    Error::new(Place::whole(path.to_string_lossy()), message)
}
