//! Weighs one path three ways: its base, the draft's version and the checkout's.

use std::fmt;
use std::path::Path;

use similar::TextMerge;

use super::bases::{Base, is_as};
use super::contents::{self, Contents};
use crate::state::{Node, State};
use crate::{Doing, Error};

/// Gives the bytes that a file has in a commit.
pub type Committed<'a> = &'a mut dyn FnMut(&str, &Path) -> Option<Vec<u8>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conflict {
    SameLines,
    BothAdded,
    /// It is binary or too large, or nobody knows what the draft started from.
    Unmergeable,
    DeletedInDraft,
    DeletedInCheckout,
    FileForFolder,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SameLines => "the checkout has changed the same lines",
            Self::BothAdded => "the checkout has gained another of this name",
            Self::Unmergeable => "the checkout has changed it too, and the two cannot be merged",
            Self::DeletedInDraft => "the checkout has changed it since",
            Self::DeletedInCheckout => "the checkout has lost it since",
            Self::FileForFolder => "one side needs a folder here, and the other has a file",
        })
    }
}

/// What is to become of the checkout's version.
pub enum Outcome {
    /// It equals the draft's.
    Same,
    Keep,
    /// It becomes the draft's.
    Take,
    Merge(u32, Vec<u8>),
    /// With a mode and a text that has conflict markers, if there is one.
    Conflict(Conflict, Option<(u32, Vec<u8>)>),
}

pub struct Versions<'a> {
    pub path: &'a Path,
    pub base: &'a Base,
    pub drafted: &'a State,
    pub present: &'a State,
}

fn file(state: &State) -> Option<&Node> {
    state.as_ref().filter(|node| node.is_file())
}

fn is_dir(state: &State) -> bool {
    state.as_ref().is_some_and(Node::is_dir)
}

impl Contents {
    /// Without `may_merge`, no text is merged.
    pub(super) fn weigh(
        &mut self,
        versions: &Versions<'_>,
        may_merge: bool,
        committed: Committed<'_>,
    ) -> Result<Outcome, Error> {
        let &Versions {
            path,
            base,
            drafted,
            present,
        } = versions;
        let is_same = match (file(drafted), file(present)) {
            (Some(one), Some(other)) => {
                (one.mode, one.size) == (other.mode, other.size)
                    && self.is_same_file(path).doing("compare", path)?
            }
            _ => is_as(drafted, present),
        };
        let is_applied = base.applied.is_some() && is_as(&base.applied, present);
        if is_same {
            return Ok(Outcome::Same);
        } else if base.is_certain && (is_as(&base.node, present) || is_applied) {
            return Ok(Outcome::Take);
        }

        // The checkout has changed, or may have.
        let old = self.saved(base).or_else(|| {
            file(&base.node)?;
            committed(self.bases.commit_of(base)?, path)
        });
        let is_old = |bytes: &Option<Vec<u8>>| old.is_some() && *bytes == old;
        let theirs = file(drafted).and_then(|_| contents::read(&mut self.upper, path));
        let ours = file(present).and_then(|_| contents::read(&mut self.checkout, path));
        let is_unchanged = match (file(&base.node), file(drafted)) {
            (Some(was), Some(is)) if base.is_certain => {
                let is_a_copy = (was.size, was.modified) == (is.size, is.modified);
                was.mode == is.mode && (is_old(&theirs) || old.is_none() && is_a_copy)
            }
            _ => base.is_certain && is_as(&base.node, drafted),
        };
        let conflict = |conflict| Outcome::Conflict(conflict, None);
        Ok(match (drafted, present) {
            _ if is_unchanged || is_dir(drafted) && is_dir(present) => Outcome::Keep,
            (Some(new), Some(now)) if new.is_file() && now.is_file() => {
                let mode = match file(&base.node) {
                    Some(was) if base.is_certain && was.mode == new.mode => now.mode,
                    Some(_) if base.is_certain => new.mode,
                    _ => now.mode | new.mode & 0o111,
                };
                let is_new = base.is_certain && base.node.is_none();
                let versions = [old.or(is_new.then(Vec::new)), ours, theirs];
                merge(versions, mode, is_new, may_merge)
            }
            _ if is_old(&ours) => Outcome::Take,
            (None, _) if is_dir(present) && is_dir(&base.node) => Outcome::Take,
            // It may have come during the run, unseen by the draft.
            (None, _) if !base.is_certain && old.is_none() => Outcome::Keep,
            (None, _) => conflict(Conflict::DeletedInDraft),
            // So it also is after an apply that was killed between a removal and what replaces it.
            (_, None) if is_dir(drafted) || is_dir(&base.node) => Outcome::Take,
            (_, None) => conflict(Conflict::DeletedInCheckout),
            _ if is_dir(drafted) != is_dir(present) => conflict(Conflict::FileForFolder),
            _ if base.node.is_none() => conflict(Conflict::BothAdded),
            _ => conflict(Conflict::Unmergeable),
        })
    }
}

/// The versions are the base, the checkout's and the draft's.
fn merge(versions: [Option<Vec<u8>>; 3], mode: u32, is_new: bool, may_merge: bool) -> Outcome {
    let (unmergeable, overlapping) = match is_new {
        true => (Conflict::BothAdded, Conflict::BothAdded),
        false => (Conflict::Unmergeable, Conflict::SameLines),
    };
    let [old, Some(ours), Some(theirs)] = versions else {
        return Outcome::Conflict(unmergeable, None);
    };
    if ours == theirs || old.as_ref() == Some(&ours) && !is_new {
        return Outcome::Merge(mode, theirs);
    } else if old.as_ref() == Some(&theirs) && !is_new {
        return Outcome::Merge(mode, ours);
    }
    let is_text = |bytes: &Vec<u8>| !bytes.contains(&0);
    let Some(old) = old.filter(|old| may_merge && [old, &ours, &theirs].into_iter().all(is_text))
    else {
        return Outcome::Conflict(unmergeable, None);
    };
    // With a character for each byte, every encoding comes through as it is.
    let widen = |bytes: Vec<u8>| String::from_iter(bytes.into_iter().map(char::from));
    let [old, ours, theirs] = [old, ours, theirs].map(widen);
    let mut merged = TextMerge::from_lines(old.as_str(), ours.as_str(), theirs.as_str());
    merged.labels("base", "checkout", "draft");
    let bytes = merged.to_string().chars().map(|c| c as u8).collect();
    match merged.is_conflicted() {
        true => Outcome::Conflict(overlapping, Some((mode, bytes))),
        false => Outcome::Merge(mode, bytes),
    }
}
