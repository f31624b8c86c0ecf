//! The built-in agent's methods for skills, and for the events that only the supervisor sees.

use cordon_protocol::control::Role;
use serde_json::json;

use super::{Call, Method, RpcResult};

#[rustfmt::skip]
pub(super) const METHODS: &[Method] = &[
    Method::quick("agent.skills", Role::Agent, screen),
    Method::quick("agent.useSkill", Role::Agent, use_skill),
    Method::quick("agent.endSkills", Role::Agent, end_skills),
    Method::quick("agent.changes", Role::Agent, changes),
];

fn screen(mut call: Call) -> RpcResult {
    call.params = call.params["skills"].take();
    let all = call.params()?;
    Ok(json!(call.live.screen_skills(all)?))
}

fn use_skill(call: Call) -> RpcResult {
    let name = call.params["name"].as_str().unwrap_or_default();
    Ok(json!(call.live.use_skill(name)))
}

fn end_skills(call: Call) -> RpcResult {
    call.live.end_skills();
    Ok(json!({}))
}

/// The events about files since the last call, and whether a hook has a say in what is shown.
fn changes(call: Call) -> RpcResult {
    let (live, context) = (&call.live, call.live.context());
    let events = live
        .built_in()
        .map(|it| it.hook_state.changes(&context, &live.layers.places));
    let mut hooks = context.policy.hooks.all.iter();
    let displays = hooks.any(|hook| hook.event.name == "MessageDisplay");
    Ok(json!({"events": events, "displays": displays}))
}
