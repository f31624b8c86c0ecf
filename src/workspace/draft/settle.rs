//! Notes the bases of what a run has changed.
//!
//! No broker sees a draft's writes, so the bases are noted when a run ends. A file of the checkout
//! that has not changed since the run began is what the run saw, and its text is saved. One that has
//! changed may or may not be. Its base is then uncertain, and the commit that was checked out when
//! the run began stands in for it: that is an ancestor of both sides, whichever the run saw.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use cordon_files::TEMPORARY_PREFIX;
use cordon_sys::portable;

use super::bases::{Base, Content, Run, is_as};
use super::contents::{self, Contents};
use crate::state::{Node, State};
use crate::tree::{LIST, MAX_PATH};
use crate::{Doing, Error, stored};

const SAVED: &str = "saved";

/// Whether the draft hides the checkout's entries of a folder, and since when.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cover {
    None,
    ThisRun,
    Earlier,
}

impl Contents {
    /// Gives each path that is new in the draft a base. Says whether the draft holds anything.
    pub(super) fn settle(&mut self, run: &Run) -> Result<bool, Error> {
        if self.bases.commits.last() != Some(&run.commit) {
            self.bases.commits.push(run.commit.clone());
        }
        let mut known = std::mem::take(&mut self.bases.paths);
        let was_empty = known.is_empty();
        let roots = self.roots().into_iter();
        let mut folders: Vec<_> = roots.map(|root| (root, Cover::None, false)).collect();
        while let Some((folder, cover, is_moved)) = folders.pop() {
            let children = self
                .upper
                .list(&folder)
                .doing("list the draft's", &folder)?;
            // The checkout need not be asked about each file of a folder that it lacks.
            let shows = cover != Cover::Earlier && self.is_folder(&folder)?;
            for child in children.iter().filter(|child| !is_temporary(&child.name)) {
                let path = folder.join(&child.name);
                let mut base = match known.remove(path.as_os_str()) {
                    Some(base) => base,
                    None if shows => self.look(&path, run, is_moved)?,
                    None => self.base(None, true),
                };
                let covers = cover != Cover::None || !child.is_dir || self.is_opaque(&path)?;
                let inner = match covers {
                    false => Cover::None,
                    true if cover == Cover::Earlier || base.covers => Cover::Earlier,
                    true => Cover::ThisRun,
                };
                if (cover, inner) == (Cover::None, Cover::ThisRun) && shows {
                    self.note_removed(&path, run, is_moved, &mut known)?;
                }
                base.covers = covers;
                if child.is_dir && path.as_os_str().len() <= MAX_PATH {
                    let is_moved = is_moved || shows && was_moved(&self.present(&path)?, run);
                    folders.push((path.clone(), inner, is_moved));
                }
                self.bases.paths.insert(path.into(), base);
            }
        }
        // The others were the draft's own, and it has removed them again.
        known.retain(|path, _| self.bases.is_covered(Path::new(path)));
        self.bases.paths.append(&mut known);
        self.save_texts()?;
        let is_empty = self.bases.paths.is_empty();
        if !(was_empty && is_empty) {
            self.write_bases()?;
        }
        Ok(!is_empty)
    }

    pub(super) fn write_bases(&self) -> Result<(), Error> {
        self.bases.write(&self.dir)
    }

    fn is_folder(&mut self, path: &Path) -> Result<bool, Error> {
        Ok(self.present(path)?.is_some_and(|node| node.is_dir()))
    }

    fn is_opaque(&mut self, path: &Path) -> Result<bool, Error> {
        let dir = self.upper.dir(path, LIST).doing("open the draft's", path)?;
        Ok(contents::is_opaque(portable::handle(&dir)))
    }

    fn base(&self, node: State, is_certain: bool) -> Base {
        Base {
            node,
            is_certain,
            applied: None,
            content: Content::Unwanted,
            covers: false,
            commit: self.bases.commits.len().saturating_sub(1),
        }
    }

    /// `is_moved` says that a folder above may have brought the file here during the run.
    fn look(&mut self, path: &Path, run: &Run, is_moved: bool) -> Result<Base, Error> {
        let node = self.present(path)?;
        let is_old = |node: &Node| node.is_dir() || !is_moved && node.changed < run.started;
        let is_certain = node.as_ref().is_none_or(is_old);
        Ok(self.base(node, is_certain))
    }

