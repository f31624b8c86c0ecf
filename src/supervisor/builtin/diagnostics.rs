//! The file that `CLAUDE_CODE_DIAGNOSTICS_FILE` names. The loop cannot reach it, and sends its lines here.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Context as _;
use cordon_text::printable;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Context;
use crate::agent::operators;

const VARIABLE: &str = "CLAUDE_CODE_DIAGNOSTICS_FILE";
/// In bytes.
const LONGEST_LINE: usize = 4096;

pub struct Diagnostics(File);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line {
    level: String,
    event: String,
    data: Map<String, Value>,
}

impl Diagnostics {
    /// A project's settings cannot name the file. Nor can a link that a command has left in its place.
    pub fn open(context: &Context) -> anyhow::Result<Option<Self>> {
        let Some(name) = operators(context, VARIABLE) else {
            return Ok(None);
        };
        let mut options = File::options();
        options
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let path = context.cwd.join(name);
        let file = options
            .open(&path)
            .with_context(|| format!("cannot open {}, which {VARIABLE} names", printable(&path)))?;
        Ok(Some(Self(file)))
    }

    pub fn add(&self, Line { level, event, data }: Line) -> anyhow::Result<()> {
        let timestamp = format!("{:.3}", jiff::Timestamp::now());
        let line = format!(
            "{}\n",
            json!({"timestamp": timestamp, "level": level, "event": event, "data": data})
        );
        anyhow::ensure!(
            line.len() <= LONGEST_LINE,
            "a line has {LONGEST_LINE} bytes at most"
        );
        Ok((&self.0).write_all(line.as_bytes())?)
    }
}
