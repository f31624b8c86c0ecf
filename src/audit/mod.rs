//! The event log: one file of JSON lines for each session. `docs/audit.md` gives the format.
//!
//! Other modules make an [`Event`] and hand it to the [`Log`], which stores it as a [`Record`].

#![forbid(unsafe_code)]

mod event;
mod fold;
mod log;
mod read;
mod record;
mod redact;

use std::io;
use std::path::{Path, PathBuf};

pub use event::{Event, Kind};
pub use log::{Log, Tally};
pub use read::{BadLine, Line, Reader, session_files};
pub use record::Record;
pub use redact::command_line;

use crate::text::printable;

/// Why the log could not be written or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot create the audit log in {} (set XDG_STATE_HOME to a folder that you can write)",
        printable(dir)
    )]
    Create { dir: PathBuf, source: io::Error },
    #[error("{lost} event(s) could not be written to {}", printable(file))]
    Lost {
        file: PathBuf,
        lost: u64,
        source: io::Error,
    },
    #[error("cannot read {}", printable(path))]
    Read { path: PathBuf, source: io::Error },
}

fn directory(state_dir: &Path) -> PathBuf {
    state_dir.join("audit")
}
