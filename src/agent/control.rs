//! Answers the client's control requests that are the loop's business.
//!
//! Each subtype has one line in [`handler`], which also says when it is served.

use std::os::fd::OwnedFd;
use std::sync::mpsc::Receiver;
use std::thread::Scope;

use cordon_protocol::agent::News;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::conversation::Conversation;
use crate::frontend::Answer;
use crate::session::Session;
use crate::{client, history, lock, mentions, text, watch};

#[derive(Clone, Copy)]
pub enum Handler {
    /// At once, also during a turn, in the order of the requests. It must not wait for anything.
    Quick(fn(&Session, &Value) -> Answer),
    /// At once, on a thread of its own.
    Waiting(fn(&Session, &Value) -> Answer),
    /// Between turns.
    Idle(fn(&Agent<'_>, &mut Conversation, &Value) -> Answer),
    /// Between turns, with the file that has come with the request.
    WithFile(fn(Option<OwnedFd>, &Value) -> Answer),
}

pub fn handler(request: &Value) -> Handler {
    match text(&request["subtype"]) {
        "cordon_cost" => Handler::Quick(cost),
        "cordon_agents" => Handler::Quick(agents),
        "stop_task" => Handler::Waiting(stop_task),
        "initialize" => Handler::Quick(client::initialize),
        "refresh_mode" => Handler::Quick(refresh_mode),
        "get_context_usage" => Handler::Quick(client::context_usage),
        "cordon_background" | "background_tasks" => Handler::Quick(watch::background),
        "reload_skills" => Handler::Waiting(reload_skills),
        "cordon_files" => Handler::Waiting(mentions::complete),
        "cordon_turns" => Handler::Waiting(history::turns),
        "cordon_history" => Handler::Waiting(history::lines),
        "cordon_rewind" => Handler::Idle(history::rewind),
        "check_transcript" => Handler::WithFile(history::check),
        "set_max_thinking_tokens" => Handler::Quick(set_thinking_tokens),
        "set_model" => Handler::Quick(set_users_model),
        "mcp_message" => Handler::Quick(server_message),
        "mcp_reconnect" | "mcp_set_servers" | "mcp_status" | "mcp_toggle" => {
            Handler::Waiting(servers)
        }
        _ => Handler::Quick(unknown),
    }
}

pub fn waits_for_idle(request: &Value) -> bool {
    matches!(handler(request), Handler::Idle(_) | Handler::WithFile(_))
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
                Handler::Idle(_) | Handler::WithFile(_) => {}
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

fn reload_skills(session: &Session, _: &Value) -> Answer {
    session
        .reload_skills()
        .map_err(|error| format!("{error:#}"))?;
    Ok(json!({"skills": session.commands.list()}))
}

fn servers(session: &Session, request: &Value) -> Answer {
    let answer = session.servers.answer(request);
    let published = session.servers.publish(|| crate::tools::refresh(session));
    published.and(answer).map_err(|error| format!("{error:#}"))
}

fn server_message(session: &Session, request: &Value) -> Answer {
    let delivered = session.servers.deliver(request);
    delivered.map_err(|error| format!("{error:#}"))
}

fn cost(session: &Session, _: &Value) -> Answer {
    Ok(json!({"text": lock(&session.api.ledger).to_string()}))
}

fn refresh_mode(session: &Session, _: &Value) -> Answer {
    let mode = session.refresh_mode().map_err(|error| error.to_string())?;
    Ok(json!({"mode": mode}))
}

fn set_users_model(session: &Session, request: &Value) -> Answer {
    let answer = set_model(session, request)?;
    let mut current = lock(&session.current);
    current.users_model = current.model.clone();
    Ok(answer)
}

pub fn set_model(session: &Session, request: &Value) -> Answer {
    let name = request["model"].as_str().filter(|name| *name != "default");
    let catalog = &session.api.catalog;
    let checked = name.map_or(Ok(()), |name| catalog.check(&catalog.resolve(name)));
    checked.map_err(|refusal| refusal.to_string())?;
    lock(&session.current).model = name.map(str::to_owned);
    session.tell_state();
    Ok(json!({}))
}

fn set_thinking_tokens(session: &Session, request: &Value) -> Answer {
    let tokens = serde_json::from_value(request["max_thinking_tokens"].clone());
    let tokens = tokens.map_err(|_| "max_thinking_tokens must be a whole number, or null")?;
    session.api.set_thinking_tokens(tokens);
    Ok(json!({}))
}
