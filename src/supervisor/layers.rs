//! What a live session makes its policy of, at the start and after each change.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::anyhow;
use cordon_policy::Layer;
use cordon_settings::{self as settings, Document, Flags, Given, Places};

use super::Context;

const PAUSE: Duration = Duration::from_millis(10);
/// How long the files must have been left alone to count as saved.
const SETTLING_TIME: Duration = Duration::from_millis(100);
/// A save in place empties the file first, and an empty layer denies nothing.
const SETTLING_TIME_IF_EMPTY: Duration = Duration::from_secs(1);
/// How long files that do not settle are watched.
const SAMPLING_TIME: Duration = Duration::from_millis(300);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

pub struct Layers {
    flags: Flags,
    /// Flags that count for the agent's sandbox alone.
    pub for_agent: Vec<Given>,
    /// As they were at the start: nothing that a command does moves the workspace.
    pub places: Places,
    /// What came through a pipe and cannot be read again, with its place in the flag layer.
    piped: Vec<(usize, Document)>,
    files: Vec<PathBuf>,
    /// Folders in which any file counts.
    folders: Vec<PathBuf>,
    /// When each managed file that had an end at the last reading reaches it.
    expiries: Mutex<Vec<(PathBuf, SystemTime)>>,
    /// The layers of approved folders. Each holds while its approval's file exists.
    approvals: Mutex<Vec<(PathBuf, Document)>>,
}

/// Differs once any layer's file has been written, replaced, made or removed, or has expired.
#[derive(Clone, PartialEq, Eq)]
pub struct Stamps(Vec<(PathBuf, [i64; 4])>);

impl Stamps {
    /// Each file that is new or has changed, with its size.
    fn changed_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = (&'a Path, i64)> {
        let changed = self.0.iter().filter(|stamp| !old.0.contains(stamp));
        changed.map(|(path, [_, size, ..])| (path.as_path(), *size))
    }
}

pub struct Loaded {
    pub context: Context,
    /// SHA-256 of every layer's name, standing and content.
    pub hash: String,
    /// From before the files were read.
    pub stamps: Stamps,
}

impl Layers {
    pub fn read(mut flags: Flags, places: Places) -> anyhow::Result<(Self, Loaded)> {
        let project = places.project_files().into_iter().map(|(.., path)| path);
        let mut files: Vec<_> = project.chain(places.user_files()).collect();
        files.extend(settings::trust::files(&places));
        let named = flags.policies.iter().chain(&flags.settings);
        files.extend(
            named
                .map(|name| places.cwd.join(name))
                .filter(|path| path.is_file()),
        );
        let mut layers = Self {
            flags: Flags::default(),
            for_agent: Vec::new(),
            folders: settings::managed_folders(),
            piped: Vec::new(),
            expiries: Mutex::default(),
            approvals: Mutex::default(),
            files,
            places,
        };
        let stamps = layers.stamps();
        let documents = settings::gather(&flags, &layers.places)?;
        let is_pipe = |path: &Path| path.metadata().is_ok_and(|file| !file.is_file());
        let given = documents.iter().filter(|d| d.source.layer == Layer::Flag);
        let piped = given
            .enumerate()
            .filter(|(_, d)| d.source.path.as_deref().is_some_and(is_pipe));
        layers.piped = piped.map(|(at, document)| (at, document.clone())).collect();
        for names in [&mut flags.policies, &mut flags.settings] {
            names.retain(|name| {
                let path = layers.places.cwd.join(name);
                !layers
                    .piped
                    .iter()
                    .any(|(_, d)| d.source.path.as_ref() == Some(&path))
            });
        }
        layers.flags = flags;
        let loaded = layers.build(documents, stamps)?;
        Ok((layers, loaded))
    }

    /// Reads the layers once they have been left alone. Where a file is rewritten without pause,
    /// the fullest version of each is taken, since a half-written file is a part of the whole.
    /// Gives the stamps that stand for what was read.
    pub fn read_again(&self, known: &Stamps) -> (Stamps, anyhow::Result<Loaded>) {
        let (start, first) = (Instant::now(), self.stamps());
        let (mut stamps, mut quiet_since) = (first.clone(), start);
        let mut fullest = Vec::new();
        let mut failure = anyhow!("a settings file is empty whenever it is read");
        loop {
            thread::sleep(PAUSE);
            let now = self.stamps();
            let was_quiet = now == stamps;
            let settling_time = match now.changed_since(known).any(|(_, size)| size == 0) {
                true => SETTLING_TIME_IF_EMPTY,
                false => SETTLING_TIME,
            };
            if was_quiet && quiet_since.elapsed() < settling_time {
                continue;
            }
            let documents = self.gather();
            stamps = self.stamps();
            if was_quiet && stamps == now {
                return (stamps, documents.and_then(|all| self.build(all, now)));
            }
            quiet_since = Instant::now();
            match documents {
                Ok(documents) => keep_the_fuller(&mut fullest, documents),
                Err(error) => failure = error,
            }
            let has_content = |(path, _): (&Path, i64)| {
                let is_its = |d: &&Document| d.source.path.as_deref() == Some(path);
                let document = fullest.iter().find(is_its);
                document.is_none_or(|document| !document.root.members().is_empty())
            };
            let is_whole = !fullest.is_empty() && stamps.changed_since(&first).all(has_content);
            if is_whole && start.elapsed() > SAMPLING_TIME {
                return (first.clone(), self.build(fullest, first));
            } else if start.elapsed() > LONGEST_WAIT {
                return (first, Err(failure));
            }
        }
    }

