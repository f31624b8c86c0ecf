//! The `cordon agent` behind a session. One is started whenever there is work and none runs.

use std::collections::HashMap;
use std::rc::Rc;

use bytes::Bytes;
use cordon_policy::tools::Mode;
use cordon_protocol::agent::new_id;
use cordon_protocol::remote::{Job, Opening};
use serde_json::{Value, json};
use tokio::sync::mpsc::{OwnedPermit, Receiver};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::Session;
use crate::launcher::{Child, Output};
use crate::lines::{self, kind, text};
use crate::server::journal::SEQ;
use crate::server::limits::STOP_TIME;
use crate::server::state::{OWN, own_line};

/// The ids of the server's own requests.
const INITIALIZE: &str = "initialize";
const RESTORE: &str = "restore";

pub struct Process {
    pub child: Child,
    /// It has answered `initialize`.
    pub is_ready: bool,
    is_stopping: bool,
    /// The state of the process before it.
    earlier: Value,
    /// Clients' requests that came before it was ready.
    held: Vec<Value>,
    /// By the id that the process was given.
    requests: HashMap<String, Request>,
}

struct Request {
    id: Value,
    subtype: String,
    /// The prompt that it is about, if any.
    message_uuid: Value,
    /// A place in the client's own queue, so that a response never waits for a slow one.
    reply: OwnedPermit<Bytes>,
}

impl Request {
    fn finish(self, result: Result<Value, String>) {
        self.reply
            .send(format!("{}\n", lines::response(&self.id, result)).into());
    }
}

impl Process {
    pub fn takes_prompts(&self) -> bool {
        self.is_ready && !self.is_stopping
    }
}

impl Session {
    /// Starts a process, unless there is one or there must be none.
    pub fn wake(self: &Rc<Self>) {
        if self.process.borrow().is_some() || self.is_held.get() || self.is_removed.get() {
            return;
        }
        let state = self.state.borrow();
        let job = Job::Session {
            conversation: state
                .conversation
                .as_ref()
                .unwrap_or(&self.header.id)
                .clone(),
            opening: Opening::ResumeOrBegin,
            draft: self.header.draft.clone(),
            servers: None,
        };
        let earlier = state.latest.clone();
        drop(state);
        self.failure.take();
        let (child, output) = match self.launcher.run(&self.header.workspace, job) {
            Ok(started) => started,
            Err(error) => return self.fail(format!("cannot start the session: {error}")),
        };
        child.send(&lines::request(INITIALIZE, lines::initialize()));
        self.process.replace(Some(Process {
            child,
            is_ready: false,
            is_stopping: false,
            earlier,
            held: Vec::new(),
            requests: HashMap::new(),
        }));
        spawn_local(Rc::clone(self).follow(output));
    }

