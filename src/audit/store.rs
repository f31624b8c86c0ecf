//! Where logs are kept: `audit/` has the sessions' files, and `seals/` a list for each day of the
//! sessions that began on it and were sealed. `spool/` is the forwarder's.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

use super::Error;
use super::read::{Reader, Received};

/// A user's state folder, or the collector's.
#[derive(Debug, Clone)]
pub struct Store(PathBuf);

/// One session's files, in their order, or else what a receiver got of it.
#[derive(Debug, Clone, Default)]
pub struct Session {
    pub name: String,
    pub files: Vec<PathBuf>,
    pub received: Option<Received>,
}

/// What the day's list remembers of a seal.
#[derive(Debug, Clone)]
pub struct Seal {
    pub seq: u64,
    pub hash: String,
}

impl Store {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.0.join("audit")
    }

    pub(super) fn seal_lists(&self) -> PathBuf {
        self.0.join("seals")
    }

    pub(super) fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    /// A session's file. Parts count from 1, and their names sort in that order.
    pub fn file(&self, session: &str, part: u32) -> PathBuf {
        self.logs().join(match part {
            1 => format!("{session}.jsonl"),
            _ => format!("{session}.part{part:06}.jsonl"),
        })
    }

    /// Every session that has a file, oldest first.
    pub fn sessions(&self) -> Result<Vec<Session>, Error> {
        let mut files = entries(&self.logs())?;
        files.retain(|file| file.extension().is_some_and(|end| end == "jsonl"));
        Ok(Session::group(files))
    }

    /// The days that have a list of seals.
    pub fn sealed_days(&self) -> Result<Vec<String>, Error> {
        let lists = entries(&self.seal_lists())?;
        let days = lists.iter().filter_map(|list| list.file_name()?.to_str());
        Ok(days.filter(|day| is_day(day)).map(str::to_owned).collect())
    }

    /// The last seal of each session that began on `day`. A line is `1 SESSION SEQ HASH`.
    pub fn seals(&self, day: &str) -> Result<BTreeMap<String, Seal>, Error> {
        let path = self.seal_lists().join(day);
        let read = || -> io::Result<_> {
            let mut seals = BTreeMap::new();
            for line in BufReader::new(File::open(&path)?).split(b'\n') {
                let line = line?;
                let line = String::from_utf8_lossy(&line);
                // A full disk may have cut a line short.
                if let ["1", session, seq, hash] = line.split_whitespace().collect::<Vec<_>>()[..]
                    && let (Ok(seq), 64) = (seq.parse(), hash.len())
                {
                    let hash = hash.to_owned();
                    seals.insert(session.to_owned(), Seal { seq, hash });
                }
            }
            Ok(seals)
        };
        match read() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            other => other.map_err(|source| Error::Read { path, source }),
        }
    }

    pub(super) fn note_seal(&self, session: &str, seq: u64, hash: &str) -> io::Result<()> {
        let list = self.seal_lists().join(day_of(session).unwrap_or("other"));
        let line = format!("1 {session} {seq} {hash}\n");
        open_private(&list, false)?.write_all(line.as_bytes())
    }
}

impl Session {
    /// Sorts files into sessions, by their names.
    pub fn group(mut files: Vec<PathBuf>) -> Vec<Self> {
        files.sort();
        files.dedup();
        let mut sessions: Vec<Self> = Vec::new();
        for file in files {
            let stem = file.file_stem().unwrap_or_default().to_string_lossy();
            let (name, is_later_part) = match stem.rsplit_once(".part") {
                Some((name, part)) if part.parse::<u32>().is_ok() => (name.to_owned(), true),
                _ => (stem.into_owned(), false),
            };
            match sessions.last_mut() {
                Some(last) if is_later_part && last.name == name => last.files.push(file),
                _ => sessions.push(Self {
                    name,
                    files: vec![file],
                    received: None,
                }),
            }
        }
        sessions
    }

    pub fn lines(&self) -> Reader {
        match &self.received {
            Some(received) => Reader::over_received(received.clone()),
            None => Reader::over(self.files.clone()),
        }
    }

    /// The day on which it began, as `YYYYMMDD`, if it has a name of Cordon's.
    pub fn day(&self) -> Option<&str> {
        day_of(&self.name)
    }

    pub fn is_running(&self) -> bool {
        self.files.first().is_some_and(|first| is_held(first))
    }
}

/// Whether a writer has the lock that it holds on its first file for as long as it lives.
pub fn is_held(first_file: &Path) -> bool {
    let is_locked = |file| flock(file, FlockOperation::NonBlockingLockShared).is_err();
    first_file.is_file() && File::open(first_file).is_ok_and(is_locked)
}

/// A name that is safe as a file's, and sorts by starting time.
pub fn new_session_name() -> io::Result<String> {
    let random = cordon_sys::random::<4>()?;
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%3fZ");
    Ok(format!("{time}-{}", hex::encode(random)))
}

/// Whether `name` has the form that [`new_session_name`] gives.
pub(super) fn is_session_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    day_of(name).is_some() && name.len() <= 64 && name.bytes().all(is_plain)
}

pub(super) fn day_of(session: &str) -> Option<&str> {
    let (day, _) = session.split_once('T')?;
    is_day(day).then_some(day)
}

fn is_day(name: &str) -> bool {
    name.len() == 8 && name.bytes().all(|byte| byte.is_ascii_digit())
}

/// Opens a file for appending that only its owner can read, and makes its folder if need be.
pub fn open_private(path: &Path, must_be_new: bool) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).mode(0o600);
    options.create(true).create_new(must_be_new);
    match (options.open(path), path.parent()) {
        (Err(error), Some(dir)) if error.kind() == ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            options.open(path)
        }
        (other, _) => other,
    }
}

/// What is in a folder, sorted. A missing folder is empty.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let list =
        || -> io::Result<Vec<PathBuf>> { dir.read_dir()?.map(|entry| Ok(entry?.path())).collect() };
    match list() {
        Ok(mut paths) => {
            paths.sort();
            Ok(paths)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(source) => Err(Error::Read {
            path: dir.to_owned(),
            source,
        }),
    }
}
