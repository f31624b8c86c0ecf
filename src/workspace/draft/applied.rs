//! What the applied parts of a draft replaced, so that a part which is taken back counts again.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::bases::{Base, is_as};
use crate::Error;
use crate::state::{State, look_alike};
use crate::stored::Format;

const FILE: (&str, Format) = ("applied", Format("cordon draft applied 1\n"));

/// For each apply of a path, oldest first: what the checkout had before it, and the base then.
#[derive(Default, Serialize, Deserialize)]
pub struct Applied(BTreeMap<OsString, Vec<(State, Base)>>);

impl Applied {
    pub fn read(dir: &Path) -> Result<Self, Error> {
        FILE.1.read_or_default(&dir.join(FILE.0))
    }

    pub fn write(&self, dir: &Path) -> Result<(), Error> {
        FILE.1.write(&dir.join(FILE.0), self)
    }

    pub fn note(&mut self, path: &Path, replaced: State, base: Base) {
        let applies = self.0.entry(path.into()).or_default();
        applies.push((replaced, base));
    }

    /// The base from before an apply, if the checkout again has what that replaced.
    pub fn base_if_undone(&self, path: &Path, present: &State) -> Option<Base> {
        let mut applies = self.0.get(path.as_os_str())?.iter().rev();
        let (replaced, base) = applies.find(|(replaced, _)| look_alike(replaced, present))?;
        let mut base = base.clone();
        // An undo brings a file back under another inode number.
        for state in [&mut base.node, &mut base.applied] {
            if is_as(state, replaced) {
                state.clone_from(present);
            }
        }
        Some(base)
    }
}
