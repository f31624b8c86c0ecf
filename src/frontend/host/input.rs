//! Reads the client's lines.

use std::io::{self, Read};
use std::sync::mpsc::Sender;

use anyhow::{Context as _, bail, ensure};
use cordon_files::Lines;
use cordon_protocol::agent::Prompt;
use cordon_protocol::frontend::LONGEST_INPUT;
use serde::Deserialize;
use serde_json::Value;

use super::restrictions::Unenforceable;
use super::{Host, Work};
use crate::session::Event;

/// Prompts and requests that wait for their turn.
const MOST_QUEUED: usize = 10_000;
const LONGEST_UUID: usize = 128;

/// The outside of a message. Other members are skipped whatever their escapes or their depth.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    r#type: String,
    response: ResponseEnvelope,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseEnvelope {
    request_id: String,
}

/// Makes standard input the client's lines. The supervisor has taken `read_ahead` from it.
pub fn listen(events: Sender<Event>, read_ahead: Vec<u8>) {
    std::thread::spawn(move || {
        let input = io::Cursor::new(read_ahead).chain(io::stdin().lock());
        let mut lines = Lines::new(input, LONGEST_INPUT as usize);
        while let Ok(Some(line)) = lines.read() {
            let line = String::from_utf8_lossy(&line.bytes).into_owned();
            let _ = events.send(Event::Input(Some(line)));
        }
        events.send(Event::Input(None))
    });
}

impl Host<'_> {
    /// Fails only at a restriction that cannot be kept.
    pub(super) fn take_line(&mut self, line: &str) -> anyhow::Result<()> {
        self.lines += 1;
        match self.read(line) {
            Ok(()) => {}
            Err(error) if error.is::<Unenforceable>() => return Err(error),
            Err(error) => {
                self.has_erred = true;
                self.release_notices();
                let number = self.lines;
                self.notice(&format!(
                    "line {number} of the input is passed over: {error:#}"
                ));
            }
        }
        Ok(())
    }

    fn read(&mut self, line: &str) -> anyhow::Result<()> {
        ensure!(
            line.len() as u64 <= LONGEST_INPUT,
            "it is longer than {} MiB",
            LONGEST_INPUT >> 20
        );
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(());
        }
        let message: Value = match serde_json::from_str(line) {
            Ok(message) => message,
            Err(error) => {
                self.take_unreadable(line, &error)?;
                return Err(error).context("it is not JSON");
            }
        };
        match message["type"].as_str() {
            Some("user") => self.take_prompt(&message)?,
            Some("control_response") => self.take_response(&message["response"])?,
            Some("control_request") => {
                self.take_request(message["request_id"].clone(), &message["request"])?;
            }
            Some("keep_alive" | "control_cancel_request") => return Ok(()),
            _ => bail!("its type must be user, control_response or control_request"),
        }
        self.session.begin(&Value::Null);
        self.release_notices();
        Ok(())
    }

    /// What cannot be read neither drops a restriction nor leaves a question waiting.
    fn take_unreadable(&mut self, line: &str, error: &serde_json::Error) -> anyhow::Result<()> {
        let Envelope { r#type, response } = serde_json::from_str(line).unwrap_or_default();
        if r#type == "control_request" {
            bail!(Unenforceable(format!(
                "a request that cannot be read ({error})"
            )));
        }
        self.answer_with_no(&response.request_id, "the answer could not be read");
        Ok(())
    }

    fn take_prompt(&mut self, message: &Value) -> anyhow::Result<()> {
        let content = &message["message"]["content"];
        let is_block =
            |block: &Value| matches!(block["type"].as_str(), Some("text" | "image" | "document"));
        let blocks = content.as_array();
        ensure!(
            content.is_string() || blocks.is_some_and(|blocks| blocks.iter().all(is_block)),
            "message.content must be a string, or a list of text, image and document blocks"
        );
        let mut prompt = Prompt::from(content.clone());
        let uuid = message["uuid"].as_str();
        if let Some(uuid) = uuid.filter(|uuid| (1..=LONGEST_UUID).contains(&uuid.len())) {
            uuid.clone_into(&mut prompt.uuid);
        }
        prompt.is_verbatim = message["client_composed"] == true;
        self.enqueue(match message["shouldQuery"] == false {
            true => Work::Note(format!("The user adds: {}", prompt.text())),
            false => Work::Prompt(prompt),
        })
    }

    pub(super) fn enqueue(&mut self, work: Work) -> anyhow::Result<()> {
        ensure!(
            self.queue.len() < MOST_QUEUED,
            "{MOST_QUEUED} messages are waiting already"
        );
        self.queue.push_back(work);
        Ok(())
    }
}
