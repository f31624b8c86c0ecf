//! Feeds `Policy::authorize` with the parsed call and with what hooks and people say, and logs its
//! ruling: for `tools.authorize`, and for the `command` of `command.run`.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use cordon_audit::{Event, Kind};
use cordon_policy::tools::{
    Classification, Consent, Opinions, Placement, Reason, Ruling, ToolUse, host_and_port,
};
use cordon_policy::{Decision, Rule};
use cordon_protocol::approval::{Answer, Subject, ToolCall};
use cordon_protocol::control::{Fault, Role, Run};
use cordon_text::printable;
use serde::Deserialize;
use serde_json::{Value, json};

use super::approvals::ask;
use super::tickets::Judged;
use super::{Call, RpcResult, decide, explain};
use crate::Context;
use crate::approvals::{self, UnconfinedCommand};

const LEAVES: &str = "this command would run outside the sandbox";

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
    /// A sub-agent's own.
    mode: Option<String>,
    /// What the auto mode's model said. The policy says whether that counts.
    classifier: Option<Verdict>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Verdict {
    safe: bool,
    reason: String,
}

/// One tool call on its way to a ruling.
struct Authorization<'a> {
    call: &'a Call,
    tool_use: ToolUse<'a>,
    cwd: &'a Path,
    opinions: Opinions,
}

/// `tools.authorize`: decides, asks a person if need be, logs the outcome, and gives a Bash call
/// its ticket.
pub fn authorize(mut call: Call) -> RpcResult {
    let params: Params = call.params()?;
    let (live, id) = (&call.live, params.tool_use_id.as_deref());
    let cwd = call.directory(params.cwd.as_deref());
    let verdict = params.classifier.filter(|_| live.built_in().is_some());
    let mut authorization = Authorization {
        call: &call,
        tool_use: live.parsing.tool_use(id, &params.tool, &params.input),
        cwd: &cwd,
        opinions: Opinions {
            mode: decide::own_mode(params.mode)?,
            hook: params.hook,
            classifier: verdict.map(|Verdict { safe, reason }| Classification {
                is_safe: safe,
                reason: format!("{reason:.500}"),
            }),
            person: None,
        },
    };
    id.inspect(|id| live.parsing.settle(id));
    let subject = subject(&call.context(), &params.tool, &params.input, &cwd);
    let mut ruling = authorization.ruling()?;
    // `command.run` asks about a command that leaves the sandbox, with the very words that will run.
    if ruling.needs_a_person() && ruling.leaves_by().is_none() {
        let longest = match params.reason {
            Some(_) => Answer::Once,
            None => authorization.longest_answer(&ruling),
        };
        let told = ToolCall {
            tool: params.tool.clone(),
            input: params.input.clone(),
            tool_use_id: params.tool_use_id.clone(),
            diff: params.diff,
            reason: params.reason,
        };
        let outcome = ask(&call, subject.clone(), &ruling.rule, longest, Some(told));
        ruling = authorization.hear(ruling, outcome)?;
    }
    if ruling.decision != Decision::Ask {
        live.log.record(event(&subject, &ruling));
    }
    if ruling.decision != Decision::Deny {
        authorization.note_trial(&subject);
    }
    let mut result = decide::tool_result(&ruling);
    if ruling.decision == Decision::Deny {
        result["explanation"] = refusal("this call", &ruling).into();
    } else if let Subject::Command { command, .. } = &subject {
        let unsandboxed = params.input["dangerouslyDisableSandbox"] == true;
        let judged = Judged::new(call.peer.role, command, &cwd, unsandboxed);
        let ticket = live.tickets.issue(judged, authorization.opinions);
        result["ticket"] = ticket.context("cannot make a ticket")?.into();
    }
    Ok(result)
}

