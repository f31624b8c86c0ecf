//! Answers the client's control requests that are the loop's business.
//!
//! Each subtype has one line in [`handler`], which also says when it is served.

use std::sync::mpsc::Receiver;
use std::thread::Scope;

use cordon_protocol::agent::News;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::conversation::Conversation;
use crate::session::Session;
use crate::{lock, text};

/// The response's body, or why there is none.
pub type Answer = Result<Value, String>;

#[derive(Clone, Copy)]
pub enum Handler {
    /// At once, also during a turn, in the order of the requests. It must not wait for anything.
    Quick(fn(&Session, &Value) -> Answer),
    /// At once, on a thread of its own.
    Waiting(fn(&Session, &Value) -> Answer),
    /// Between turns.
    Idle(fn(&Agent<'_>, &mut Conversation, &Value) -> Answer),
}

pub fn handler(request: &Value) -> Handler {
    match text(&request["subtype"]) {
        "cordon_cost" => Handler::Quick(cost),
        "cordon_agents" => Handler::Quick(agents),
        "stop_task" => Handler::Waiting(stop_task),
        "get_context_usage" => Handler::Idle(context_usage),
        "set_model" => Handler::Waiting(set_model),
        _ => Handler::Quick(unknown),
    }
}

/// Serves the requests that do not wait for a turn's end, until the front end has gone.
pub fn serve<'s>(scope: &'s Scope<'s, '_>, session: &'s Session, requests: Receiver<(u64, Value)>) {
    let reply = |id, result| session.frontend.tell(News::Controlled { id, result });
    scope.spawn(move || {
        for (id, request) in requests {
            match handler(&request) {
                Handler::Quick(answer) => reply(id, answer(session, &request)),
                Handler::Waiting(answer) => {
                    scope.spawn(move || reply(id, answer(session, &request)));
                }
                Handler::Idle(_) => {}
            }
        }
    });
}

fn unknown(_: &Session, request: &Value) -> Answer {
    let subtype = text(&request["subtype"]);
    Err(format!("Cordon does not offer the request {subtype}"))
}

fn agents(session: &Session, _: &Value) -> Answer {
    let kinds = session
        .subagents
        .iter()
        .map(|(name, kind)| kind.describe(name));
    Ok(json!({"agents": kinds.collect::<Value>(), "running": session.team.list()}))
}

/// A sub-agent, or a command in the background.
fn stop_task(session: &Session, request: &Value) -> Answer {
    let id = text(&request["task_id"]);
    let stopped = match id.parse::<u64>() {
        Ok(id) => session
            .supervisor
            .call::<Value>(
                "command.signal",
                json!({"id": id, "signal": libc::SIGKILL}),
                &Default::default(),
            )
            .map(drop),
        Err(_) => session.team.stop(id),
    };
    stopped
        .map(|()| json!({}))
        .map_err(|error| error.to_string())
}

fn cost(session: &Session, _: &Value) -> Answer {
    Ok(json!({"text": lock(&session.api.ledger).to_string()}))
}

fn context_usage(_: &Agent<'_>, conversation: &mut Conversation, _: &Value) -> Answer {
    Ok(json!({"totalTokens": conversation.tokens()}))
}

pub fn set_model(session: &Session, request: &Value) -> Answer {
    let name = request["model"].as_str().filter(|name| *name != "default");
    lock(&session.current).model = name.map(str::to_owned);
    Ok(json!({}))
}
