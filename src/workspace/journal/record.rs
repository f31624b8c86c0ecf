//! The journal's format: a version line, then frames of a length and postcard.
//!
//! A record says what stood at a path before the session first touched it, never what was done.
//! So each is true whether or not the change after it came about, and a journal that a kill has
//! cut short at any byte still covers every change that was made.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::git::content::Mark;
use crate::state::{Inode, State, Time};
use crate::stored::{self, Format};
use crate::{Doing, Error};

pub const FORMAT: Format = Format("cordon journal 2\n");
/// The same, without the records from [`Record::Reused`] on.
const FORMAT_1: Format = Format("cordon journal 1\n");

/// A journal's name in its session's folder.
pub const JOURNAL: &str = "journal";

fn body<'a>(bytes: &'a [u8], path: &Path) -> Result<&'a [u8], Error> {
    FORMAT
        .body(bytes, path)
        .or_else(|_| FORMAT_1.body(bytes, path))
}

/// The first frame: all that is needed to finish the session, should its supervisor die.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub session: String,
    pub command: String,
    pub started: Time,
    /// When the oldest session that overlaps this one began. Older files are no work of theirs.
    pub settled: Time,
    #[serde(with = "stored::path")]
    pub root: PathBuf,
    #[serde(with = "stored::path")]
    pub home: PathBuf,
    /// The workspace's own git directory and common directory, where it has them.
    #[serde(with = "stored::paths")]
    pub own: Vec<PathBuf>,
    /// The trees whose changes are recorded.
    #[serde(with = "stored::paths")]
    pub trees: Vec<PathBuf>,
    /// What the policy allows in those, less its patterns.
    #[serde(with = "stored::paths")]
    pub grants: Vec<PathBuf>,
    /// What the broker keeps from harm, so that any change there is the user's.
    #[serde(with = "stored::paths")]
    pub guarded: Vec<PathBuf>,
    /// Directories known to hold other repositories.
    #[serde(with = "stored::paths")]
    pub nested: Vec<PathBuf>,
}

/// Why a file's old content was not kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    FileTooLarge,
    BudgetSpent,
    CopyFailed,
    Ignored,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Before {
    pub state: State,
    /// Git ignored the path when the session began.
    pub ignored: bool,
    /// For a file that git acts on, what it held that matters to the scrub.
    pub marks: Vec<Mark>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Before(#[serde(with = "stored::path")] PathBuf, Before),
    /// The only change that was tried at this path failed.
    Forget(#[serde(with = "stored::path")] PathBuf),
    /// A directory arrives here with all that it holds.
    Moved(#[serde(with = "stored::path")] PathBuf),
    /// Anything may happen at and beneath this path, and what was there is not known.
    Unknown(#[serde(with = "stored::path")] PathBuf),
    Lost(Inode, Loss),
    /// Another file has the first number now, and the records call it by the second.
    Reused(Inode, Inode),
    /// Git ignores this directory, and not the one that holds it.
    IgnoredDir(#[serde(with = "stored::path")] PathBuf),
    /// By this time, the session was done with the path.
    Closed(#[serde(with = "stored::path")] PathBuf, Time),
    /// The session turns to a closed path again. Somebody else changed it at this time, if any.
    Reopened(#[serde(with = "stored::path")] PathBuf, Option<Time>),
}

pub fn push_frame(buffer: &mut Vec<u8>, value: &impl Serialize) -> io::Result<()> {
    let start = buffer.len();
    buffer.extend([0; 4]);
    postcard::to_io(value, &mut *buffer).map_err(io::Error::other)?;
    let length = u32::try_from(buffer.len() - start - 4).map_err(io::Error::other)?;
    buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

/// Takes the next whole frame off `bytes`.
pub fn next_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (frame, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *bytes = rest;
    // After a power cut, a file may end in zeros.
    Some(frame).filter(|frame| !frame.is_empty())
}

/// A journal, read back.
#[derive(Debug, Clone)]
pub struct Recorded {
    pub header: Header,
    pub before: HashMap<PathBuf, Before>,
    pub moved: Vec<PathBuf>,
    pub unknown: Vec<PathBuf>,
    pub lost: HashMap<Inode, Loss>,
    pub reused: HashMap<Inode, Inode>,
    pub ignored_dirs: Vec<PathBuf>,
    pub closed: HashMap<PathBuf, Time>,
    /// Changes that were not the session's, between two that were.
    pub foreign: Vec<(PathBuf, Time)>,
}

impl Recorded {
    /// `None` if the journal ends within its header, when no command can have run.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let bytes = std::fs::read(path).doing("read", path)?;
        if [FORMAT, FORMAT_1]
            .iter()
            .any(|format| format.0.as_bytes().starts_with(&bytes))
        {
            return Ok(None);
        }
        let mut bytes = body(&bytes, path)?;
        let damaged = |_| Error::Format(path.to_owned());
        let Some(header) = next_frame(&mut bytes) else {
            return Ok(None);
        };
        let mut recorded = Self {
            header: postcard::from_bytes(header).map_err(damaged)?,
            before: HashMap::new(),
            moved: Vec::new(),
            unknown: Vec::new(),
            lost: HashMap::new(),
            reused: HashMap::new(),
            ignored_dirs: Vec::new(),
            closed: HashMap::new(),
            foreign: Vec::new(),
        };
        while let Some(frame) = next_frame(&mut bytes) {
            match postcard::from_bytes(frame).map_err(damaged)? {
                Record::Before(path, before) => drop(recorded.before.entry(path).or_insert(before)),
                Record::Forget(path) => drop(recorded.before.remove(&path)),
                Record::Moved(path) => recorded.moved.push(path),
                Record::Unknown(path) => recorded.unknown.push(path),
                Record::Lost(inode, loss) => drop(recorded.lost.insert(inode, loss)),
                Record::Reused(inode, id) => drop(recorded.reused.insert(inode, id)),
                Record::IgnoredDir(path) => recorded.ignored_dirs.push(path),
                Record::Closed(path, time) => drop(recorded.closed.insert(path, time)),
                Record::Reopened(path, changed) => {
                    recorded.closed.remove(&path);
                    recorded.foreign.extend(changed.map(|time| (path, time)));
                }
            }
        }
        Ok(Some(recorded))
    }
}

impl Header {
    /// Reads no more of a journal than its header.
    pub fn read(path: &Path) -> Option<Self> {
        use io::Read;
        let mut file = std::fs::File::open(path).ok()?;
        let mut start = [0; FORMAT.0.len() + 4];
        file.read_exact(&mut start).ok()?;
        let length = u32::from_le_bytes(*body(&start, path).ok()?.first_chunk()?);
        let mut frame = Vec::new();
        file.take(length.into()).read_to_end(&mut frame).ok()?;
        postcard::from_bytes(&frame).ok()
    }
}
