//! The journal's format: a version line, then frames of a length and postcard.
//!
//! A record says what stood at a path before the session first touched it, never what was done.
//! So each is true whether or not the change after it came about, and a journal that a kill has
//! cut short at any byte still covers every change that was made.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use cordon_text::progress;
use serde::{Deserialize, Serialize};

use crate::git::content::Mark;
use crate::packed::PackedMap;
use crate::state::{Inode, State, Time};
use crate::stored::{self, Format};
use crate::{Doing, Error};

pub const FORMAT: Format = Format("cordon journal 2\n");
/// The same, without the records from [`Record::Reused`] on.
const FORMAT_1: Format = Format("cordon journal 1\n");

/// A journal's name in its session's folder.
pub const JOURNAL: &str = "journal";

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
    /// The user has added one of the header's `trees`, and one of its `grants`.
    Widened(
        #[serde(with = "stored::path")] PathBuf,
        #[serde(with = "stored::path")] PathBuf,
    ),
}

pub fn push_frame(buffer: &mut Vec<u8>, value: &impl Serialize) -> io::Result<()> {
    let start = buffer.len();
    buffer.extend([0; 4]);
    postcard::to_io(value, &mut *buffer).map_err(io::Error::other)?;
    let length = u32::try_from(buffer.len() - start - 4).map_err(io::Error::other)?;
    buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

/// Reads the next frame into `frame`, and says whether there was a whole one.
fn next_frame(source: &mut impl Read, frame: &mut Vec<u8>) -> io::Result<bool> {
    let mut length = [0; 4];
    match source.read_exact(&mut length) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
        read => read?,
    }
    let length = u64::from(u32::from_le_bytes(length));
    frame.clear();
    let count = source.take(length).read_to_end(frame)? as u64;
    progress::advance(4 + count);
    // After a power cut, a file may end in zeros.
    Ok(count == length && count > 0)
}

/// A journal's header and the rest of it, unless it ends within the header.
fn open(path: &Path) -> Result<Option<(Header, BufReader<File>)>, Error> {
    let mut source = BufReader::new(File::open(path).doing("read", path)?);
    let mut bytes = Vec::new();
    let mut start = source.by_ref().take(FORMAT.0.len() as u64);
    start.read_to_end(&mut bytes).doing("read", path)?;
    let is_begun = |format: &Format| format.0.as_bytes().starts_with(&bytes);
    if ![FORMAT, FORMAT_1].iter().any(is_begun) {
        return Err(Error::Format(path.to_owned()));
    } else if !next_frame(&mut source, &mut bytes).doing("read", path)? {
        return Ok(None);
    }
    let header = postcard::from_bytes(&bytes).map_err(|_| Error::Format(path.to_owned()))?;
    Ok(Some((header, source)))
}

/// A journal, read back.
#[derive(Clone)]
pub struct Recorded {
    pub header: Header,
    pub before: PackedMap<Path, Before>,
    pub moved: Vec<PathBuf>,
    pub unknown: Vec<PathBuf>,
    pub lost: PackedMap<Inode, Loss>,
    pub reused: HashMap<Inode, Inode>,
    pub ignored_dirs: Vec<PathBuf>,
    pub closed: PackedMap<OsStr, Time>,
    /// Changes that were not the session's, between two that were.
    pub foreign: Vec<(PathBuf, Time)>,
}

impl Recorded {
    /// `None` if the journal ends within its header, when no command can have run.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let Some((header, mut source)) = open(path)? else {
            return Ok(None);
        };
        let length = source.get_ref().metadata().map_or(0, |file| file.len());
        let _task = progress::begin("reading the journal", length);
        let mut recorded = Self {
            header,
            before: PackedMap::default(),
            moved: Vec::new(),
            unknown: Vec::new(),
            lost: PackedMap::default(),
            reused: HashMap::new(),
            ignored_dirs: Vec::new(),
            closed: PackedMap::default(),
            foreign: Vec::new(),
        };
        let mut frame = Vec::new();
        while next_frame(&mut source, &mut frame).doing("read", path)? {
            match postcard::from_bytes(&frame).map_err(|_| Error::Format(path.to_owned()))? {
                Record::Before(path, before) => _ = recorded.before.insert_new(&path, before),
                Record::Forget(path) => drop(recorded.before.remove(&path)),
                Record::Moved(path) => recorded.moved.push(path),
                Record::Unknown(path) => recorded.unknown.push(path),
                Record::Lost(inode, loss) => recorded.lost.insert(&inode, loss),
                Record::Reused(inode, id) => drop(recorded.reused.insert(inode, id)),
                Record::IgnoredDir(path) => recorded.ignored_dirs.push(path),
                Record::Closed(path, time) => recorded.closed.insert(path.as_os_str(), time),
                Record::Widened(tree, grant) => {
                    let Header { trees, grants, .. } = &mut recorded.header;
                    trees.extend((!trees.contains(&tree)).then_some(tree));
                    grants.push(grant);
                }
                Record::Reopened(path, changed) => {
                    recorded.closed.remove(path.as_os_str());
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
        Some(open(path).ok()??.0)
    }
}
