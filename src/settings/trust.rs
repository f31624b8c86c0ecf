//! Remembers which of a project's settings files the user has approved.
//!
//! Approval is of one content at one real path. It is kept in the state directory, which no
//! confined command can read or write.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cordon_files::replace;
use serde::{Deserialize, Serialize};

use super::finding::{Error, Place};
use super::places::Places;
use super::source::Source;

const VERSION: u32 = 1;

/// One workspace's approvals.
#[derive(Debug, Serialize, Deserialize)]
pub struct Trust {
    v: u32,
    /// Each file's fingerprint, by its path.
    files: BTreeMap<String, String>,
}

impl Trust {
    pub fn load(places: &Places) -> Result<Self, Error> {
        let path = file(places);
        match fs::read(&path) {
            Ok(bytes) => Self::parse(&bytes).map_err(|cause| {
                let message = format!("{cause}; `cordon trust --revoke` removes this record");
                Error::new(Place::whole(path.to_string_lossy()), message)
            }),
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(Self {
                    v: VERSION,
                    files: BTreeMap::new(),
                })
            }
            Err(cause) => Err(failed(&path, &cause)),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let trust: Self = serde_json::from_slice(bytes).map_err(|cause| cause.to_string())?;
        match trust.v {
            VERSION => Ok(trust),
            other => Err(format!("version {other} needs a newer Cordon")),
        }
    }

    pub fn covers(&self, source: &Source) -> bool {
        let approved = self.files.get(&source.name);
        approved.is_some() && approved == source.fingerprint.as_ref()
    }

    /// Whether some content was once approved at this source's path.
    pub fn knows(&self, source: &Source) -> bool {
        self.files.contains_key(&source.name)
    }

    /// Approves the content that was read, which may no longer be what the file holds.
    pub fn approve(&mut self, source: &Source) {
        if let Some(fingerprint) = &source.fingerprint {
            self.files.insert(source.name.clone(), fingerprint.clone());
        }
    }

    pub fn save(&self, places: &Places) -> Result<(), Error> {
        let path = file(places);
        let write = || {
            let dir = places.workspace.store(&places.state_dir);
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            replace(&path, &serde_json::to_vec_pretty(self)?)
        };
        write().map_err(|cause| failed(&path, &cause))
    }

    /// Says whether there was anything to revoke.
    pub fn revoke(places: &Places) -> Result<bool, Error> {
        let path = file(places);
        match fs::remove_file(&path) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(failed(&path, &cause)),
        }
    }
}

pub fn file(places: &Places) -> PathBuf {
    places.workspace.store(&places.state_dir).join("trust.json")
}

fn failed(path: &Path, cause: &io::Error) -> Error {
    let message = format!("cannot use the record of trust: {cause}");
    Error::new(Place::whole(path.to_string_lossy()), message)
}
