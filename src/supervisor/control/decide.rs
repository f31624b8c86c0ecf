//! `policy.decide`: what the policy says of an action, without doing it.

use std::path::PathBuf;

use cordon_policy::network::Host;
use cordon_policy::{Access, Decision, Rule, tools};
use cordon_protocol::control::Fault;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, RpcResult};
use crate::Context;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase", deny_unknown_fields)]
enum Question {
    Read {
        path: PathBuf,
    },
    Write {
        path: PathBuf,
    },
    Net {
        host: String,
    },
    Tool {
        tool: String,
        input: Value,
        cwd: Option<PathBuf>,
    },
}

pub fn decide(mut call: Call) -> RpcResult {
    call.live.refresh();
    let context = call.live.context();
    match call.params()? {
        Question::Read { path } => file(&context, Access::Read, path),
        Question::Write { path } => file(&context, Access::Write, path),
        Question::Tool { tool, input, cwd } => {
            let answer =
                context.decide_tool(&tool, &input, &context.cwd.join(cwd.unwrap_or_default()));
            Ok(tool_answer(&answer.map_err(Fault::params)?))
        }
        Question::Net { host } => {
            let (host, port) = Host::with_port(&host).map_err(Fault::params)?;
            let network = &context.policy.network;
            let verdict = network.decide(&host, port);
            let remedy = (!verdict.allowed()).then(|| network.remedy(&host, port, verdict));
            Ok(answer(verdict.decision, verdict.rule, remedy))
        }
    }
}

fn file(context: &Context, access: Access, path: PathBuf) -> RpcResult {
    if path.as_os_str().len() >= libc::PATH_MAX as usize {
        return Err(Fault::params("the path is too long"));
    }
    let view = context.view();
    let (path, verdict) = context.decide_path(&view, access, &context.cwd.join(path));
    Ok(match verdict.allowed {
        true => answer(Decision::Allow, verdict.rule, None),
        false => {
            let remedy = context.policy.remedy(access, &path);
            answer(Decision::Deny, verdict.rule, Some(remedy))
        }
    })
}

pub(super) fn tool_answer(decided: &tools::Answer) -> Value {
    let mut answer = answer(decided.decision, &decided.rule, None);
    if let Some(is_confined) = decided.is_confined {
        answer["sandboxed"] = is_confined.into();
    }
    answer
}

/// The members are named as in the log.
pub(super) fn answer(decision: Decision, rule: &Rule, remedy: Option<String>) -> Value {
    let mut answer = json!({
        "decision": decision,
        "rule": rule.to_string(),
        "source": rule.origin.to_string(),
        "layer": rule.origin.layer,
    });
    if let Some(remedy) = remedy {
        answer["remedy"] = remedy.into();
    }
    answer
}
