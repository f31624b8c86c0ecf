//! The client's `control_request`s. The supervisor answers what bears on rights and on the user's
//! files, and the loop all else.

use anyhow::bail;
use cordon_protocol::agent::Order;
use cordon_protocol::approval;
use cordon_protocol::frontend::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use super::restrictions::{self, Unenforceable};
use super::{Answer, Host, Work};

/// Requests that have no answer yet.
const MOST_PENDING: usize = 64;

pub struct Pending {
    /// The client's.
    id: Value,
    then: Then,
}

/// What is left to do when the answer comes.
pub enum Then {
    Respond,
    /// A failure ends the session, since the client may go on as if this request held.
    Restrict(String),
    /// With what the supervisor has added to the response.
    Initialize(Value),
    Model {
        model: String,
        via: String,
    },
    Turns,
    /// With the conversation's id.
    Resume(String),
    Rewind {
        turn: String,
        files: bool,
        conversation: bool,
    },
    /// With the command. The loop has no say in this one.
    Shell(String),
}

pub fn text<'a>(request: &'a Value, member: &str) -> &'a str {
    request[member].as_str().unwrap_or_default()
}

impl Host<'_> {
    pub(super) fn take_request(&mut self, id: Value, request: &Value) -> anyhow::Result<()> {
        let served = self.serve(&id, request);
        match served {
            Ok(None) => {}
            Ok(Some(body)) => self.respond(&id, Ok(body)),
            Err(error) => {
                self.respond(&id, Err(format!("{error:#}")));
                if error.is::<Unenforceable>() {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Gives the response's body, unless that comes later.
    fn serve(&mut self, id: &Value, request: &Value) -> anyhow::Result<Option<Value>> {
        let (subtype, via) = (text(request, "subtype"), self.via(request));
        restrictions::check_request(request)?;
        let then = match subtype {
            "initialize" => {
                let then = Then::Initialize(self.initialize(request)?);
                let mut bare = request.clone();
                if let Some(members) = bare.as_object_mut() {
                    members.retain(|name, _| !super::servers::MEMBERS.contains(&name.as_str()));
                }
                return self.forward(id, bare, then).map(|()| None);
            }
            "mcp_set_servers" => {
                let request = self.set_servers(request)?;
                return self.forward(id, request, Then::Respond).map(|()| None);
            }
            "interrupt" => return Ok(Some(self.interrupt_for(request))),
            "end_session" => return self.end().map(|()| Some(json!({}))),
            "cancel_async_message" => {
                let cancelled = self.cancel_queued(|uuid| uuid == text(request, "message_uuid"));
                return Ok(Some(json!({"cancelled": !cancelled.is_empty()})));
            }
            "set_permission_mode" => {
                self.change_mode(text(request, "mode"), &via)?
                    .map_err(anyhow::Error::msg)?;
                return Ok(Some(json!({"mode": self.description.mode})));
            }
            "set_model" => {
                let model = request["model"].as_str().unwrap_or("default").to_owned();
                self.session.request(&Request::MayChangeModel {
                    model: model.clone(),
                    via: via.clone(),
                })?;
                Then::Model { model, via }
            }
            "mcp_toggle" if request["enabled"] != true => Then::Restrict(subtype.to_owned()),
            "cordon_policy" => {
                return Ok(Some(
                    json!({"text": self.session.request(&Request::Policy)?}),
                ));
            }
            "cordon_diff" => {
                let turn = request["turn"].as_str().map(str::to_owned);
                return Ok(Some(
                    json!({"diff": self.session.request(&Request::Diff(turn))?}),
                ));
            }
            "cordon_grant" => return self.grant(request, via).map(Some),
            "cordon_conversations" => return self.conversations().map(Some),
            "cordon_turns" => Then::Turns,
            "cordon_shell" => {
                return self
                    .start_shell(id, text(request, "command"))
                    .map(|()| None);
            }
            "cordon_new" | "cordon_resume" | "cordon_rewind" | "rewind_files" => {
                return self
                    .enqueue(Work::Request(id.clone(), request.clone()))
                    .map(|()| None);
            }
            _ => Then::Respond,
        };
        self.forward(id, request.clone(), then).map(|()| None)
    }

    /// Gives what the response says of the members that were taken.
    fn initialize(&mut self, request: &Value) -> anyhow::Result<Value> {
        let unfollowed = restrictions::check_initialize(request, self.session.first_request())?;
        let applied = self
            .session
            .ask(&Request::Initialize(restrictions::supervisors_part(
                request,
            )));
        let mut applied: Value = applied.map_err(|why| Unenforceable(format!("{why:#}")))?;
        self.add_servers(request)?;
        if request["mcpServers"].is_object() {
            applied["mcp_servers_applied"] = true.into();
        }
        self.session.begin(request);
        if request["cordon"]["interactive"] == true && !self.is_interactive {
            self.is_interactive = true;
            self.session.request(&Request::Watch)?;
        }
        for member in unfollowed {
            self.notice(&format!(
                "{member} in the initialize request is not supported, and is left out"
            ));
        }
        Ok(applied)
    }

    fn interrupt_for(&mut self, request: &Value) -> Value {
        self.interrupt();
        let cancelled = self.cancel_queued(|_| request["cancel_queued"] == true);
        let queued = self.queue.iter().filter_map(|work| match work {
            Work::Prompt(prompt) => Some(&prompt.uuid),
            _ => None,
        });
        json!({"still_queued": queued.collect::<Vec<_>>(), "cancelled": cancelled})
    }

    /// Gives the uuids of the prompts that it takes out of the queue.
    fn cancel_queued(&mut self, is_meant: impl Fn(&str) -> bool) -> Vec<String> {
        let mut cancelled = Vec::new();
        self.queue.retain(|work| match work {
            Work::Prompt(prompt) if is_meant(&prompt.uuid) => {
                cancelled.push(prompt.uuid.clone());
                false
            }
            _ => true,
        });
        cancelled
    }

    /// The inner error is a refusal. To refuse a mode that is stricter in any way ends the session.
    pub(super) fn change_mode(
        &mut self,
        mode: &str,
        via: &str,
    ) -> anyhow::Result<Result<(), String>> {
        let (mode, via) = (mode.to_owned(), via.to_owned());
        let changed = self.session.request(&Request::SetMode {
            mode: mode.clone(),
            via,
        });
        self.refresh_description()?;
        match changed {
            Err(why)
                if !self.is_interactive
                    && restrictions::tightens(&mode, &self.description.mode) =>
            {
                bail!(Unenforceable(format!("the mode {mode} ({why})")))
            }
            changed => Ok(changed.map(drop).map_err(|why| why.to_string())),
        }
    }

    fn grant(&mut self, request: &Value, via: String) -> anyhow::Result<Value> {
        let lasts = Option::<approval::Answer>::deserialize(&request["lasts"])?;
        let granted = self.session.request(&Request::Grant {
            refusal: text(request, "id").to_owned(),
            lasts: lasts.unwrap_or(approval::Answer::Session),
            via,
        })?;
        let note = format!("The user has lifted a refusal: commands may now {granted}.");
        self.queue.push_front(Work::Note(note));
        Ok(json!({"granted": granted}))
    }

    /// Has the loop answer.
    pub(super) fn forward(&mut self, id: &Value, request: Value, then: Then) -> anyhow::Result<()> {
        let id = self.await_answer(id, then)?;
        self.session.begin(&Value::Null);
        self.session.order(&Order::Control { id, request });
        Ok(())
    }

    /// Gives the number under which the answer must come.
    pub(super) fn await_answer(&mut self, id: &Value, then: Then) -> anyhow::Result<u64> {
        if self.pending.len() >= MOST_PENDING && !matches!(then, Then::Restrict(_)) {
            bail!("{MOST_PENDING} requests are waiting already");
        }
        self.last_pending += 1;
        self.pending.insert(
            self.last_pending,
            Pending {
                id: id.clone(),
                then,
            },
        );
        Ok(self.last_pending)
    }

    pub(super) fn abandon(&mut self, number: u64) {
        if let Some(Pending { id, .. }) = self.pending.remove(&number) {
            self.respond(&id, Err("the session is ending".to_owned()));
        }
    }

    pub(super) fn conclude_for_the_loop(
        &mut self,
        number: u64,
        answer: Answer,
    ) -> anyhow::Result<()> {
        match self.pending.get(&number).map(|pending| &pending.then) {
            Some(Then::Shell(_)) => Ok(()),
            _ if answer.as_ref().is_ok_and(|body| !body.is_object()) => {
                self.conclude(number, Err("the loop's answer is no object".to_owned()))
            }
            _ => self.conclude(number, answer),
        }
    }

    pub(super) fn conclude(&mut self, number: u64, answer: Answer) -> anyhow::Result<()> {
        let Some(Pending { id, then }) = self.pending.remove(&number) else {
            return Ok(());
        };
        let answer = match (then, answer) {
            (Then::Restrict(subtype), Err(why)) if !self.is_interactive => {
                self.respond(&id, Err(why.clone()));
                bail!(Unenforceable(format!("the request {subtype} ({why})")));
            }
            (Then::Model { model, via }, answer) => {
                let refusal = answer.as_ref().err().cloned();
                self.session.request(&Request::ModelChanged {
                    model,
                    via,
                    refusal,
                })?;
                answer
            }
            (Then::Initialize(applied), Ok(body)) => Ok(self.introduce(body, applied)),
            (Then::Resume(conversation), Ok(_)) => return self.finish_resume(&id, conversation),
            (Then::Turns, Ok(body)) => self.add_files(body).map_err(|why| format!("{why:#}")),
            (
                Then::Rewind {
                    turn,
                    files,
                    conversation,
                },
                Ok(body),
            ) => {
                let rewound = self.finish_rewind(body, turn, files, conversation);
                rewound.map_err(|why| format!("{why:#}"))
            }
            (Then::Shell(command), answer) => self.finish_shell(&command, answer),
            (_, answer) => answer,
        };
        self.respond(&id, answer);
        Ok(())
    }
}
