//! The methods that only the built-in agent has. They are no part of the public protocol.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context as _;
use cordon_audit::{Event, Kind};
use cordon_hooks::Ending;
use cordon_policy::hooks::Judge;
use cordon_policy::tools::{Mode, host_and_port};
use cordon_policy::{Decision, Rule};
use cordon_protocol::Channel;
use cordon_protocol::agent::{Link, Screened};
use cordon_protocol::approval::{self, Subject, ToolCall};
use cordon_protocol::control::{Fault, Role};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Method, Peer, RpcResult, lock};
use crate::Live;
use crate::builtin::{BuiltIn, relay};

#[rustfmt::skip]
pub(super) const METHODS: &[Method] = &[
    Method::quick("agent.attach", Role::Agent, attach),
    Method::quick("agent.http", Role::Agent, http),
    Method::quick("agent.serve", Role::Agent, serve),
    Method::quick("agent.stopServer", Role::Agent, stop_server),
    Method::quick("agent.servers", Role::Agent, servers),
    Method::quick("agent.screen", Role::Agent, screen),
    Method::quick("agent.screens", Role::Agent, screens),
    Method::quick("agent.save", Role::Agent, save),
    Method::quick("agent.objection", Role::Agent, objection),
    Method::quick("agent.tightenMode", Role::Agent, tighten_mode),
    Method::waiting("agent.leavePlan", Role::Agent, leave_plan),
    Method::quick("hooks.answer", Role::Agent, answer_hook),
];

pub(super) fn state(live: &Live) -> Result<&BuiltIn, Fault> {
    live.built_in()
        .ok_or_else(|| Fault::new(Fault::FORBIDDEN, "only the built-in agent may call this"))
}

fn descriptors<const N: usize>(call: &mut Call) -> Result<[OwnedFd; N], Fault> {
    let passed = std::mem::take(&mut call.descriptors).try_into();
    passed.map_err(|_| Fault::params(format!("pass {N} descriptors")))
}

pub(super) fn text<'a>(call: &'a Call, member: &str) -> &'a str {
    call.params[member].as_str().unwrap_or_default()
}

/// Takes the line to the loop.
fn attach(mut call: Call) -> RpcResult {
    let [line] = descriptors(&mut call)?;
    let welcome = lock(&state(&call.live)?.welcome).take();
    welcome.context("the loop is attached already")?(Link(line.into()));
    Ok(json!({}))
}

/// Serves one HTTP request on the channel that is passed.
fn http(mut call: Call) -> RpcResult {
    let [channel] = descriptors(&mut call)?;
    let relay = move || {
        state(&call.live)
            .map(|built_in| relay::serve(&call.live, built_in, &Channel::from(channel)))
    };
    std::thread::Builder::new()
        .spawn(relay)
        .context("cannot start a thread")?;
    Ok(json!({}))
}

/// Starts an MCP server in a sandbox of its own. It ends with the session.
fn serve(mut call: Call) -> RpcResult {
    let stdio = descriptors(&mut call)?;
    let server = state(&call.live)?.servers.find(text(&call, "name"))?;
    Ok(json!({"id": server.start(&call.live, stdio)?}))
}

fn stop_server(call: Call) -> RpcResult {
    state(&call.live)?.servers.find(text(&call, "name"))?.stop();
    Ok(json!({}))
}

/// The MCP servers as they are now. Only the client can change which there are.
fn servers(call: Call) -> RpcResult {
    Ok(json!(state(&call.live)?.servers.for_the_loop()))
}

/// The mode, and which of some tools and URLs the policy rules out altogether.
fn screen(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    struct Params {
        tools: Vec<String>,
        urls: Vec<String>,
    }
    let Params {
        mut tools,
        mut urls,
    } = call.params()?;
    call.live.refresh();
    let policy = &call.live.context().policy;
    tools.retain(|tool| policy.tools.denies_altogether(tool));
    urls.retain(|url| host_and_port(url).is_none_or(|site| policy.denies_site(url, &site)));
    Ok(json!(Screened {
        mode: policy.tools.mode.name().to_owned(),
        denied: [tools, urls].concat()
    }))
}

/// The rules for what a search that starts at a path must pass over.
fn screens(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    struct Params {
        start: PathBuf,
    }
    let Params { start } = call.params()?;
    let start = call.context().resolve(&start);
    // JSON cannot hold their maps.
    let encoded = postcard::to_stdvec(&call.live.context().policy.screens(&start));
    Ok(json!(hex::encode(
        encoded.context("cannot encode the rules")?
    )))
}

fn save(call: Call) -> RpcResult {
    let path = state(&call.live)?
        .save(text(&call, "text"), call.params["path"].as_str())
        .context("cannot save the output")?;
    Ok(json!(path.to_string_lossy()))
}

