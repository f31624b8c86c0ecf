//! Reads logs back, a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::record::VERSION;
use super::{Error, Record};

/// Longer than any line that Cordon writes.
const MAX_LINE: u64 = 4 << 20;

/// Every session's log, oldest first.
pub fn session_files(state_dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let dir = super::directory(state_dir);
    let list =
        || -> io::Result<Vec<PathBuf>> { dir.read_dir()?.map(|entry| Ok(entry?.path())).collect() };
    let mut files = match list() {
        Ok(files) => files,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(source) => return Err(Error::Read { path: dir, source }),
    };
    files.retain(|file| file.extension().is_some_and(|end| end == "jsonl"));
    files.sort();
    Ok(files)
}

/// The lines of one log that are not blank.
pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    number: u64,
}

/// One line, which may be damaged.
pub struct Line {
    pub number: u64,
    /// As stored, without the line's end.
    pub bytes: Vec<u8>,
    ended: bool,
}

/// Why a line is no record.
#[derive(Debug, thiserror::Error)]
pub enum BadLine {
    #[error("the last record is cut off")]
    Torn,
    #[error("the record has version {0}, which needs a newer Cordon")]
    Newer(u32),
    #[error("not a record: {0}")]
    Damaged(serde_json::Error),
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let path = path.to_owned();
        match File::open(&path) {
            Ok(file) => Ok(Self {
                path,
                file: BufReader::new(file),
                number: 0,
            }),
            Err(source) => Err(Error::Read { path, source }),
        }
    }

    fn next_line(&mut self) -> io::Result<Option<Line>> {
        loop {
            let mut bytes = Vec::new();
            let mut bounded = self.file.by_ref().take(MAX_LINE);
            if bounded.read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            let ended = bytes.ends_with(b"\n") || self.file.skip_until(b'\n')? > 0;
            // An editor may have added a byte order mark or carriage returns.
            let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
            let text = text.trim_ascii();
            if !text.is_empty() {
                return Ok(Some(Line {
                    number: self.number,
                    bytes: text.to_owned(),
                    ended,
                }));
            }
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Line, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let line = self.next_line().map_err(|source| Error::Read {
            path: self.path.clone(),
            source,
        });
        line.transpose()
    }
}

impl Line {
    pub fn record(&self) -> Result<Record, BadLine> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        match serde_json::from_slice::<Record>(&self.bytes) {
            Ok(record) if record.v <= VERSION => Ok(record),
            Ok(record) => Err(BadLine::Newer(record.v)),
            Err(error) => Err(match serde_json::from_slice(&self.bytes) {
                Ok(Versioned { v }) if v > VERSION => BadLine::Newer(v),
                Err(_) if !self.ended => BadLine::Torn,
                _ => BadLine::Damaged(error),
            }),
        }
    }
}
