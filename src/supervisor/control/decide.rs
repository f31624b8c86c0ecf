//! `policy.decide`: what the policy says of an action, without doing it.

use std::path::PathBuf;

use cordon_policy::network::Host;
use cordon_policy::tools::{Opinions, Ruling};
use cordon_policy::{Access, Decision, Rule};
use cordon_protocol::control::Fault;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, RpcResult};
use crate::Context;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase", deny_unknown_fields)]
enum Query {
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
        #[serde(rename = "toolUseId")]
        id: Option<String>,
    },
}

pub fn decide(mut call: Call) -> RpcResult {
    call.live.refresh();
    let context = call.live.context();
    match call.params()? {
        Query::Read { path } => file(&context, Access::Read, path),
        Query::Write { path } => file(&context, Access::Write, path),
        Query::Tool {
            tool,
            input,
            cwd,
            id,
        } => {
            let tool_use = call.live.parsing.tool_use(id.as_deref(), &tool, &input);
            let cwd = call.directory(cwd.as_deref());
            let ruling =
                context
                    .policy
                    .authorize(&tool_use, &context.situation(&cwd), &Opinions::default());
            Ok(tool_result(&ruling.map_err(Fault::params)?))
        }
        Query::Net { host } => {
            let (host, port) = Host::with_port(&host).map_err(Fault::params)?;
            let network = &context.policy.network;
            let verdict = network.decide(&host, port);
            let remedy = (!verdict.allowed()).then(|| network.remedy(&host, port, verdict));
            Ok(result(verdict.decision, verdict.rule, remedy))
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
        true => result(Decision::Allow, verdict.rule, None),
        false => {
            let remedy = context.policy.remedy(access, &path);
            result(Decision::Deny, verdict.rule, Some(remedy))
        }
    })
}

pub(super) fn tool_result(ruling: &Ruling) -> Value {
    let mut result = result(ruling.decision, &ruling.rule, None);
    if let Some(is_confined) = ruling.is_confined() {
        result["sandboxed"] = is_confined.into();
    }
    result
}

/// The members are named as in the log.
pub(super) fn result(decision: Decision, rule: &Rule, remedy: Option<String>) -> Value {
    let mut result = json!({
        "decision": decision,
        "rule": rule.to_string(),
        "source": rule.origin.to_string(),
        "layer": rule.origin.layer,
    });
    if let Some(remedy) = remedy {
        result["remedy"] = remedy.into();
    }
    result
}
