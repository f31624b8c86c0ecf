//! The built-in agent's methods for its plan, its tasks, `Config`, its members' drafts and diagnostics.

use anyhow::Context as _;
use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_protocol::control::{Fault, Role};
use cordon_text::printable;
use serde_json::json;

use super::builtin::{state, text};
use super::{Call, Method, RpcResult};
use crate::builtin::papers::Paper;

#[rustfmt::skip]
pub(super) const METHODS: &[Method] = &[
    Method::quick("agent.plan", Role::Agent, |call| paper(&call, Paper::Plan)),
    Method::quick("agent.tasks", Role::Agent, |call| paper(&call, Paper::Tasks)),
    Method::quick("agent.setting", Role::Agent, setting),
    Method::quick("agent.maySet", Role::Agent, may_set),
    Method::quick("agent.diagnostic", Role::Agent, diagnostic),
    Method::waiting("agent.openDraft", Role::Agent, open_draft),
    Method::quick("agent.inDraft", Role::Agent, in_draft),
    Method::waiting("agent.closeDraft", Role::Agent, close_draft),
];

/// What `Config` may set. The models' allow lists and `agent.tightenMode` judge the values.
const SETTABLE: [&str; 2] = ["model", "permissions.defaultMode"];
/// What it may read besides: rules that a refusal would name anyway, and nothing that can hold a secret.
const READABLE: [&str; 13] = [
    "availableModels",
    "editorMode",
    "permissions.additionalDirectories",
    "permissions.allow",
    "permissions.ask",
    "permissions.deny",
    "sandbox.allowUnsandboxedCommands",
    "sandbox.filesystem.allowRead",
    "sandbox.filesystem.allowWrite",
    "sandbox.filesystem.denyRead",
    "sandbox.filesystem.denyWrite",
    "sandbox.network.allowedDomains",
    "sandbox.network.deniedDomains",
];

/// Writes `text` if it is given, and otherwise reads.
fn paper(call: &Call, paper: Paper) -> RpcResult {
    let built_in = state(&call.live)?;
    Ok(match call.params["text"].as_str() {
        Some(text) => json!(
            built_in
                .write_paper(paper, text)
                .context("cannot save it")?
        ),
        None => json!(built_in.read_paper(paper).context("cannot read it")?),
    })
}

/// The values in force, of every layer.
fn setting(call: Call) -> RpcResult {
    let name = text(&call, "setting");
    if !READABLE.contains(&name) {
        let known = [&SETTABLE[..], &READABLE].concat().join(", ");
        return Err(Fault::params(format!(
            "Config reads only these settings: {known}"
        )));
    }
    call.live.refresh();
    let context = call.live.context();
    let values = context
        .settings
        .merged
        .list(name)
        .map(|setting| setting.node.to_json());
    Ok(values.collect())
}

fn may_set(call: Call) -> RpcResult {
    let name = text(&call, "setting");
    call.live.refresh();
    let context = call.live.context();
    let (rule, remedy) = match context.settings.merged.locks.on("model") {
        Some(lock) if name == "model" => (lock.clone(), "An administrator has locked it"),
        _ if SETTABLE.contains(&name) => return Ok(json!({})),
        _ => {
            let why = "Config sets only the model, and a stricter permissions.defaultMode";
            (
                Rule::built_in("protected", why),
                "The user can edit their settings",
            )
        }
    };
    let message = format!("cordon: refused to set {name:.200}, by {rule}. {remedy}");
    call.live.log.record(Event {
        operation: Some("Config".to_owned()),
        detail: Some(format!("{name:.200}")),
        ..Event::new(Kind::Permission, Decision::Deny, rule)
    });
    Err(Fault::new(Fault::REFUSED, printable(message)))
}

fn diagnostic(mut call: Call) -> RpcResult {
    let line = call.params()?;
    let file = state(&call.live)?.diagnostics.as_ref();
    file.context("there is no diagnostics file")?.add(line)?;
    Ok(json!({}))
}

fn open_draft(call: Call) -> RpcResult {
    call.live.open_annex(text(&call, "name"))?;
    Ok(json!({}))
}

/// The connection's later calls are for this draft.
fn in_draft(call: Call) -> RpcResult {
    let annex = call.live.annexes.find(text(&call, "name"))?;
    call.peer
        .annex
        .set(annex)
        .ok()
        .context("this connection has a draft already")?;
    Ok(json!({}))
}

/// Says whether the draft holds any change.
fn close_draft(call: Call) -> RpcResult {
    Ok(call.live.close_annex(text(&call, "name"))?.into())
}
