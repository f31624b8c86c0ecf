//! One of an editor's sessions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agent_client_protocol::Error;
use agent_client_protocol::v1::schema::SessionNotification;
use cordon_protocol::agent::new_id;
use cordon_protocol::remote::Job;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local, yield_now};

use super::updates::{self, Updates};
use super::{Editor, failure, invalid, questions};
use crate::launcher::{Child, Launcher, Output};
use crate::lines::{self, begins_turn, items, kind, text};

pub struct Session {
    pub id: String,
    pub cwd: PathBuf,
    editor: Editor,
    child: Child,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The response to `initialize`, with the mode and the model as they are now.
    facts: Value,
    updates: Updates,
    /// The updates that wait until the editor knows the session. `None` once it does.
    early: Option<Vec<Value>>,
    requests: HashMap<String, oneshot::Sender<Result<Value, String>>>,
    /// In the order of their prompts.
    turns: Vec<Turn>,
    /// The questions that the editor is showing, by request id.
    questions: HashMap<String, JoinHandle<()>>,
    /// Why the session has ended.
    end: Option<String>,
}

struct Turn {
    uuid: String,
    has_begun: bool,
    is_cancelled: bool,
    /// Takes the reason for the stop.
    reply: oneshot::Sender<Result<&'static str, String>>,
}

impl Session {
    pub async fn start(
        launcher: &Launcher,
        id: String,
        cwd: &Path,
        job: Job,
        editor: &Editor,
    ) -> Result<Rc<Self>, Error> {
        let (child, output) = launcher
            .run(cwd, job)
            .map_err(|error| failure(error.to_string()))?;
        let session = Rc::new(Self {
            id,
            cwd: cwd.to_owned(),
            editor: editor.clone(),
            child,
            state: RefCell::new(State {
                early: Some(Vec::new()),
                ..State::default()
            }),
        });
        spawn_local(Rc::clone(&session).follow(output));
        let facts = session.request(lines::initialize()).await;
        session.state.borrow_mut().facts = facts.inspect_err(|_| session.close())?;
        Ok(session)
    }

    /// Sends the commands, and what has waited for the editor to know the session.
    pub fn announce(&self) {
        let early = self.state.borrow_mut().early.take().unwrap_or_default();
        let commands = updates::commands(&self.state.borrow().facts);
        [commands]
            .into_iter()
            .chain(early)
            .for_each(|update| self.notify(update));
    }

    /// Sends the conversation so far.
    pub async fn replay(&self) -> Result<(), Error> {
        let history = self.request(json!({"subtype": "cordon_history"})).await?;
        let mut updates = Updates::default();
        updates.is_replay = true;
        for line in items(&history["lines"]) {
            updates
                .of(line, &self.cwd)
                .into_iter()
                .for_each(|update| self.notify(update));
        }
        Ok(())
    }

    pub fn settings(&self) -> Value {
        updates::settings(&self.state.borrow().facts)
    }

    pub async fn set(&self, setting: &str, value: &str) -> Result<(), Error> {
        let (request, fact) = match setting {
            "mode" => (
                json!({"subtype": "set_permission_mode", "mode": value}),
                "permission_mode",
            ),
            "model" => (json!({"subtype": "set_model", "model": value}), "model"),
            _ => return Err(invalid("there is no such option")),
        };
        self.request(request).await?;
        self.learn(fact, &value.into());
        Ok(())
    }

    pub async fn request(&self, request: Value) -> Result<Value, Error> {
        let (id, (sender, reply)) = (new_id(), oneshot::channel());
        self.check()?;
        self.child.send(&lines::request(&id, request));
        self.state.borrow_mut().requests.insert(id, sender);
        reply.await.map_err(|_| self.ended())?.map_err(failure)
    }