/// Succeeds if `command` may run. One that a person has let out of the sandbox comes back as they
/// saw it.
pub fn admit_command(
    call: &Call,
    run: &Run,
    command: &str,
    cwd: &Path,
) -> Result<Option<UnconfinedCommand>, Fault> {
    let (live, subject) = (&call.live, command_subject(command, cwd));
    let input = json!({"command": command, "dangerouslyDisableSandbox": run.unsandboxed});
    let mut authorization = Authorization {
        call,
        opinions: redeem(call, run, command, cwd)?,
        tool_use: live.parsing.tool_use(None, "Bash", &input),
        cwd,
    };
    let mut ruling = authorization.ruling()?;
    if let Some(rule) = ruling.leaves_by().filter(|_| ruling.needs_a_person()) {
        let rule = rule.clone();
        return authorization.leave(command, ruling, rule).map(Some);
    }
    if ruling.needs_a_person() {
        let agent = live
            .agent
            .as_ref()
            .filter(|_| call.peer.role == Role::Agent);
        let approval = |how| Ok(Rule::built_in(Rule::APPROVAL, how));
        let outcome = match call.peer.role {
            // It could answer the question itself.
            Role::Operator if run.authorized => approval("once, on the operator's word"),
            _ if run.authorized && !runs_as_judged(run, command) => {
                return Err(bad_ticket(call, &subject, "it is not good for this `argv`"));
            }
            _ if agent.is_some_and(|agent| agent.asks_by_itself(&ruling.rule)) => {
                approval("once, at the agent's own prompt")
            }
            _ => {
                let longest = authorization.longest_answer(&ruling);
                ask(call, subject.clone(), &ruling.rule, longest, None)
            }
        };
        ruling = authorization.hear(ruling, outcome)?;
    }
    match ruling.decision {
        Decision::Allow => {
            // A call with a ticket was noted when it got that.
            if run.ticket.is_none() {
                authorization.note_trial(&subject);
            }
            Ok(None)
        }
        _ => Err(refuse(call, &subject, &ruling)),
    }
}

/// What has been said of the command already. A client that knows no tickets says `authorized`.
fn redeem(call: &Call, run: &Run, command: &str, cwd: &Path) -> Result<Opinions, Fault> {
    let judged = Judged::new(call.peer.role, command, cwd, run.unsandboxed);
    let tickets = &call.live.tickets;
    match &run.ticket {
        Some(id) => tickets.redeem(Some(id), &judged).ok_or_else(|| {
            let why = "it is spent, too old, or for another call";
            bad_ticket(call, &command_subject(command, cwd), why)
        }),
        None if run.authorized && runs_as_judged(run, command) => {
            Ok(tickets.redeem(None, &judged).unwrap_or_default())
        }
        None => Ok(Opinions::default()),
    }
}

fn runs_as_judged(run: &Run, command: &str) -> bool {
    run.argv
        .as_ref()
        .is_none_or(|argv| *argv == ["bash", "-c", command])
}

fn bad_ticket(call: &Call, subject: &Subject, why: &str) -> Fault {
    let rule = Rule::built_in(Rule::TICKET, why);
    refuse(
        call,
        subject,
        &Ruling::new(Decision::Deny, Reason::BadTicket, rule),
    )
}

