//! Reads logs back, a line at a time.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_files::{LineEnd, Lines};
use serde::Deserialize;

use super::record::VERSION;
use super::{Error, Record};

/// Longer than any line that Cordon writes.
pub const MAX_LINE: usize = 4 << 20;

/// The lines of one session's files that are not blank.
pub struct Reader {
    waiting: std::vec::IntoIter<PathBuf>,
    path: PathBuf,
    file: Option<Lines<BufReader<File>>>,
    position: Position,
    /// With the index of the next span.
    received: Option<(Received, usize)>,
}

/// One session's records among those that a receiver holds.
#[derive(Debug, Clone)]
pub struct Received {
    pub(super) spill: Arc<File>,
    pub(super) files: Arc<[PathBuf]>,
    pub(super) spans: Arc<[Span]>,
}

/// Where a record stands in the spill, and where it stood in the receiver's files.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub seq: u64,
    pub is_truncated: bool,
    pub digest: u64,
    pub offset: u64,
    pub length: u32,
    pub file: u32,
    pub line: u64,
}

/// How much of a file has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub bytes: u64,
    pub lines: u64,
}

/// One line, which may be damaged.
pub struct Line {
    pub number: u64,
    /// As stored, without the line's end.
    pub bytes: Vec<u8>,
    /// False for a last line that may be only half there.
    pub ended: bool,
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
    /// Reads the files one after another. One that cannot be read gives one error.
    pub fn over(files: Vec<PathBuf>) -> Self {
        Self {
            waiting: files.into_iter(),
            path: PathBuf::new(),
            file: None,
            position: Position::default(),
            received: None,
        }
    }

    pub(super) fn over_received(received: Received) -> Self {
        Self {
            received: Some((received, 0)),
            ..Self::over(Vec::new())
        }
    }

    /// Goes on in one file where another reader stopped.
    pub fn resume(path: &Path, position: Position) -> Result<Self, Error> {
        let mut reader = Self::over(Vec::new());
        let opened = reader.open(path.to_owned(), position);
        opened.map_err(|source| reader.error(source))?;
        Ok(reader)
    }

    /// The file that the last line came from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Just after the last line.
    pub fn position(&self) -> Position {
        self.position
    }

    fn open(&mut self, path: PathBuf, position: Position) -> io::Result<()> {
        (self.path, self.position) = (path, position);
        let mut file = File::open(&self.path)?;
        if position.bytes > 0 {
            file.seek(SeekFrom::Start(position.bytes))?;
        }
        self.file = Some(Lines::new(
            BufReader::with_capacity(1 << 16, file),
            MAX_LINE,
        ));
        Ok(())
    }

    fn error(&mut self, source: io::Error) -> Error {
        self.file = None;
        let path = self.path.clone();
        Error::Read { path, source }
    }

    fn next_line(&mut self) -> io::Result<Option<Line>> {
        if let Some((received, next)) = &mut self.received
            && let Some(span) = received.spans.get(*next)
        {
            *next += 1;
            self.path.clone_from(&received.files[span.file as usize]);
            let mut bytes = vec![0; span.length as usize];
            received.spill.read_exact_at(&mut bytes, span.offset)?;
            return Ok(Some(Line {
                number: span.line,
                bytes,
                ended: true,
            }));
        }
        loop {
            let Some(file) = &mut self.file else {
                let Some(path) = self.waiting.next() else {
                    return Ok(None);
                };
                self.open(path, Position::default())?;
                continue;
            };
            let Some(cordon_files::Line { bytes, end }) = file.read()? else {
                self.file = None;
                continue;
            };
            let length = bytes.len() + usize::from(end == LineEnd::Newline) + file.skip_rest()?;
            let ended = end != LineEnd::Eof;
            if !ended {
                // What a writer adds from now on would be the other half of this line.
                self.file = None;
            }
            self.position.bytes += length as u64;
            self.position.lines += 1;
            cordon_text::progress::advance(length as u64);
            // An editor may have added a byte order mark or carriage returns.
            let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
            let text = text.trim_ascii();
            if !text.is_empty() {
                return Ok(Some(Line {
                    number: self.position.lines,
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
        let line = self.next_line().map_err(|source| self.error(source));
        line.transpose()
    }
}

impl Line {
    pub fn record(&self) -> Result<Record, BadLine> {
        self.record_of()
    }

    /// The record, with its text as `T`.
    pub fn record_of<'a, T: Deserialize<'a>>(&'a self) -> Result<Record<T>, BadLine> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        // One check of the whole line is quicker than one for each string.
        let parsed: Result<Record<T>, _> = match str::from_utf8(&self.bytes) {
            Ok(text) => serde_json::from_str(text),
            Err(_) => serde_json::from_slice(&self.bytes),
        };
        match parsed {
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
