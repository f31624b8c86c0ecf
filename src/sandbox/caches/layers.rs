//! A workspace's private layers. No two overlays may share one, so each sandbox that runs while
//! another does takes the next. They are merged into the first when all have ended.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{private_part, stores, upkeep};

/// In a layer, the changes, each under its whole path. All else there is an overlay's work folder.
pub const UPPER: &str = "upper";

/// Nothing but its holder's sandbox writes in it.
pub struct Layer {
    pub dir: PathBuf,
    pub others: Vec<PathBuf>,
    _claim: File,
}

impl Layer {
    /// Takes the first layer in `all` that is free.
    pub fn claim(all: &Path) -> io::Result<Self> {
        stores::make_folder(all)?;
        let turn = File::open(all)?;
        turn.lock()?;
        let mut number = 0;
        let (dir, claim) = loop {
            let dir = all.join(number.to_string());
            stores::make_folder(&dir)?;
            match stores::try_lock(File::open(&dir)?)? {
                Some(claim) => break (dir, claim),
                None => number += 1,
            }
        };
        let mut others = upkeep::entries(all);
        others.retain(|other| *other != dir);
        let is_free = |other| matches!(File::open(other).and_then(stores::try_lock), Ok(Some(_)));
        if others.iter().all(is_free) {
            for other in others.drain(..) {
                upkeep::merge(&other.join(UPPER), &dir.join(UPPER), Path::new("/"));
                upkeep::remove(&other);
            }
        }
        Ok(Self {
            dir,
            others,
            _claim: claim,
        })
    }

    /// The kernel will not use a work folder twice. Says whether there was one.
    pub fn discard_work(&self, state_dir: &Path) -> io::Result<bool> {
        let mut used = upkeep::entries(&self.dir);
        used.retain(|entry| !entry.ends_with(UPPER));
        (used.iter()).try_for_each(|work| stores::discard(work, state_dir))?;
        Ok(!used.is_empty())
    }

    /// Drops what the user's own changes in `folder` have outdated. Says whether anything is left.
    pub fn refresh(&self, folder: &Path) -> bool {
        let part = private_part(&self.dir, folder);
        // Under other settings, a command could write where this now leads through.
        if !part.exists() || self.make_part(folder).is_err() {
            return false;
        }
        upkeep::refresh(&part, folder, self.others.is_empty())
    }

    /// Makes the place for the changes to `folder`, with no symlink on the way to it.
    pub fn make_part(&self, folder: &Path) -> io::Result<PathBuf> {
        let mut part = self.dir.clone();
        for name in Path::new(UPPER).iter().chain(folder.iter().skip(1)) {
            part.push(name);
            match fs::symlink_metadata(&part) {
                Ok(found) if found.is_dir() => {
                    if found.permissions().mode() & 0o700 != 0o700 {
                        fs::set_permissions(&part, Permissions::from_mode(0o700))?;
                    }
                    continue;
                }
                Ok(_) => fs::remove_file(&part)?,
                Err(_) => {}
            }
            DirBuilder::new().mode(0o700).create(&part)?;
        }
        Ok(part)
    }
}