impl Authorization<'_> {
    /// By the settings as they are now.
    fn ruling(&self) -> Result<Ruling, Fault> {
        self.call.live.refresh();
        let context = self.call.context();
        let situation = context.situation(self.cwd);
        let ruling = context
            .policy
            .authorize(&self.tool_use, &situation, &self.opinions);
        ruling.map_err(Fault::params)
    }

    /// Logs the call, which goes ahead, if a report-only file would refuse it.
    fn note_trial(&self, subject: &Subject) {
        let context = self.call.context();
        let (policy, situation) = (&context.policy, context.situation(self.cwd));
        if let Some(ruling) = policy.would_refuse(&self.tool_use, &situation, &self.opinions) {
            let event = event(subject, &ruling).only_reported();
            self.call.live.log.record(event);
        }
    }

    /// The ruling once a person has been asked. The policy may have changed while they thought.
    fn hear(&mut self, asked: Ruling, outcome: Result<Rule, String>) -> Result<Ruling, Fault> {
        let placement = asked.placement;
        self.opinions.person = Some(Consent { placement, outcome });
        self.ruling()
    }

    fn longest_answer(&self, ruling: &Ruling) -> Answer {
        match ruling.placement {
            // A yes to one call says nothing of the next, about which a hook may ask too.
            _ if self.opinions.hook == Some(Decision::Ask) => Answer::Once,
            Some(Placement::Requested(_)) => Answer::Once,
            Some(Placement::Excluded(_)) => Answer::Always,
            Some(Placement::Sandbox) | None => Answer::Session,
        }
    }

    /// Asks whether `command` may run outside the sandbox, as `rule` would have it.
    fn leave(
        &mut self,
        command: &str,
        ruling: Ruling,
        rule: Rule,
    ) -> Result<UnconfinedCommand, Fault> {
        let (call, live) = (self.call, &self.call.live);
        let context = call.context();
        let sandboxes = live.agent_context().into_iter().chain([&*context]);
        let views = sandboxes.map(Context::view).collect();
        let planned = cordon_shell::literal::parse(&live.parsing.parser, command)
            .and_then(|tokens| UnconfinedCommand::plan(tokens, self.cwd, &context, views));
        let longest = self.longest_answer(&ruling);
        let outcome = planned.as_ref().map_err(String::clone);
        let outcome =
            outcome.and_then(|planned| ask(call, planned.subject(), &rule, longest, None));
        let ruling = self.hear(ruling, outcome)?;
        match (&ruling.reason, planned) {
            (Reason::Approved, Ok(planned)) => {
                live.log.record(Event {
                    kind: Kind::Command,
                    operation: None,
                    detail: Some(format!(
                        "ran outside the sandbox, under {rule} ({})",
                        rule.origin
                    )),
                    ..event(&planned.subject(), &ruling)
                });
                Ok(planned)
            }
            (Reason::Unapproved(why), _) => {
                let message = format!("{LEAVES}, by {rule} ({}), and {why}", rule.origin);
                let fault = refused(printable(message), &rule);
                live.log.record(Event {
                    command: Some(command.to_owned()),
                    detail: Some(format!("{LEAVES}, and {why}")),
                    ..Event::new(Kind::Command, Decision::Deny, rule)
                });
                Err(fault)
            }
            _ => Err(refuse(call, &command_subject(command, self.cwd), &ruling)),
        }
    }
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
        context.resolve(&path).to_string_lossy().into_owned()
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

fn event(subject: &Subject, ruling: &Ruling) -> Event {
    let tool = match subject {
        Subject::Tool { tool, .. } => tool,
        _ => "Bash",
    };
    Event {
        detail: detail(ruling),
        ..approvals::event(subject, tool, ruling.decision, ruling.rule.clone())
    }
}

fn detail(ruling: &Ruling) -> Option<String> {
    match &ruling.reason {
        Reason::Unapproved(why) => Some(format!("it needs a person's approval, and {why}")),
        Reason::Classifier(why) => Some(format!("the auto mode's model has judged it: {why}")),
        _ => None,
    }
}

/// For the model.
fn refusal(what: &str, ruling: &Ruling) -> String {
    let advice = match ruling.reason {
        Reason::Unparsed => "Try once more, and if that fails too, write it more simply.",
        Reason::BadTicket => "Have the call authorized again.",
        _ => explain::FINAL,
    };
    let detail = detail(ruling).map_or(String::new(), |detail| format!(": {detail}"));
    let rule = &ruling.rule;
    printable(format!(
        "refused {what}, by {rule} ({}){detail}. {advice}",
        rule.origin
    ))
}

fn refuse(call: &Call, subject: &Subject, ruling: &Ruling) -> Fault {
    call.live.log.record(event(subject, ruling));
    refused(refusal("this command", ruling), &ruling.rule)
}

fn refused(message: String, rule: &Rule) -> Fault {
    Fault::new(Fault::REFUSED, message).with_data(decide::result(Decision::Deny, rule, None))
}