fn objection(call: Call) -> RpcResult {
    Ok(json!(
        lock(&state(&call.live)?.objections).remove(text(&call, "toolUseId"))
    ))
}

/// The loop is not believed, so on its word alone the mode only becomes stricter.
fn tighten_mode(call: Call) -> RpcResult {
    state(&call.live)?;
    let mode = Mode::named(text(&call, "mode")).ok_or_else(|| Fault::params("no such mode"))?;
    let now = call.live.context().policy.tools.mode;
    let changed = match mode.is_as_strict_as(now) {
        true => call.live.set_mode(mode, "the agent"),
        false => {
            let why = format!(
                "only the user can go from {} to {}",
                now.name(),
                mode.name()
            );
            let rule = Rule::built_in("protected", "the agent can only tighten the mode");
            call.live.log.record(Event {
                operation: Some("permission mode".to_owned()),
                detail: Some(why.clone()),
                ..Event::new(Kind::Policy, Decision::Deny, rule)
            });
            Err(why)
        }
    };
    changed.map_err(|why| Fault::new(Fault::REFUSED, why))?;
    Ok(json!({}))
}

/// Shows a person the plan, and ends plan mode if they accept it.
fn leave_plan(call: Call) -> RpcResult {
    const TOOL: &str = "ExitPlanMode";
    let (live, context) = (&call.live, call.live.context());
    let tools = &context.policy.tools;
    if tools.mode != Mode::Plan {
        return Err(Fault::params("this session is not in plan mode"));
    }
    let rule = tools
        .mode_rule
        .clone()
        .unwrap_or(Rule::built_in("permissions.defaultMode", "plan"));
    let subject = Subject::Tool {
        tool: TOOL.to_owned(),
        target: None,
    };
    let told = ToolCall {
        tool: TOOL.to_owned(),
        input: call.params["input"].clone(),
        tool_use_id: Some(text(&call, "toolUseId").to_owned()),
        diff: None,
        reason: None,
    };
    let asked = match live.mode_after_plan() {
        Some(next) => {
            super::approvals::ask(&call, subject, &rule, approval::Answer::Once, Some(told))
                .and_then(|_| match live.context().policy.tools.mode {
                    Mode::Plan => live.set_mode(next, "the one who accepted the plan"),
                    // They have chosen the next mode themselves.
                    _ => Ok(()),
                })
        }
        None => Err("the managed settings have set it".to_owned()),
    };
    if let Err(why) = asked {
        live.log.record(Event {
            operation: Some(TOOL.to_owned()),
            detail: Some(why.clone()),
            ..Event::new(Kind::Permission, Decision::Deny, rule)
        });
        return Err(Fault::new(
            Fault::REFUSED,
            format!("plan mode goes on: {why}"),
        ));
    }
    Ok(json!({}))
}

/// Has the agent put a hook's question to the model.
pub fn ask_model(
    live: &Live,
    peer: &Peer,
    id: u64,
    judge: &Judge,
    input: &str,
    time: Duration,
) -> Ending {
    let Some(built_in) = live.built_in() else {
        return Ending::Unsupported("only `cordon agent` runs hooks that need a model".to_owned());
    };
    let prompt = match judge.prompt.contains("$ARGUMENTS") {
        true => judge.prompt.replace("$ARGUMENTS", input.trim_end()),
        false => format!("{}\n\n{input}", judge.prompt),
    };
    let (sender, answer) = mpsc::channel();
    lock(&built_in.judgements).insert(id, sender.clone());
    let _watch = peer.on_leaving(move || {
        drop(sender.send(Ending::Failed(
            "the agent no longer waits for it".to_owned(),
        )))
    });
    let asked = json!({"id": id, "prompt": prompt, "model": judge.model, "hasTools": judge.has_tools, "timeoutMs": time.as_millis()});
    peer.notify("hooks.asked", &asked);
    let ending = answer.recv_timeout(time).unwrap_or(Ending::TimedOut);
    lock(&built_in.judgements).remove(&id);
    ending
}

/// The model's `ok` only lets the work go on. It allows nothing that would need a person.
fn answer_hook(call: Call) -> RpcResult {
    let reason = text(&call, "reason");
    let ending = match call.params["ok"] {
        Value::Bool(true) => Ending::Answered(Vec::new()),
        Value::Bool(false) => Ending::Answered(
            json!({"decision": "block", "reason": reason})
                .to_string()
                .into(),
        ),
        _ if call.params["unreadable"] == true => Ending::Unreadable(reason.to_owned()),
        _ => Ending::Failed(reason.to_owned()),
    };
    let waiting = call.params["id"]
        .as_u64()
        .and_then(|id| lock(&state(&call.live).ok()?.judgements).remove(&id));
    let _ = waiting
        .ok_or_else(|| Fault::new(Fault::NOT_FOUND, "no such hook is waiting"))?
        .send(ending);
    Ok(json!({}))
}