    /// `context` with the flags that are for the agent. Locks and denies bind them as any other.
    pub(super) fn agents_context(&self, context: &Context) -> anyhow::Result<Context> {
        let mut context = context.clone();
        if !self.for_agent.is_empty() {
            let flags = Flags {
                given: self.for_agent.clone(),
                ..Flags::default()
            };
            let mut documents = self.gather()?;
            documents.extend(settings::flag_layer(&flags, &self.places)?);
            let wider = Context::build(documents, self.places.clone())?.enforceable()?;
            let policy = &mut context.policy;
            (policy.files, policy.env) = (wider.policy.files, wider.policy.env);
            policy.network = wider.policy.network;
            let known = std::mem::replace(&mut context.notices, wider.notices);
            context.notices.retain(|notice| !known.contains(notice));
            context.settings = wider.settings;
        } else {
            context.notices.clear();
        }
        Ok(context)
    }

    fn gather(&self) -> anyhow::Result<Vec<Document>> {
        let mut documents = settings::gather(&self.flags, &self.places)?;
        let first = documents.partition_point(|document| document.source.layer < Layer::Flag);
        for (at, document) in &self.piped {
            documents.insert((first + at).min(documents.len()), document.clone());
        }
        let standing = self
            .approvals()
            .into_iter()
            .filter(|(file, _)| file.exists());
        documents.extend(standing.map(|(_, layer)| layer));
        Ok(documents)
    }

    fn approvals(&self) -> Vec<(PathBuf, Document)> {
        self.approvals
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub(super) fn add_approval(&self, file: PathBuf, layer: Document) {
        let mut approvals = self
            .approvals
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        approvals.retain(|(other, _)| *other != file);
        approvals.push((file, layer));
    }

    fn build(&self, documents: Vec<Document>, stamps: Stamps) -> anyhow::Result<Loaded> {
        let context = Context::build(documents, self.places.clone())?.enforceable()?;
        let context = context.in_draft(self.flags.draft.as_deref())?;
        let sources = context.settings.sources.iter();
        let ends =
            sources.filter_map(|it| Some((it.path.clone()?, it.reach.expires?.try_into().ok()?)));
        *self.expiries.lock().unwrap_or_else(PoisonError::into_inner) = ends.collect();
        Ok(Loaded {
            hash: context.hashes.all.clone(),
            context,
            stamps,
        })
    }

    pub fn stamps(&self) -> Stamps {
        let entries = self
            .folders
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        let paths = self
            .files
            .iter()
            .cloned()
            .chain(self.approvals().into_iter().map(|(file, _)| file))
            .chain(entries.map(|entry| entry.path()));
        let stamp = |path: PathBuf| {
            let file = path.metadata().ok()?;
            Some((
                path,
                [
                    file.ino() as i64,
                    file.size() as i64,
                    file.ctime(),
                    file.ctime_nsec(),
                ],
            ))
        };
        let expiries = self.expiries.lock().unwrap_or_else(PoisonError::into_inner);
        let expired = expiries.iter().filter(|(_, end)| *end <= SystemTime::now());
        let expired = expired.map(|(path, _)| (path.clone(), [-1; 4]));
        Stamps(paths.filter_map(stamp).chain(expired).collect())
    }
}

/// Leaves in `kept` the longer version of each file. The reading that found more files gives the order.
fn keep_the_fuller(kept: &mut Vec<Document>, mut other: Vec<Document>) {
    if other.len() >= kept.len() {
        std::mem::swap(kept, &mut other);
    }
    let length = |document: &Document| document.root.to_string().len();
    for document in other.into_iter().filter(|d| d.source.path.is_some()) {
        let place = (document.source.layer, &document.source.path);
        match kept
            .iter_mut()
            .find(|d| (d.source.layer, &d.source.path) == place)
        {
            Some(same) if length(&document) > length(same) => *same = document,
            Some(_) => {}
            None => kept.push(document),
        }
    }
}