    /// Notes all that the checkout has beneath `top`, which the draft has removed.
    fn note_removed(
        &mut self,
        top: &Path,
        run: &Run,
        is_moved: bool,
        known: &mut BTreeMap<OsString, Base>,
    ) -> Result<(), Error> {
        let mut folders = vec![(top.to_owned(), is_moved)];
        while let Some((folder, is_moved)) = folders.pop() {
            let state = self.present(&folder)?;
            if !state.as_ref().is_some_and(Node::is_dir) {
                continue;
            }
            let is_moved = is_moved || was_moved(&state, run);
            for child in self.checkout.list(&folder).doing("list", &folder)? {
                let path = folder.join(child.name);
                let was_covered = known.get(path.as_os_str()).map(|base| base.covers);
                if was_covered.is_none() {
                    known.insert(path.clone().into(), self.look(&path, run, is_moved)?);
                }
                if child.is_dir && was_covered != Some(true) {
                    folders.push((path, is_moved));
                }
            }
        }
        Ok(())
    }

    /// Saves the text of each file that the draft has a version of, and of git's references.
    fn save_texts(&mut self) -> Result<(), Error> {
        let is_unsaved = |base: &Base| {
            let is_file = base.node.as_ref().is_some_and(Node::is_file);
            base.content == Content::Unwanted && base.is_certain && is_file
        };
        let unsaved = self.bases.paths.iter().filter(|(_, base)| is_unsaved(base));
        let unsaved = unsaved.map(|(path, base)| (PathBuf::from(path), base.clone()));
        for (path, mut base) in Vec::from_iter(unsaved) {
            let is_reference = path.iter().any(|name| name == "refs");
            if is_reference || self.drafted(&path)?.is_some_and(|node| node.is_file()) {
                let bytes = contents::read(&mut self.checkout, &path);
                let is_untouched = is_as(&base.node, &self.present(&path)?);
                base.content = self.save(bytes.filter(|_| is_untouched))?;
                self.bases.paths.insert(path.into(), base);
            }
        }
        Ok(())
    }

    fn save(&mut self, bytes: Option<Vec<u8>>) -> Result<Content, Error> {
        let Some(bytes) = bytes.filter(|bytes| !bytes.contains(&0)) else {
            return Ok(Content::Unsaved);
        };
        self.bases.last_saved += 1;
        stored::make_dir(&self.dir.join(SAVED))?;
        let file = self.saved_at(self.bases.last_saved);
        fs::write(&file, bytes).doing("write", &file)?;
        Ok(Content::Saved(self.bases.last_saved))
    }

    fn saved_at(&self, number: u64) -> PathBuf {
        self.dir.join(SAVED).join(number.to_string())
    }

    pub(super) fn saved(&self, base: &Base) -> Option<Vec<u8>> {
        match base.content {
            Content::Saved(number) => contents::read_small(File::open(self.saved_at(number)).ok()?),
            Content::Unwanted | Content::Unsaved => None,
        }
    }

    /// Makes the draft's present version of `path` its base, since the checkout has had it.
    pub(super) fn rebase(&mut self, path: &Path, is_verbatim: bool) -> Result<(), Error> {
        let node = self.drafted(path)?;
        let bytes = node.as_ref().filter(|node| node.is_file());
        let bytes = bytes.and_then(|_| contents::read(&mut self.upper, path));
        let base = Base {
            applied: self.present(path)?.filter(|_| is_verbatim),
            content: self.save(bytes)?,
            covers: self.bases.get(path).is_some_and(|old| old.covers),
            ..self.base(node, true)
        };
        self.bases.paths.insert(path.into(), base);
        Ok(())
    }
}

/// A rename sets a folder's time of change alone, and work inside it sets both.
fn was_moved(state: &State, run: &Run) -> bool {
    let was = |node: &Node| node.changed >= run.started && node.changed != node.modified;
    state.as_ref().is_some_and(was)
}

/// The broker's, from a folder's rename that was cut short.
fn is_temporary(name: &OsStr) -> bool {
    let prefix = TEMPORARY_PREFIX.as_bytes();
    name.as_encoded_bytes().starts_with(prefix)
}
