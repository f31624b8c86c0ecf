//! The event log: one file of JSON lines for each session. `docs/audit.md` gives the format.
//!
//! Other modules make an [`Event`] and hand it to the [`Log`], which stores it as a [`Record`].

mod account;
mod chain;
pub mod collector;
mod describe;
mod event;
pub mod export;
mod filter;
mod fold;
pub mod forward;
mod helper;
mod log;
mod read;
pub mod received;
mod record;
mod redact;
pub mod report;
mod retention;
mod severity;
mod sinks;
pub mod store;
pub mod summary;
mod verify;
mod watch;
mod writer;

use std::io;
use std::path::PathBuf;

pub use account::{Account, host_name};
pub use event::{Changes, Event, Exit, Finding, Kind, Severity, Start, Traffic};
pub use filter::{Filter, PathFilter};
pub use helper::helper;
pub use log::{Labels, Log, Tally};
pub use read::{BadLine, Line, Position, Reader};
pub use record::{Borrowed, Record};
pub use redact::{command_line, redact};
pub use store::{Seal, Session, Store, new_session_name};
pub use verify::{Status, Verification, verify};
pub use writer::Writer;

use cordon_text::printable;

/// Why the log could not be written or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot create the audit log in {} (set XDG_STATE_HOME to a folder that you can write)",
        printable(dir)
    )]
    Create { dir: PathBuf, source: io::Error },
    #[error("{loss}; the work was stopped because of {rule}")]
    Stopped { loss: String, rule: String },
    #[error("{rule} needs the collector, which an admin starts as cordon-audit.service: {why}")]
    NoCollector { rule: String, why: String },
    #[error("cannot read {}", printable(path))]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot sort the records in a temporary file (TMPDIR names its folder)")]
    Sort(#[source] io::Error),
}
