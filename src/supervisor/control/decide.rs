//! `policy.decide`: what the policy says of an action, without doing it.

use std::path::PathBuf;

use cordon_policy::network::Host;
use cordon_policy::tools::{Mode, Opinions, Ruling};
use cordon_policy::{Access, Decision, Layer, Rule};
use cordon_protocol::control::Fault;
use cordon_settings::{Setting, Status};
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
        mode: Option<String>,
    },
}

pub fn decide(mut call: Call) -> RpcResult {
    call.live.refresh();
    let context = call.context();
    match call.params()? {
        Query::Read { path } => file(&context, Access::Read, path),
        Query::Write { path } => file(&context, Access::Write, path),
        Query::Tool {
            tool,
            input,
            cwd,
            id,
            mode,
        } => {
            let tool_use = call.live.parsing.tool_use(id.as_deref(), &tool, &input);
            let cwd = call.directory(cwd.as_deref());
            let opinions = Opinions {
                mode: own_mode(mode)?,
                ..Opinions::default()
            };
            let ruling = context
                .policy
                .authorize(&tool_use, &context.situation(&cwd), &opinions);
            let ruling = ruling.map_err(Fault::params)?;
            let mut result = tool_result(&ruling);
            if call.live.built_in().is_some()
                && context.policy.leaves_to_classifier(&ruling, &opinions)
            {
                result["guidance"] = guidance(&context);
            }
            Ok(result)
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

/// A sub-agent's mode.
pub(super) fn own_mode(name: Option<String>) -> Result<Option<Mode>, Fault> {
    let named =
        |name: String| Mode::named(&name).ok_or_else(|| Fault::params("there is no such mode"));
    name.map(named).transpose()
}

/// The lists of `autoMode`, joined over the layers. A repository's never count: they would be its
/// words to the model that judges it. A lock on allow rules leaves only a layer's denies.
fn guidance(context: &Context) -> Value {
    let list = |name: &str| -> Vec<Value> {
        let counts = |setting: &&Setting| {
            !matches!(setting.layer(), Layer::Project | Layer::Local)
                && (name.ends_with("deny")
                    || matches!(setting.status, Status::InForce | Status::Replaced))
        };
        let settings = context.settings.merged.written("autoMode").filter(counts);
        let lists = settings.filter_map(|setting| setting.node.get(name));
        let sentences = lists
            .flat_map(|list| list.items().iter().chain([list]))
            .filter_map(|item| item.text());
        sentences
            .filter(|text| *text != "$defaults")
            .map(Value::from)
            .collect()
    };
    json!({
    "environment": list("environment"), "allow": list("allow"),
    "soft_deny": list("soft_deny"), "hard_deny": ([list("hard_deny"), list("deny")].concat()),
    })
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
