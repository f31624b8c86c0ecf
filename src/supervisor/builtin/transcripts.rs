//! Finds and locks a workspace's transcripts. The loop gets one descriptor, and no path to any.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context as _, bail};
use cordon_protocol::agent::{Opening, new_id};
use cordon_protocol::frontend::Saved;
use cordon_text::printable;
use uuid::Uuid;

use super::BuiltIn;
use crate::Context;
use crate::agent::make_folder;

pub enum Choice {
    New(Option<Uuid>),
    Resume(Uuid),
    Latest,
    /// A copy of a conversation, or of the latest, under a new id.
    Fork {
        from: Option<Uuid>,
        id: Option<Uuid>,
    },
}

/// No other session can open it while this lives. If nothing was said, it leaves no file.
pub struct Transcript {
    pub file: File,
    /// Without this it is removed at the end.
    pub is_kept: bool,
    id: String,
    path: PathBuf,
}

/// How many conversations are listed.
const MOST_LISTED: usize = 200;

fn folder(context: &Context) -> PathBuf {
    context
        .workspace
        .store(&context.state_dir)
        .join("transcripts")
}

/// The workspace's conversations in which anything was said, the latest first.
pub fn saved(context: &Context) -> anyhow::Result<Vec<Saved>> {
    let dated = fs::read_dir(folder(context))?
        .flatten()
        .filter_map(|entry| {
            let id = entry
                .file_name()
                .to_str()?
                .strip_suffix(".jsonl")?
                .to_owned();
            let file = entry.metadata().ok().filter(|file| file.len() > 0)?;
            Some((
                jiff::Timestamp::try_from(file.modified().ok()?).ok()?,
                id,
                entry.path(),
            ))
        });
    let mut dated: Vec<_> = dated.collect();
    dated.sort_unstable();
    let describe = |(time, id, path)| Saved {
        id,
        modified: format!("{time:.0}"),
        path,
    };
    Ok(dated
        .into_iter()
        .rev()
        .take(MOST_LISTED)
        .map(describe)
        .collect())
}

impl Transcript {
    pub fn open(context: &Context, choice: &Choice) -> anyhow::Result<Self> {
        let folder = folder(context);
        make_folder(&folder)?;
        let latest = || {
            let latest = saved(context)?.into_iter().next();
            anyhow::Ok(
                latest
                    .context("there is no conversation in this workspace to continue")?
                    .id,
            )
        };
        let id = match choice {
            Choice::New(None) => new_id(),
            Choice::New(Some(id)) | Choice::Resume(id) => id.to_string(),
            Choice::Latest => latest()?,
            Choice::Fork { from, id } => {
                let from = from.map_or_else(latest, |from| Ok(from.to_string()))?;
                let original = File::open(folder.join(format!("{from}.jsonl")));
                let mut original = original.with_context(|| {
                    format!("there is no conversation {from} in this workspace")
                })?;
                let mut copy = Self::open(context, &Choice::New(*id))?;
                std::io::copy(&mut original, &mut copy.file)
                    .context("cannot copy the conversation")?;
                return Ok(copy);
            }
        };
        let path = folder.join(format!("{id}.jsonl"));
        let is_new = matches!(choice, Choice::New(_));
        let file = match File::options()
            .read(true)
            .append(true)
            .create_new(is_new)
            .mode(0o600)
            .open(&path)
        {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("the conversation {id} exists: go on with `--resume {id}`")
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("there is no conversation {id} in this workspace")
            }
            file => file.with_context(|| format!("cannot open {}", printable(&path)))?,
        };
        file.try_lock()
            .ok()
            .with_context(|| format!("the conversation {id} is open in another session"))?;
        Ok(Self {
            file,
            is_kept: true,
            id,
            path,
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Also links it where hooks can read it.
    pub fn opening(&self, built_in: &BuiltIn, source: &str) -> Opening {
        built_in.take_up_papers(&self.path);
        let link = built_in.shared.join(format!("{}.jsonl", self.id));
        let shown_path =
            fs::hard_link(&self.path, &link).map_or_else(|_| self.path.clone(), |()| link);
        Opening {
            session_id: self.id.clone(),
            path: self.path.clone(),
            shown_path,
            source: source.to_owned(),
        }
    }

    /// Its id, if there is anything to resume.
    pub fn resumable(&self) -> Option<&str> {
        let has_content = self.file.metadata().map_or(true, |file| file.len() > 0);
        (self.is_kept && has_content).then_some(&self.id)
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        if self.resumable().is_none() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
