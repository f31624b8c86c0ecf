//! What a live session makes its policy of, at the start and after each change.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_policy::Layer;
use cordon_settings::{self as settings, Document, Flags, Places};
use sha2::{Digest, Sha256};

use super::Context;

pub struct Layers {
    flags: Flags,
    /// As they were at the start: nothing that a command does moves the workspace.
    pub places: Places,
    /// What came through a pipe and cannot be read again, with its place in the flag layer.
    piped: Vec<(usize, Document)>,
    files: Vec<PathBuf>,
    /// Folders in which any file counts.
    folders: Vec<PathBuf>,
}

/// Differs once any layer's file has been written, replaced, made or removed.
#[derive(PartialEq, Eq)]
pub struct Stamps(Vec<(PathBuf, [i64; 4])>);

pub struct Loaded {
    pub context: Context,
    /// SHA-256 of every layer's name, standing and content.
    pub hash: String,
    /// From before the files were read.
    pub stamps: Stamps,
}

impl Layers {
    pub fn read(mut flags: Flags) -> anyhow::Result<(Self, Loaded)> {
        let places = super::context::places()?;
        let project = places.project_files().into_iter().map(|(.., path)| path);
        let mut files: Vec<_> = project.chain(places.user_files()).collect();
        files.push(settings::trust::file(&places));
        let named = flags.policies.iter().chain(&flags.settings);
        files.extend(
            named
                .map(|name| places.cwd.join(name))
                .filter(|path| path.is_file()),
        );
        let mut layers = Self {
            flags: Flags::default(),
            folders: settings::managed_folders(),
            piped: Vec::new(),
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

    pub fn read_again(&self) -> anyhow::Result<Loaded> {
        let stamps = self.stamps();
        let mut documents = settings::gather(&self.flags, &self.places)?;
        let first = documents.partition_point(|document| document.source.layer < Layer::Flag);
        for (at, document) in &self.piped {
            documents.insert((first + at).min(documents.len()), document.clone());
        }
        self.build(documents, stamps)
    }

    fn build(&self, documents: Vec<Document>, stamps: Stamps) -> anyhow::Result<Loaded> {
        let mut hash = Sha256::new();
        for Document { source, root } in &documents {
            let layer = (source.layer, &source.name, source.standing, root.to_json());
            hash.update(serde_json::to_vec(&layer)?);
        }
        Ok(Loaded {
            context: Context::build(documents, self.places.clone())?.enforceable()?,
            hash: hex::encode(hash.finalize()),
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
        Stamps(paths.filter_map(stamp).collect())
    }
}
