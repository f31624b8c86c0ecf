//! A session's lines on disk, numbered from 1 by their first member, `cordon_seq`.
//!
//! A line is written here before any client gets it, and clients are served from here alone. So a
//! slow one costs a position and no queue, and a killed server has forgotten nothing that it sent.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::ensure;
use bytes::Bytes;
use serde_json::Value;

use super::limits::{CHUNK_BYTES, JOURNAL_BYTES_AT_MOST};

pub const SEQ: &str = "cordon_seq";
/// The offset of every so many lines is kept in memory.
const STRIDE: u64 = 128;

pub struct Journal {
    file: File,
    /// The length of the whole lines.
    pub end: u64,
    /// The number of the last line.
    pub last: u64,
    offsets: Vec<u64>,
}

/// How far a client has come.
pub struct Cursor {
    pub offset: u64,
    /// The lines from there on that it has already.
    skip: u64,
}

impl Journal {
    /// `None` if another server has it. A line that a kill has cut short was never sent, and goes.
    pub fn open(path: &Path, mut take: impl FnMut(u64, &[u8])) -> anyhow::Result<Option<Self>> {
        let mut options = File::options();
        let file = options
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        if file.try_lock().is_err() {
            return Ok(None);
        }
        let mut reader = BufReader::new(file.try_clone()?);
        let mut journal = Self {
            file,
            end: 0,
            last: 0,
            offsets: vec![0],
        };
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let seq = journal.last + 1;
            ensure!(
                line.starts_with(start(seq).as_bytes()),
                "line {seq} is damaged"
            );
            take(seq, &line);
            journal.count(line.len());
            line.clear();
        }
        if !line.is_empty() {
            journal.file.set_len(journal.end)?;
        }
        Ok(Some(journal))
    }

    /// `line` is an object with a type, and no number. Gives it as it is stored.
    pub fn append(&mut self, line: &Value) -> io::Result<Vec<u8>> {
        if self.end > JOURNAL_BYTES_AT_MOST {
            return Err(io::Error::other("it has reached its limit"));
        }
        let stored = format!("{}{}\n", start(self.last + 1), &line.to_string()[1..]);
        if let Err(error) = self.file.write_all(stored.as_bytes()) {
            self.file.set_len(self.end)?;
            return Err(error);
        }
        self.count(stored.len());
        Ok(stored.into_bytes())
    }

    fn count(&mut self, length: usize) {
        self.end += length as u64;
        self.last += 1;
        if self.last.is_multiple_of(STRIDE) {
            self.offsets.push(self.end);
        }
    }

    /// The place after line `seq`, if there has been such a line.
    pub fn after(&self, seq: u64) -> Option<Cursor> {
        (seq <= self.last).then(|| Cursor {
            offset: self.offsets[(seq / STRIDE) as usize],
            skip: seq % STRIDE,
        })
    }

    /// The next bytes before `end`. They may stop in the middle of a line.
    pub fn read(&self, cursor: &mut Cursor, end: u64) -> io::Result<Bytes> {
        let mut chunk = vec![0; (end - cursor.offset).min(CHUNK_BYTES as u64) as usize];
        self.file.read_exact_at(&mut chunk, cursor.offset)?;
        cursor.offset += chunk.len() as u64;
        let mut skipped = 0;
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            if cursor.skip == 0 {
                break;
            }
            skipped += part.len();
            cursor.skip -= u64::from(part.ends_with(b"\n"));
        }
        Ok(Bytes::from(chunk).slice(skipped..))
    }

    pub fn modified(&self) -> Option<jiff::Timestamp> {
        self.file.metadata().ok()?.modified().ok()?.try_into().ok()
    }
}

fn start(seq: u64) -> String {
    format!("{{\"{SEQ}\":{seq},")
}
