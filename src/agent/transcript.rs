//! A conversation on disk: one JSON object a line, each added by one write.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context as _, bail};
use cordon_text::printable;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::message::{Block, Rest};

const VERSION: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    /// A prompt starts here. `prompt` is what was typed.
    Turn {
        uuid: String,
        prompt: String,
    },
    /// All from the start of this turn no longer counts.
    Rewind {
        turn: String,
    },
    User {
        message: Record,
    },
    Assistant {
        message: Record,
    },
    /// The message takes the place of all before it, but for the last `kept`, which follow it.
    Compaction {
        message: Record,
        #[serde(default)]
        kept: usize,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub content: Vec<Block>,
    /// The API's other members, such as `usage`.
    #[serde(flatten)]
    pub rest: Rest,
}

impl From<Vec<Block>> for Record {
    fn from(content: Vec<Block>) -> Self {
        Self {
            content,
            rest: [("role".to_owned(), "user".into())].into_iter().collect(),
        }
    }
}

pub struct Transcript {
    file: File,
    /// The last line lacks its end.
    is_torn: bool,
}

impl Transcript {
    /// Reads `file`, which is open for appending.
    pub fn open(file: File, path: &Path) -> anyhow::Result<(Self, Vec<Entry>)> {
        let (entries, is_torn) = read(&file, path)?;
        Ok((Self { file, is_torn }, entries))
    }

    pub fn add(&mut self, entry: &Entry) -> std::io::Result<()> {
        let mut record = serde_json::to_value(entry)?;
        record["v"] = VERSION.into();
        record["time"] = jiff::Timestamp::now().to_string().into();
        let start = if std::mem::replace(&mut self.is_torn, true) {
            "\n"
        } else {
            ""
        };
        self.file
            .write_all(format!("{start}{record}\n").as_bytes())?;
        self.is_torn = false;
        Ok(())
    }
}

/// Gives the entries that count, and whether the last line lacks its end. A line that a kill cut
/// short is passed over.
pub fn read(file: &File, path: &Path) -> anyhow::Result<(Vec<Entry>, bool)> {
    let mut bytes = vec![0; file.metadata()?.len().try_into()?];
    file.read_exact_at(&mut bytes, 0)?;
    let mut entries = Vec::new();
    for (line, number) in bytes.split_inclusive(|&byte| byte == b'\n').zip(1..) {
        let place = || format!("{}:{number}: cannot read this transcript", printable(path));
        match parse(line).with_context(place)? {
            Some(Entry::Rewind { turn }) => {
                entries.truncate(start_of(&entries, &turn).unwrap_or(usize::MAX))
            }
            entry => entries.extend(entry),
        }
    }
    Ok((entries, bytes.last().is_some_and(|&last| last != b'\n')))
}

pub fn start_of(entries: &[Entry], turn: &str) -> Option<usize> {
    entries
        .iter()
        .rposition(|entry| matches!(entry, Entry::Turn { uuid, .. } if uuid == turn))
}

fn parse(line: &[u8]) -> anyhow::Result<Option<Entry>> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let record: Value = match serde_json::from_slice(line.trim_ascii_end()) {
        Err(error) if error.is_eof() => return Ok(None),
        parsed => parsed?,
    };
    if record["v"] != VERSION {
        bail!(
            "it has version {}, and this Cordon reads version {VERSION}",
            record["v"]
        );
    }
    Ok(Some(serde_json::from_value(record)?))
}
