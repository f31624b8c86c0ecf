//! One of the server's sessions: its stored form, and what clients can do to it.
//!
//! Its folder holds `session.json` and the journal, `lines.jsonl`. `process` runs it.

mod process;

use std::cell::{Cell, RefCell};
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context as _, ensure};
use cordon_protocol::agent::new_id;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use uuid::Uuid;

use super::journal::Journal;
use super::limits::{JOURNAL_BYTES, QUEUED_BYTES, QUEUED_PROMPTS};
use super::state::{State, own_line};
use crate::launcher::Launcher;
use crate::lines::{self, text};
use process::Process;

const VERSION: u32 = 1;
const HEADER: &str = "session.json";
const LINES: &str = "lines.jsonl";

#[derive(Serialize, Deserialize)]
pub struct Header {
    v: u32,
    pub id: String,
    pub workspace: PathBuf,
    pub draft: Option<String>,
    pub created: String,
}

pub struct Session {
    pub header: Header,
    pub journal: RefCell<Journal>,
    pub state: RefCell<State>,
    pub process: RefCell<Option<Process>>,
    /// Told of each new line, and of each change of the members below.
    pub changes: watch::Sender<()>,
    /// Its draft is being read or changed, so it must not run.
    pub is_held: Cell<bool>,
    pub is_removed: Cell<bool>,
    /// Why its latest process has failed.
    pub failure: RefCell<Option<String>>,
    pub launcher: Rc<Launcher>,
    folder: PathBuf,
}

impl Header {
    pub fn new(workspace: PathBuf) -> Self {
        Self {
            v: VERSION,
            id: new_id(),
            workspace,
            draft: None,
            created: format!("{:.3}", jiff::Timestamp::now()),
        }
    }

    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let header: Value = serde_json::from_slice(&fs::read(folder.join(HEADER))?)?;
        let version = &header["v"];
        ensure!(
            *version == VERSION,
            "it is of version {version}, which needs a later Cordon"
        );
        Ok(serde_json::from_value(header)?)
    }
}

impl Session {
    pub fn create(
        store: &Path,
        header: Header,
        launcher: Rc<Launcher>,
    ) -> anyhow::Result<Rc<Self>> {
        let folder = store.join(&header.id);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let session = Self::open(folder, header, launcher)?.context("another server has it")?;
        let header = serde_json::to_string(&session.header)? + "\n";
        cordon_files::replace(&session.folder.join(HEADER), header.as_bytes())?;
        Ok(session)
    }

    /// `None` if another server has it.
    pub fn open(
        folder: PathBuf,
        header: Header,
        launcher: Rc<Launcher>,
    ) -> anyhow::Result<Option<Rc<Self>>> {
        let mut state = State::default();
        let journal = Journal::open(&folder.join(LINES), |seq, stored| {
            let line = serde_json::from_slice(stored).unwrap_or_default();
            state.add(seq, &line, stored.len());
        })?;
        Ok(journal.map(|journal| {
            Rc::new(Self {
                header,
                journal: RefCell::new(journal),
                state: RefCell::new(state),
                process: RefCell::new(None),
                changes: watch::Sender::new(()),
                is_held: Cell::new(false),
                is_removed: Cell::new(false),
                failure: RefCell::new(None),
                launcher,
                folder,
            })
        }))
    }

    /// Gives every client the line. A session whose lines cannot be stored is stopped.
    pub fn record(&self, line: &Value) -> bool {
        let mut journal = self.journal.borrow_mut();
        let stored = journal.append(line);
        match &stored {
            Ok(stored) => self
                .state
                .borrow_mut()
                .add(journal.last, line, stored.len()),
            Err(error) => {
                let why = format!("cannot store the session's lines: {error}");
                if self.failure.replace(Some(why)).is_none() {
                    self.process.borrow().iter().for_each(|it| it.child.stop());
                }
            }
        }
        self.changes.send_replace(());
        stored.is_ok()
    }

