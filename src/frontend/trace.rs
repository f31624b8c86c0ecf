//! `--debug`: a line for each message between the session's processes. It names each, and leaves
//! out what prompts, files and tools hold.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Instant;

use anyhow::Context as _;
use cordon_protocol::frontend::TraceTo;
use cordon_text::printable;
use serde::Serialize;
use serde_json::{Value, json};

pub struct Trace {
    file: File,
    start: Instant,
}

impl Trace {
    pub fn open(to: &TraceTo) -> anyhow::Result<Self> {
        let file = match to {
            TraceTo::Stderr => io::stderr().as_fd().try_clone_to_owned()?.into(),
            TraceTo::File(path) => {
                let file = File::options()
                    .append(true)
                    .create(true)
                    .mode(0o600)
                    .open(path);
                file.with_context(|| format!("cannot open {}", printable(path)))?
            }
        };
        Ok(Self {
            file,
            start: Instant::now(),
        })
    }

    /// `message` is one of the protocols' enums.
    pub fn note(&self, route: &str, message: &impl Serialize) {
        let message = json!(message);
        let variant = message
            .as_object()
            .and_then(|members| members.iter().next());
        let (name, body) = match variant {
            Some((name, body)) => (name.as_str(), body),
            None => (message.as_str().unwrap_or_default(), &Value::Null),
        };
        if name == "Text" || body["type"] == "stream_event" {
            return;
        }
        let block = &body["message"]["content"][0];
        let marks = [
            &body["type"],
            &body["subtype"],
            &body["request"]["subtype"],
            &block["type"],
            &block["name"],
        ];
        let marks: String = marks
            .iter()
            .filter_map(|mark| Some(format!(" {:.80}", mark.as_str()?)))
            .collect();
        let seconds = self.start.elapsed().as_secs_f64();
        let line = printable(format!(
            "cordon: debug: {seconds:.3} s: {route}: {name}{marks}"
        ));
        let _ = (&self.file).write_all((line + "\n").as_bytes());
    }
}
