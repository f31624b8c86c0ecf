//! Shows, applies and drops a session's draft, by `cordon draft`.
//!
//! A draft cannot be read while it is mounted, so the session's process is stopped meanwhile.

use std::rc::Rc;

use cordon_protocol::remote::{Digest, DraftAction, Job};
use hyper::StatusCode;
use serde_json::{Value, json};

use super::limits::DRAFT_BYTES;
use super::reply::Refusal;
use super::session::Session;
use super::state::own_line;
use crate::launcher::Output;
use crate::lines::notice;

/// While this lives, the session has no process.
pub struct Held {
    session: Rc<Session>,
    name: String,
}

impl Held {
    pub async fn take(session: Rc<Session>) -> Result<Self, Refusal> {
        let Some(name) = session.header.draft.clone() else {
            return Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "this session is in no draft",
            ));
        };
        if session.state.borrow().is_busy() || session.is_held.replace(true) {
            let why = "the session is at work: wait for it, or stop its turn";
            return Err(Refusal::new(StatusCode::CONFLICT, why));
        }
        let held = Self { session, name };
        held.session.stop().await;
        Ok(held)
    }

    pub async fn show(&self) -> Result<Value, Refusal> {
        let is_gone = self.session.state.borrow().is_draft_gone;
        let changes = Value::from(match is_gone {
            true => Vec::new(),
            false => self.run(DraftAction::Diff).await?,
        });
        let digest = Digest::of(changes.to_string().as_bytes()).hex();
        Ok(json!({"v": 1, "name": self.name, "changes": changes, "digest": digest}))
    }

    /// `digest` is that of the changes that the user has seen.
    pub async fn apply(&self, digest: &Value) -> Result<Value, Refusal> {
        if self.show().await?["digest"] != *digest {
            let why = "the draft's changes are not those of this digest: look at them again";
            return Err(Refusal::new(StatusCode::CONFLICT, why));
        }
        self.finish(DraftAction::Apply, "applied").await
    }

    pub async fn discard(&self) -> Result<Value, Refusal> {
        self.finish(DraftAction::Drop, "dropped").await
    }

    async fn finish(&self, action: DraftAction, outcome: &str) -> Result<Value, Refusal> {
        self.run(action).await?;
        let (session, name) = (&self.session, &self.name);
        session.record(&own_line(
            "draft",
            json!({"name": name, "outcome": outcome}),
        ));
        session.record(&notice(&format!("The draft {name} was {outcome}.")));
        Ok(json!({"v": 1, "name": name, "outcome": outcome}))
    }

    async fn run(&self, action: DraftAction) -> Result<Vec<Value>, Refusal> {
        let (session, name) = (&self.session, self.name.clone());
        let job = Job::Draft { name, action };
        let (_child, mut output) = session.launcher.run(&session.header.workspace, job)?;
        let (mut lines, mut size) = (Vec::new(), 0);
        while let Some(output) = output.recv().await {
            match output {
                Output::Line(line) if matches!(action, DraftAction::Diff) => {
                    size += line.to_string().len();
                    if size > DRAFT_BYTES {
                        let why = "the draft is too large to show: use `cordon draft diff`";
                        return Err(Refusal::new(StatusCode::CONFLICT, why));
                    }
                    lines.push(line);
                }
                Output::Ended {
                    is_success: false,
                    remarks,
                } => {
                    return Err(Refusal::new(StatusCode::CONFLICT, remarks));
                }
                _ => {}
            }
        }
        Ok(lines)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.session.is_held.set(false);
        if !self.session.state.borrow().queued.is_empty() {
            self.session.wake();
        }
    }
}