    /// Takes a `user` line. One whose uuid is known has been taken before, and is passed over.
    pub fn queue(self: &Rc<Self>, line: &Value, who: &str) -> Result<(), String> {
        let uuid = match &line["uuid"] {
            Value::Null => new_id(),
            given => Uuid::try_parse(text(given))
                .or(Err("uuid must be a UUID"))?
                .to_string(),
        };
        let content = &line["message"]["content"];
        let is_block =
            |block: &Value| matches!(text(&block["type"]), "text" | "image" | "document");
        let has_blocks = content
            .as_array()
            .is_some_and(|it| !it.is_empty() && it.iter().all(is_block));
        if !has_blocks && text(content).trim().is_empty() {
            return Err(
                "message.content must be text, or a list of text, image and document blocks".into(),
            );
        }
        if line["shouldQuery"] == false {
            return Err("a server takes no shouldQuery: put the text into the next prompt".into());
        }
        let state = self.state.borrow();
        if state.taken.contains(&uuid) {
            return Ok(());
        }
        let waiting: usize = state.queued.iter().map(|prompt| prompt.size).sum();
        if state.queued.len() >= QUEUED_PROMPTS || waiting > QUEUED_BYTES {
            return Err("too many prompts are waiting for their turn".into());
        } else if self.journal.borrow().end > JOURNAL_BYTES {
            return Err("this session has reached its size limit: begin another".into());
        }
        drop(state);
        let mut queued = json!({"uuid": uuid, "content": content, "by": who});
        if line["client_composed"] == true {
            queued["client_composed"] = true.into();
        }
        if !self.record(&own_line("queued", queued)) {
            return Err(self.failure.borrow().clone().unwrap_or_default());
        }
        if let Some(process) = self
            .process
            .borrow()
            .as_ref()
            .filter(|it| it.takes_prompts())
            && let Some(prompt) = self.state.borrow().queued.back()
        {
            process.child.send(&prompt.line());
        }
        self.wake();
        Ok(())
    }

    /// Takes a `control_response`. Only the first answer to a question counts, and is given back.
    pub fn answer(&self, line: &Value, who: &str) -> Option<&'static str> {
        let id = &line["response"]["request_id"];
        if !self.state.borrow().is_open(id) {
            return None;
        }
        let body = lines::outcome(line).ok().filter(Value::is_object);
        let mut body = body.unwrap_or(json!({"behavior": "deny"}));
        let behavior = if body["behavior"] == "allow" {
            "allow"
        } else {
            "deny"
        };
        // Who answered is never the client's to say.
        let lasts = body["cordon"]["lasts"].as_str().unwrap_or("once");
        body["cordon"] = json!({"lasts": lasts, "via": who});
        let settled = json!({
            "type": "control_cancel_request", "request_id": id,
            "cordon": {"behavior": behavior, "by": who},
        });
        self.record(&settled).then(|| {
            let answer = lines::response(id, Ok(body));
            self.process
                .borrow()
                .iter()
                .for_each(|it| it.child.send(&answer));
            behavior
        })
    }

    /// Ends the session for good. Its transcript and its draft stay.
    pub async fn remove(&self) -> std::io::Result<()> {
        self.is_removed.set(true);
        self.stop().await;
        self.changes.send_replace(());
        fs::remove_dir_all(&self.folder)
    }

    pub fn describe(&self) -> Value {
        let (header, state, journal) = (&self.header, self.state.borrow(), self.journal.borrow());
        let status = match () {
            () if !state.open.is_empty() => "asking",
            () if state.is_busy() => "working",
            () if self.process.borrow().is_some() => "idle",
            () => "stopped",
        };
        json!({
            "v": VERSION, "id": header.id, "title": state.title, "status": status,
            "workspace": header.workspace, "draft": header.draft,
            "conversation": state.conversation.as_ref().unwrap_or(&header.id),
            "created": header.created,
            "modified": journal.modified().map(|time| format!("{time:.3}")),
            "last_seq": journal.last, "socket": format!("/sessions/{}/ws", header.id),
        })
    }
}
