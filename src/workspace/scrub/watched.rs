//! Remembers through which places the paths in repositories lead.
//!
//! An address that is harmless today leads elsewhere once a later run, in any workspace, puts a link
//! on its way. That run changes nothing in the repository, so only this list brings the scrub back.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::stored::{self, Format};
use crate::{Doing, Error};

pub const FORMAT: Format = Format("cordon watched 1\n");

/// Working trees and git directories, each with the places that its paths lead through.
pub type Watched = BTreeMap<OsString, BTreeSet<OsString>>;

/// The repositories, of every workspace, for which `is_touched` holds of some place.
pub fn affected(
    state_dir: &Path,
    is_touched: impl Fn(&Path) -> bool,
) -> Result<Vec<PathBuf>, Error> {
    let mut dirs = Vec::new();
    for file in lists(state_dir)? {
        let watched = read(&file)?.into_iter();
        let watched =
            watched.filter(|(_, steps)| steps.iter().any(|step| is_touched(step.as_ref())));
        dirs.extend(watched.map(|(dir, _)| PathBuf::from(dir)));
    }
    Ok(dirs)
}

/// Puts `news` on the list of the workspace whose folder of state is `store`. An empty entry takes
/// its repository off.
pub fn update(state_dir: &Path, store: &Path, news: Watched) -> Result<(), Error> {
    let file = state_dir
        .join("watched")
        .join(store.file_name().unwrap_or_default());
    let known = read(&file)?;
    let is_known = |(dir, steps): (_, &BTreeSet<_>)| {
        known.get(dir).map_or(steps.is_empty(), |old| old == steps)
    };
    if news.iter().all(is_known) {
        return Ok(());
    }
    stored::make_dir(&state_dir.join("watched"))?;
    let lock = file.with_extension("lock");
    let held = File::create(&lock).doing("create", &lock)?;
    held.lock().doing("lock", &lock)?;
    let mut watched = read(&file)?;
    watched.extend(news);
    watched.retain(|dir, steps| !steps.is_empty() && !is_gone(dir));
    match watched.is_empty() {
        true => drop(fs::remove_file(&file)),
        false => FORMAT.write(&file, &watched)?,
    }
    // Nobody else would remove the lists of workspaces that are gone.
    for other in lists(state_dir)? {
        if read(&other).is_ok_and(|watched| watched.keys().all(is_gone)) {
            let _ = fs::remove_file(other.with_extension("lock"));
            let _ = fs::remove_file(other);
        }
    }
    Ok(())
}

fn is_gone(dir: &OsString) -> bool {
    fs::exists(dir).is_ok_and(|exists| !exists)
}

fn lists(state_dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut files = stored::entries(&state_dir.join("watched"))?;
    files.retain(|file| {
        file.file_name()
            .is_some_and(|name| !name.as_encoded_bytes().contains(&b'.'))
    });
    Ok(files)
}

fn read(file: &Path) -> Result<Watched, Error> {
    match FORMAT.read(file) {
        Err(_) if !file.exists() => Ok(Watched::new()),
        watched => watched,
    }
}
