//! Reads what a receiver holds: the records of many machines, mixed with each other and with other
//! programs' lines, out of order, and some of them twice.
//!
//! One pass takes each record out of its envelope and puts it in a temporary file that has no name.
//! Memory holds only where it stands there, so the input may be a pipe of any length.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_text::progress;
use serde_json::Value;

use super::chain::Link;
use super::export::otlp;
use super::read::{Received, Span};
use super::store::day_of;
use super::{Error, Line, Reader, Record, Session};

/// What a file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    /// One session's log as Cordon wrote it, in which every line counts where it stands.
    Log,
    Received,
    NoRecord,
}

/// Reads as much of the file as it takes to tell. A pipe is not read, and its name decides.
pub fn holding(path: &Path) -> Holding {
    let is_jsonl = path.extension().is_some_and(|end| end == "jsonl");
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if is_jsonl && (day_of(&name).is_some() || !path.is_file()) {
        return Holding::Log;
    } else if !path.is_file() {
        return Holding::Received;
    }
    let mut last: Option<(String, u64)> = None;
    for line in Reader::over(vec![path.to_owned()]) {
        // Whoever reads it next says why that fails.
        let Ok(line) = line else { return Holding::Log };
        let stored = as_stored(&line.bytes).map(|(session, seq)| (session.to_owned(), seq));
        // Another program may have written a log's members in another order.
        let rewritten = || line.record().ok().map(|it| (it.session, it.seq));
        match (
            stored.or_else(|| rewritten().filter(|_| is_jsonl)),
            &mut last,
        ) {
            (None, _) if unwrap(&line).is_some_and(|all| !all.is_empty()) => {
                return Holding::Received;
            }
            (None, _) => {}
            (Some(first), None) => last = Some(first),
            (Some((session, seq)), Some((first, before))) => {
                if session != *first || seq <= *before && !is_jsonl {
                    return Holding::Received;
                }
                *before = seq;
            }
        }
    }
    last.map_or(Holding::NoRecord, |_| Holding::Log)
}

/// The session and number of a line that has the form in which Cordon stores records.
fn as_stored(line: &[u8]) -> Option<(&str, u64)> {
    let (content, _) = Link::split(line)?;
    let rest = str::from_utf8(content).ok()?.strip_prefix("{\"v\":")?;
    let mut members = rest.split(',').skip(1);
    let seq = members.next()?.strip_prefix("\"seq\":")?.parse().ok()?;
    Some((members.nth(1)?.strip_prefix("\"session\":")?, seq))
}

/// Sorts the records of `files` into sessions. Lines that are Cordon's and cannot be read make one
/// more session, which has the name of their file.
pub fn sessions(files: Vec<PathBuf>) -> Result<Vec<Session>, Error> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let _task = progress::begin("sorting the records", 0);
    let mut spill = BufWriter::with_capacity(1 << 16, tempfile::tempfile().map_err(Error::Sort)?);
    let (mut by_session, mut offset) = (BTreeMap::<String, Vec<Span>>::new(), 0);
    for (file, path) in (0..).zip(&files) {
        for line in Reader::over(vec![path.clone()]) {
            let line = line?;
            let mut keep = |session: String, record: Option<&Record>, bytes: &[u8]| {
                let mut hasher = DefaultHasher::new();
                match record {
                    Some(record) => record.hash(&mut hasher),
                    None => bytes.hash(&mut hasher),
                }
                by_session.entry(session).or_default().push(Span {
                    seq: record.map_or(0, |record| record.seq),
                    is_truncated: record.is_some_and(|record| record.truncated),
                    digest: hasher.finish(),
                    offset,
                    length: bytes.len() as u32,
                    file,
                    line: line.number,
                });
                offset += bytes.len() as u64;
                spill.write_all(bytes).map_err(Error::Sort)
            };
            match unwrap(&line) {
                Some(records) => {
                    for (record, bytes) in records {
                        keep(record.session.clone(), Some(&record), &bytes)?;
                    }
                }
                // The receiver may be writing it this moment.
                None if !line.ended => {}
                None => keep(path.to_string_lossy().into_owned(), None, &line.bytes)?,
            }
        }
    }
    let spill = spill.into_inner().map_err(io::IntoInnerError::into_error);
    let (spill, files): (Arc<File>, Arc<[_]>) = (spill.map_err(Error::Sort)?.into(), files.into());
    let session = |(name, mut spans): (String, Vec<Span>)| {
        spans.sort_by_key(|span| (span.seq, span.is_truncated, span.digest));
        // Two whole records of one number that differ both stay, for `verify` to find.
        spans.dedup_by(|later, kept| {
            later.seq == kept.seq && (later.digest == kept.digest || later.is_truncated)
        });
        Session {
            name,
            files: Vec::new(),
            received: Some(Received {
                spill: Arc::clone(&spill),
                files: Arc::clone(&files),
                spans: spans.into(),
            }),
        }
    };
    Ok(by_session.into_iter().map(session).collect())
}

/// The records in a line, each with the bytes that were stored, as far as those can be told.
/// Another program's line has none, and a damaged one of Cordon's gives `None`.
fn unwrap(line: &Line) -> Option<Vec<(Record, Vec<u8>)>> {
    let text = String::from_utf8_lossy(&line.bytes);
    let (head, json) = text.split_at(text.find("{\"").unwrap_or(text.len()));
    let restored = |record: Record| {
        let bytes = serde_json::to_vec(&record).ok()?;
        Some((record, bytes))
    };
    // In every syslog format, the machine's name comes just before the program's.
    let words: Vec<_> = head.split_whitespace().collect();
    let is_tag = |word: &str| word.split([':', '[']).next() == Some("cordon");
    let sender = words.windows(2).find(|pair| is_tag(pair[1]));
    match serde_json::from_str::<Record>(json) {
        // With nothing escaped, these are the very bytes, members of later versions included.
        Ok(record) if as_stored(json.as_bytes()).is_some() && !json.contains("\\u") => {
            match (&record.host, sender) {
                (None, Some(pair)) => Some(vec![restored(from(pair[0], record))?]),
                _ => Some(vec![(record, json.into())]),
            }
        }
        Ok(record) => Some(vec![restored(match sender {
            Some(pair) => from(pair[0], record),
            None => record,
        })?]),
        Err(_) if json.contains("\"resourceLogs\"") && json.contains(otlp::SCOPE) => {
            let request: Value = serde_json::from_str(json).ok()?;
            otlp::records(&request)?.into_iter().map(restored).collect()
        }
        Err(_) => {
            let is_ours = json.starts_with("{\"v\":") && (head.is_empty() || sender.is_some());
            (!is_ours).then(Vec::new)
        }
    }
}

fn from(host: &str, mut record: Record) -> Record {
    record.host.get_or_insert_with(|| host.to_owned());
    record
}