    /// Waits until the process that is starting takes prompts, or has failed.
    pub async fn ready(&self) -> Result<(), String> {
        let mut changes = self.changes.subscribe();
        while self
            .process
            .borrow()
            .as_ref()
            .is_some_and(|it| !it.is_ready)
        {
            let _ = changes.changed().await;
        }
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Returns when there is no process.
    pub async fn stop(&self) {
        let mut changes = self.changes.subscribe();
        loop {
            match self.process.borrow_mut().as_mut() {
                Some(process) => {
                    process.is_stopping = true;
                    process.child.stop();
                }
                None => return,
            }
            let ended = async {
                while self.process.borrow().is_some() {
                    let _ = changes.changed().await;
                }
            };
            let _ = timeout(STOP_TIME, ended).await;
        }
    }

    /// Passes a client's `control_request` on. Only that client gets the response.
    pub fn request(self: &Rc<Self>, line: &Value, who: &str, reply: OwnedPermit<Bytes>) {
        let mut body = line["request"].as_object().cloned().unwrap_or_default();
        body.insert("cordon".to_owned(), json!({"via": who}));
        let request = Request {
            id: line["request_id"].clone(),
            subtype: text(&line["request"]["subtype"]).to_owned(),
            message_uuid: line["request"]["message_uuid"].clone(),
            reply,
        };
        self.wake();
        let mut process = self.process.borrow_mut();
        let Some(process) = process.as_mut().filter(|it| !it.is_stopping) else {
            return request.finish(Err("the session is not running just now".to_owned()));
        };
        let id = new_id();
        let line = lines::request(&id, body.into());
        process.requests.insert(id, request);
        match process.is_ready {
            true => process.child.send(&line),
            false => process.held.push(line),
        }
    }

    async fn follow(self: Rc<Self>, mut output: Receiver<Output>) {
        while let Some(output) = output.recv().await {
            match output {
                Output::Line(line) => self.take(line),
                Output::Remark(remark) => {
                    if self
                        .process
                        .borrow()
                        .as_ref()
                        .is_some_and(|it| !it.is_stopping)
                    {
                        self.record(&lines::notice(&remark));
                    }
                }
                Output::Ended { remarks, .. } => self.end(remarks),
            }
        }
    }

    fn take(&self, mut line: Value) {
        line.as_object_mut().map(|line| line.shift_remove(SEQ));
        match kind(&line).0 {
            "control_response" => self.take_response(&line),
            "control_cancel_request" if !self.state.borrow().is_open(&line["request_id"]) => {}
            "" | OWN | "keep_alive" => {}
            _ => drop(self.record(&line)),
        }
    }

    fn take_response(&self, line: &Value) {
        match (text(&line["response"]["request_id"]), lines::outcome(line)) {
            (INITIALIZE, Ok(facts)) => self.begin(facts),
            (INITIALIZE | RESTORE, Err(why)) => {
                self.failure
                    .replace(Some(format!("cannot take up the session: {why}")));
                self.process.borrow().iter().for_each(|it| it.child.stop());
            }
            (id, outcome) => {
                let request = self
                    .process
                    .borrow_mut()
                    .as_mut()
                    .and_then(|it| it.requests.remove(id));
                let Some(request) = request else { return };
                if let Ok(body) = &outcome {
                    self.note_effect(&request, body);
                }
                request.finish(outcome);
            }
        }
    }

    /// Stores what a later process must know of a request that has succeeded.
    fn note_effect(&self, request: &Request, body: &Value) {
        let cancelled = &body["cancelled"];
        self.record(&match request.subtype.as_str() {
            "cordon_new" | "cordon_resume" => {
                own_line("conversation", json!({"id": body["session_id"]}))
            }
            "interrupt" if !lines::items(cancelled).is_empty() => {
                own_line("cancelled", json!({"dropped": cancelled}))
            }
            "cancel_async_message" if *cancelled == true => {
                own_line("cancelled", json!({"dropped": [request.message_uuid]}))
            }
            _ => return,
        });
    }

    /// A stricter mode and the model carry over from the last process. A laxer mode does not.
    fn begin(&self, facts: Value) {
        self.record(&own_line("started", json!({"initialize": facts})));
        let mut process = self.process.borrow_mut();
        let Some(process) = process.as_mut() else {
            return;
        };
        let (earlier, now, child) = (&process.earlier, &facts["cordon"], &process.child);
        let mode = |state: &Value| Mode::named(text(&state["permission_mode"]));
        if let Some((earlier, now)) = mode(earlier).zip(mode(now))
            && !now.is_as_strict_as(earlier)
        {
            let request = json!({"subtype": "set_permission_mode", "mode": earlier.name()});
            child.send(&lines::request(RESTORE, request));
        }
        if earlier["model"].is_string() && earlier["model"] != now["model"] {
            let request = json!({"subtype": "set_model", "model": earlier["model"]});
            child.send(&lines::request(&new_id(), request));
        }
        process.held.drain(..).for_each(|line| child.send(&line));
        for prompt in self
            .state
            .borrow()
            .queued
            .iter()
            .filter(|_| !process.is_stopping)
        {
            child.send(&prompt.line());
        }
        process.is_ready = true;
    }

    fn end(&self, remarks: String) {
        let Some(process) = self.process.take() else {
            return;
        };
        for request in process.requests.into_values() {
            request.finish(Err("the session has stopped".to_owned()));
        }
        match process.is_stopping {
            true => self.close_turn("the session was stopped"),
            false => {
                let said = Some(remarks).filter(|remarks| !remarks.is_empty());
                let why = self.failure.take().or(said);
                self.fail(why.unwrap_or("the session's process has ended".to_owned()));
            }
        }
        self.changes.send_replace(());
    }

    /// The prompts that wait are dropped, since they would start the same failure for ever.
    fn fail(&self, why: String) {
        self.close_turn("the session's process ended");
        let state = self.state.borrow();
        let dropped: Vec<_> = state
            .queued
            .iter()
            .map(|prompt| prompt.uuid.clone())
            .collect();
        drop(state);
        self.record(&own_line(
            "failed",
            json!({"error": why, "dropped": dropped}),
        ));
        self.failure.replace(Some(why));
    }

    /// Says what a process that has gone would have said. A cut turn is not run again, since its
    /// commands may have had their effect.
    pub fn close_turn(&self, why: &str) {
        let state = self.state.borrow();
        let open = state.open.iter();
        let mut closing: Vec<_> = open
            .map(|it| json!({"type": "control_cancel_request", "request_id": it.id}))
            .collect();
        if state.is_in_turn {
            closing.push(json!({
                "type": "result", "subtype": "error_during_execution", "is_error": true,
                "errors": [format!("{why} during this turn")], "uuid": new_id(),
                "session_id": state.conversation.as_ref().unwrap_or(&self.header.id),
            }));
        }
        if state.latest["busy"] == true {
            let mut idle = state.latest.clone();
            idle.as_object_mut().map(|line| line.shift_remove(SEQ));
            (idle["busy"], idle["uuid"]) = (false.into(), new_id().into());
            closing.push(idle);
        }
        drop(state);
        for line in closing {
            self.record(&line);
        }
    }
}
