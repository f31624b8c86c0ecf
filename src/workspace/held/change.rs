//! What the quarantine notes of an item that never reached the host.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::files::Digest;
use crate::stored;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// The item's file is to stand at the path.
    Write,
    /// The path is to be removed. The item's file is a copy of what stands there.
    Remove,
    /// The item's file has lines to add to the git configuration at the path.
    Settings,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub change: Change,
    /// The top of its shadow: the path itself, or a folder above it.
    #[serde(with = "stored::path")]
    pub top: PathBuf,
    /// What the host had at the path.
    pub(crate) old: Option<Digest>,
    /// What the command left there.
    pub(crate) new: Option<Digest>,
}