    /// Gives the reason for the stop.
    pub async fn prompt(&self, content: &Value) -> Result<&'static str, Error> {
        let (uuid, (reply, stopped)) = (new_id(), oneshot::channel());
        self.check()?;
        self.child.send(&lines::prompt(&uuid, content));
        self.state.borrow_mut().turns.push(Turn {
            uuid,
            has_begun: false,
            is_cancelled: false,
            reply,
        });
        stopped.await.map_err(|_| self.ended())?.map_err(failure)
    }

    pub fn cancel(&self) {
        let mut state = self.state.borrow_mut();
        state
            .turns
            .iter_mut()
            .for_each(|turn| turn.is_cancelled = true);
        self.interrupt();
    }

    pub fn close(&self) {
        self.cancel();
        self.child.stop();
    }

    fn interrupt(&self) {
        self.child
            .send(&lines::request(&new_id(), json!({"subtype": "interrupt"})));
    }

    fn check(&self) -> Result<(), Error> {
        self.state
            .borrow()
            .end
            .clone()
            .map_or(Ok(()), |why| Err(failure(why)))
    }

    fn ended(&self) -> Error {
        self.check().err().unwrap_or_else(Error::internal_error)
    }

    async fn follow(self: Rc<Self>, mut output: mpsc::Receiver<Output>) {
        while let Some(output) = output.recv().await {
            match output {
                Output::Line(line) => self.take(&line),
                Output::Remark(remark) => {
                    eprintln!("cordon: {}", cordon_text::printable(&remark));
                    // What is said of the settings at the start must not stay in the editor's log alone.
                    if self.state.borrow().early.is_some() {
                        self.take(&lines::notice(&remark));
                    }
                }
                Output::Ended { remarks, .. } => {
                    let mut state = self.state.borrow_mut();
                    state.end = Some(format!("the session has ended: {remarks}"));
                    state.requests.clear();
                    state
                        .questions
                        .drain()
                        .for_each(|(_, asking)| asking.abort());
                    for turn in state.turns.drain(..).filter(|turn| turn.is_cancelled) {
                        let _ = turn.reply.send(Ok("cancelled"));
                    }
                }
            }
            yield_now().await;
        }
    }

    fn take(self: &Rc<Self>, line: &Value) {
        let updates = self.state.borrow_mut().updates.of(line, &self.cwd);
        updates.into_iter().for_each(|update| self.tell(update));
        match kind(line) {
            ("control_request", _) => self.ask(line.clone()),
            ("control_cancel_request", _) => {
                let asking = self
                    .state
                    .borrow_mut()
                    .questions
                    .remove(text(&line["request_id"]));
                asking.inspect(JoinHandle::abort);
            }
            ("control_response", _) => {
                let id = text(&line["response"]["request_id"]);
                if let Some(reply) = self.state.borrow_mut().requests.remove(id) {
                    let _ = reply.send(lines::outcome(line));
                }
            }
            ("user", _) if begins_turn(line) => {
                let mut state = self.state.borrow_mut();
                if let Some(turn) = state
                    .turns
                    .iter_mut()
                    .find(|turn| line["uuid"] == turn.uuid)
                {
                    turn.has_begun = true;
                    if turn.is_cancelled {
                        self.interrupt();
                    }
                }
            }
            ("result", _) => self.end_turn(line),
            ("system", "cordon_state") => {
                self.learn("permission_mode", &line["permission_mode"]);
                self.learn("model", &line["model"]);
                if let (Some(used), Some(size)) = (
                    line["context_tokens"].as_u64(),
                    line["context_window"].as_u64(),
                ) {
                    let cost = line["cost_usd"]
                        .as_f64()
                        .map(|usd| json!({"amount": usd, "currency": "USD"}));
                    self.tell(json!({"sessionUpdate": "usage_update", "used": used, "size": size, "cost": cost}));
                }
                if line["busy"] == false {
                    self.end_turn(&Value::Null);
                }
            }
            _ => {}
        }
    }

    fn ask(self: &Rc<Self>, line: Value) {
        let (session, id) = (Rc::clone(self), text(&line["request_id"]).to_owned());
        let asking = spawn_local(async move {
            let (id, request) = (&line["request_id"], &line["request"]);
            let asker = questions::Asker {
                editor: &session.editor,
                id: &session.id,
                cwd: &session.cwd,
            };
            let response = match text(&request["subtype"]) {
                "can_use_tool" => Ok(questions::ask(&asker, request).await),
                _ => Err("the editor cannot be asked that".to_owned()),
            };
            let call = text(&request["tool_use_id"]);
            let is_allowed = response.as_ref().is_ok_and(|it| it["behavior"] == "allow");
            // A connection's question is about no call that a result will end.
            let status = match session.state.borrow().updates.running.contains_key(call) {
                true => is_allowed.then_some("in_progress"),
                false if response.is_err() => None,
                false => Some(if is_allowed { "completed" } else { "failed" }),
            };
            status.inspect(|status| session.tell(updates::progress(call, status, None)));
            session.child.send(&lines::response(id, response));
            session.state.borrow_mut().questions.remove(text(id));
        });
        self.state.borrow_mut().questions.insert(id, asking);
    }

    fn end_turn(&self, result: &Value) {
        let mut state = self.state.borrow_mut();
        for turn in state.turns.extract_if(.., |turn| turn.has_begun) {
            let _ = turn.reply.send(
                match (text(&result["subtype"]), text(&result["stop_reason"])) {
                    _ if turn.is_cancelled => Ok("cancelled"),
                    ("error_max_turns", _) => Ok("max_turn_requests"),
                    (_, "max_tokens") => Ok("max_tokens"),
                    (_, "refusal") => Ok("refusal"),
                    _ if result["is_error"] == true => {
                        let errors = items(&result["errors"]).iter().chain([&result["result"]]);
                        Err(errors
                            .filter_map(Value::as_str)
                            .collect::<Vec<_>>()
                            .join("\n"))
                    }
                    _ => Ok("end_turn"),
                },
            );
        }
    }

    /// Tells the editor if the mode or the model is a new one.
    fn learn(&self, fact: &str, value: &Value) {
        let mut state = self.state.borrow_mut();
        let known = state
            .facts
            .get_mut("cordon")
            .and_then(|own| own.get_mut(fact));
        let Some(known) = known.filter(|known| value.is_string() && *known != value) else {
            return;
        };
        *known = value.clone();
        drop(state);
        if fact == "permission_mode" {
            self.tell(json!({"sessionUpdate": "current_mode_update", "currentModeId": value}));
        }
        let options = &self.settings()["configOptions"];
        self.tell(json!({"sessionUpdate": "config_option_update", "configOptions": options}));
    }

    fn tell(&self, update: Value) {
        match &mut self.state.borrow_mut().early {
            Some(early) => early.push(update),
            None => self.notify(update),
        }
    }

    /// What does not fit the protocol's types is not sent. The model chooses much of it.
    fn notify(&self, update: Value) {
        let notification = json!({"sessionId": self.id, "update": update});
        match serde_json::from_value::<SessionNotification>(notification) {
            Ok(notification) => drop(self.editor.send_notification(notification)),
            Err(error) => eprintln!(
                "cordon: an update is left out: {}",
                cordon_text::printable(error.to_string())
            ),
        }
    }
}
