//! Goes from one conversation to another, and back within one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context as _, ensure};
use cordon_protocol::agent::Order;
use cordon_protocol::frontend::{Request, Rewound, Saved};
use serde_json::{Value, json};

use super::requests::{Then, text};
use super::{Host, Work};

/// How far into a transcript its first prompt is looked for, in bytes.
const SEARCHED: u64 = 1 << 20;
/// How many paths the model is told of.
const NAMED: usize = 50;

impl Host<'_> {
    pub(super) fn serve_when_idle(&mut self, id: Value, request: &Value) -> anyhow::Result<()> {
        let served = match text(request, "subtype") {
            "cordon_new" => self.open(&id, None),
            "cordon_resume" => self.start_resume(&id, text(request, "id")),
            "cordon_rewind" => self.start_rewind(&id, request),
            _ => {
                let body = self.rewind_files(request);
                let body = body
                    .unwrap_or_else(|why| json!({"canRewind": false, "error": format!("{why:#}")}));
                self.respond(&id, Ok(body));
                Ok(())
            }
        };
        if let Err(why) = served {
            self.respond(&id, Err(format!("{why:#}")));
        }
        self.refresh_description()
    }

    /// The loop reads the transcript first, so that a damaged one does not cost the conversation in hand.
    fn start_resume(&mut self, id: &Value, conversation: &str) -> anyhow::Result<()> {
        let saved: Vec<Saved> = self.session.ask(&Request::Conversations)?;
        let is_it = |saved: &&Saved| saved.id.eq_ignore_ascii_case(conversation);
        let Some(Saved { path, .. }) = saved.iter().find(is_it) else {
            return self.open(id, Some(conversation.to_owned()));
        };
        let file = File::open(path).context("cannot open that conversation")?;
        let order = Order::Control {
            id: self.await_answer(id, Then::Resume(conversation.to_owned()))?,
            request: json!({"subtype": "check_transcript", "path": path.to_string_lossy()}),
        };
        self.session.order_with(&order, &[file.as_fd()]);
        Ok(())
    }

    pub(super) fn finish_resume(&mut self, id: &Value, conversation: String) -> anyhow::Result<()> {
        if let Err(why) = self.open(id, Some(conversation)) {
            self.respond(id, Err(format!("{why:#}")));
        }
        self.refresh_description()
    }

    fn open(&mut self, id: &Value, conversation: Option<String>) -> anyhow::Result<()> {
        if conversation.as_ref() == Some(&self.description.session_id) {
            self.respond(id, Ok(json!({"session_id": conversation})));
            return Ok(());
        }
        let session_id = self.session.request(&Request::Open(conversation))?;
        // The supervisor has told the loop to end the one and to open the other.
        self.session.unfinished += 2;
        self.deferred = Some((id.clone(), json!({"session_id": session_id})));
        Ok(())
    }

    pub(super) fn conversations(&self) -> anyhow::Result<Value> {
        let saved: Vec<Saved> = self.session.ask(&Request::Conversations)?;
        let describe = |saved: &Saved| {
            let first = first_prompt(&saved.path).unwrap_or_default();
            json!({"id": saved.id, "modified": saved.modified, "first_prompt": format!("{first:.200}")})
        };
        Ok(json!({"conversations": saved.iter().map(describe).collect::<Value>()}))
    }

    /// Adds to the loop's list of turns what each has changed.
    pub(super) fn add_files(&self, body: Value) -> anyhow::Result<Value> {
        let files: BTreeMap<String, Vec<String>> = self.session.ask(&Request::TurnFiles)?;
        let describe = |turn: &Value| {
            let files = files.get(text(turn, "uuid")).cloned().unwrap_or_default();
            json!({"uuid": turn["uuid"], "prompt": turn["prompt"], "files": files})
        };
        let turns = body["turns"].as_array().into_iter().flatten();
        Ok(json!({"turns": turns.map(describe).collect::<Value>()}))
    }

    /// Nothing changes unless both halves know the turn: the files are tried first, and go last.
    fn start_rewind(&mut self, id: &Value, request: &Value) -> anyhow::Result<()> {
        let turn = request["turn"]
            .as_str()
            .context("name the turn by its uuid")?
            .to_owned();
        let (files, conversation) = (request["files"] == true, request["conversation"] == true);
        ensure!(
            files || conversation,
            "set files, conversation or both to true"
        );
        if files {
            self.session.request(&Request::Rewind {
                turn: turn.clone(),
                is_dry_run: true,
            })?;
        }
        self.forward(
            id,
            request.clone(),
            Then::Rewind {
                turn,
                files,
                conversation,
            },
        )
    }

    pub(super) fn finish_rewind(
        &mut self,
        body: Value,
        turn: String,
        files: bool,
        conversation: bool,
    ) -> anyhow::Result<Value> {
        let rewound = match files {
            true => self.restore(turn, !conversation)?,
            false => Rewound::default(),
        };
        Ok(json!({"prompt": body["prompt"], "restored": rewound.restored, "kept": rewound.kept}))
    }

    fn rewind_files(&mut self, request: &Value) -> anyhow::Result<Value> {
        let turn = text(request, "user_message_id").to_owned();
        let rewound: Rewound = match request["dry_run"] == true {
            true => self.session.ask(&Request::Rewind {
                turn,
                is_dry_run: true,
            })?,
            false => self.restore(turn, true)?,
        };
        let paths = rewound
            .restored
            .iter()
            .map(|path| self.description.workspace.join(path));
        let paths: Vec<_> = paths
            .map(|path| path.to_string_lossy().into_owned())
            .collect();
        for kept in &rewound.kept {
            self.notice(&format!("{} stays as it is: {}", kept.path, kept.reason));
        }
        Ok(json!({"canRewind": true, "filesChanged": paths, "cordon": {"kept": rewound.kept}}))
    }

    fn restore(&mut self, turn: String, tells_model: bool) -> anyhow::Result<Rewound> {
        let rewound: Rewound = self.session.ask(&Request::Rewind {
            turn,
            is_dry_run: false,
        })?;
        if tells_model && !rewound.restored.is_empty() {
            let named = rewound.restored[..rewound.restored.len().min(NAMED)].join(", ");
            let note = format!("The user has undone earlier changes, among them those to: {named}");
            self.queue.push_front(Work::Note(note));
        }
        Ok(rewound)
    }
}

/// The front end reads it, since a transcript holds what the model said.
fn first_prompt(transcript: &Path) -> Option<String> {
    let lines = BufReader::new(File::open(transcript).ok()?.take(SEARCHED)).lines();
    lines.map_while(Result::ok).find_map(|line| {
        let entry: Value = serde_json::from_str(&line).ok()?;
        let blocks = entry["message"]["content"].as_array().into_iter().flatten();
        let mut texts = blocks.filter_map(|block| block["text"].as_str());
        let typed = texts.find(|text| !text.starts_with("<cordon-note>"));
        entry["prompt"].as_str().or(typed).map(str::to_owned)
    })
}
