//! Applies the permission rules to tool calls: `tools.authorize`, and the `command` of `command.run`.

use std::path::{Path, PathBuf};

use cordon_audit::{Event, Kind};
use cordon_files::resolve;
use cordon_policy::tools::{self, host_and_port};
use cordon_policy::{Decision, Rule};
use cordon_protocol::approval::{self, Subject, ToolCall};
use cordon_protocol::control::{Fault, Role, Run};
use cordon_text::printable;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Peer, RpcResult, decide, explain};
use crate::approvals::{self, UnconfinedCommand};
use crate::{Context, Live};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Params {
    tool: String,
    input: Value,
    cwd: Option<PathBuf>,
    tool_use_id: Option<String>,
    diff: Option<String>,
    /// What the `PreToolUse` and `PermissionRequest` hooks said.
    hook: Option<Decision>,
    reason: Option<String>,
}

/// `tools.authorize`: decides, asks a person if need be, and logs the outcome.
pub fn authorize(mut call: Call) -> RpcResult {
    let params: Params = call.params()?;
    let live = &call.live;
    live.refresh();
    let context = live.context();
    let cwd = context
        .cwd
        .join(params.cwd.unwrap_or_default())
        .components()
        .collect::<PathBuf>();
    let mut answer = context
        .decide_tool(&params.tool, &params.input, &cwd)
        .map_err(Fault::params)?;
    let overrules =
        |hook: &Decision| *hook > answer.decision || *hook < answer.decision && answer.is_open();
    if let Some(decision) = params.hook.filter(overrules) {
        (answer.decision, answer.rule) = (decision, Rule::built_in("hooks", "a hook's decision"));
    }
    let subject = subject(&context, &params.tool, &params.input, &cwd);
    let mut reason = None;
    // `command.run` asks about a command that leaves the sandbox, with the very words that will run.
    if answer.decision == Decision::Ask && answer.is_confined != Some(false) {
        let Params {
            tool,
            input,
            tool_use_id,
            diff,
            reason: why,
            ..
        } = params;
        // A yes to one call of a tool says nothing of the next, if that can do anything.
        let longest = if why.is_some() || params.hook == Some(Decision::Ask) {
            approval::Answer::Once
        } else {
            approval::Answer::Session
        };
        let told = ToolCall {
            tool,
            input,
            tool_use_id,
            diff,
            reason: why,
        };
        match approvals::ask(
            live,
            &call.peer,
            subject.clone(),
            &answer.rule,
            longest,
            Some(told),
        ) {
            Ok(approval) => (answer.decision, answer.rule) = (Decision::Allow, approval),
            Err(why) => {
                (answer.decision, reason) = (
                    Decision::Deny,
                    Some(format!("it needs a person's approval, and {why}")),
                )
            }
        }
    }
    if answer.decision != Decision::Ask {
        live.log.record(Event {
            detail: reason.clone(),
            ..event(&subject, answer.decision, &answer.rule)
        });
    }
    let mut result = decide::tool_answer(&answer);
    if answer.decision == Decision::Deny {
        result["explanation"] = refusal("this call", &answer.rule, reason).into();
    }
    Ok(result)
}

fn subject(context: &Context, tool: &str, input: &Value, cwd: &Path) -> Subject {
    let text = |name: &str| input[name].as_str();
    if let ("Bash", Some(command)) = (tool, text("command")) {
        return command_subject(command, cwd);
    }
    let file = ["file_path", "notebook_path", "path"]
        .into_iter()
        .find_map(text);
    let file = file.filter(|_| !tool.starts_with("mcp__")).map(|file| {
        let path = Path::new(file)
            .strip_prefix("~")
            .map_or_else(|_| cwd.join(file), |rest| context.home.join(rest));
        resolve(&path).to_string_lossy().into_owned()
    });
    let server = text("url")
        .filter(|_| tool == "WebFetch")
        .and_then(host_and_port);
    let server = server.map(|(host, port)| host.authority(port));
    Subject::Tool {
        tool: tool.to_owned(),
        target: server.or(file),
    }
}

fn command_subject(command: &str, cwd: &Path) -> Subject {
    Subject::Command {
        command: command.to_owned(),
        cwd: printable(cwd),
        confined: true,
    }
}

fn event(subject: &Subject, decision: Decision, rule: &Rule) -> Event {
    let tool = match subject {
        Subject::Tool { tool, .. } => tool,
        _ => "Bash",
    };
    Event {
        kind: Kind::Permission,
        ..approvals::event(subject, tool, decision, rule.clone())
    }
}

fn refusal(what: &str, rule: &Rule, reason: Option<String>) -> String {
    let reason = reason
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    printable(format!(
        "refused {what}, by {rule} ({}){reason}. {}",
        rule.origin,
        explain::FINAL
    ))
}

/// Gives the way out of the sandbox, for a command that a person has let take it.
pub fn admit_command(
    live: &Live,
    peer: &Peer,
    command: &str,
    cwd: &Path,
    run: &Run,
) -> Result<Option<UnconfinedCommand>, Fault> {
    let input = json!({"command": command, "dangerouslyDisableSandbox": run.unsandboxed});
    let answer = live
        .context()
        .decide_tool("Bash", &input, cwd)
        .map_err(Fault::params)?;
    let tools::Answer {
        decision,
        rule,
        is_confined,
    } = &answer;
    let refused = |message: String| {
        Fault::new(Fault::REFUSED, message).with_data(decide::answer(Decision::Deny, rule, None))
    };
    let subject = command_subject(command, cwd);
    let refuse = |reason: Option<String>| {
        live.log.record(Event {
            detail: reason.clone(),
            ..event(&subject, Decision::Deny, rule)
        });
        refused(refusal("this command", rule, reason))
    };
    let has_asked = run.authorized
        || peer.role == Role::Agent
            && live
                .agent
                .as_ref()
                .is_some_and(|agent| agent.asks_by_itself(rule));
    match (decision, is_confined) {
        (Decision::Deny, _) => Err(refuse(None)),
        (_, Some(false)) => approvals::leave(live, peer, command, cwd, run.unsandboxed)
            .map(Some)
            .map_err(refused),
        (Decision::Ask, _) if !has_asked => {
            let asked = approvals::ask(
                live,
                peer,
                subject.clone(),
                rule,
                approval::Answer::Session,
                None,
            );
            asked
                .map(|_| None)
                .map_err(|why| refuse(Some(format!("it needs a person's approval, and {why}"))))
        }
        _ => Ok(None),
    }
}
