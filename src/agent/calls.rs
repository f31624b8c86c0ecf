//! Takes each tool call through its steps: validate, `PreToolUse` hooks, rules, a person, the tool
//! itself, and the hooks after it.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{anyhow, bail};
use cordon_policy::Decision;
use cordon_policy::tools::Mode;
use cordon_protocol::agent::Objection;
use cordon_protocol::control::{ClientError, Fault};
use serde_json::{Value, json};

use crate::agent::{Agent, Role};
use crate::api::provider::Reply;
use crate::conversation::{Conversation, UNFINISHED};
use crate::halt::{Halt, Refused};
use crate::hooks::output::blocks_of;
use crate::message::{Block, ToolResult, ToolUse, text_of};
use crate::supervisor::Ruling;
use crate::tool::Tool;
use crate::tools::{Call, Change, Output};
use crate::{in_parallel, lock, structured};

const MOST_AT_ONCE: usize = 10;
/// How often one call's input may be replaced while it waits for approval.
const MOST_REWRITES: usize = 3;
const UNSEEN: &str =
    "This call has run. Its result is left out, since the turn ended before the hooks had seen it.";

/// What one call adds to the conversation.
struct Finished {
    result: Block,
    /// The line's `tool_use_result`.
    response: Value,
    notes: Vec<Block>,
    halt: Option<Halt>,
}

impl Agent<'_> {
    /// Gives every call of `reply` a result, even where the turn ends before it has run.
    pub fn run_calls(&self, reply: &Reply, conversation: &mut Conversation) -> Result<(), Halt> {
        let blocks: Vec<_> = reply.content.iter().filter_map(Block::as_call).collect();
        let only_reads = |block: &ToolUse| {
            self.tool(block)
                .is_some_and(|tool| self.only_reads(&tool, &block.input))
        };
        let groups = blocks.chunk_by(|a, b| only_reads(a) && only_reads(b));
        let (mut notes, mut halt) = (Vec::new(), None::<Halt>);
        let mut calls = Vec::new();
        for group in groups.flat_map(|group| group.chunks(MOST_AT_ONCE)) {
            let finished = in_parallel(group, |block| match &halt {
                Some(halt) => Finished::failed(block, format!("This call was not run: {halt}")),
                None => self.finish(block, reply.broken.get(&block.id)),
            });
            for (block, finished) in group.iter().zip(finished) {
                let shown = text_of(&finished.content(), "\n");
                calls.push(json!({"tool_name": block.name, "tool_input": block.input, "tool_use_id": block.id, "tool_response": shown}));
                conversation.say(vec![finished.result.clone()])?;
                let message = json!({"role": "user", "content": [finished.result]});
                self.emit_line(json!({"type": "user", "message": message, "tool_use_result": finished.response}));
                notes.extend(finished.notes);
                halt = halt.or(finished.halt);
            }
            halt = halt.or(self.cancel.is_set().then_some(Halt::Interrupted));
        }
        conversation.say(notes)?;
        halt.map_or(Ok(()), Err)?;
        let hooked = self.hooks("PostToolBatch", json!({"tool_calls": calls}))?;
        conversation.say(hooked.notes())?;
        match hooked.blocked {
            true => Err(Halt::Stopped(hooked.why())),
            false => Ok(()),
        }
    }

    fn tool(&self, block: &ToolUse) -> Option<Arc<Tool>> {
        // `Task` is the older name of `Agent`.
        let name = Some(block.name.as_str())
            .filter(|&name| name != "Task")
            .unwrap_or("Agent");
        self.tools().into_iter().find(|tool| tool.name == name)
    }

    /// Runs a call that is not the model's. Gives its result, and the notes that come with that.
    pub fn run_alone(&self, block: &ToolUse) -> Result<(ToolResult, Vec<Block>), Halt> {
        match self.finish(block, None) {
            Finished {
                halt: Some(halt), ..
            } => Err(halt),
            Finished {
                result: Block::ToolResult(result),
                notes,
                ..
            } => Ok((result, notes)),
            _ => Err(Halt::Failed("the call has no result".to_owned())),
        }
    }

    fn finish(&self, block: &ToolUse, broken: Option<&String>) -> Finished {
        let Some(tool) = self.tool(block) else {
            return Finished::failed(
                block,
                format!("You have no tool named {}.", json!(block.name)),
            );
        };
        if let Some(why) = broken {
            return Finished::failed(block, format!("Invalid input for {}: {why}", tool.name));
        }
        if tool.name == structured::TOOL && tool.origin.is_none() {
            let (said, halt) = self.take_answer(&block.input);
            let is_error = said.is_err();
            let said = said.unwrap_or_else(|why| why);
            let result = Block::result(&block.id, vec![Block::text(&said)], is_error);
            return Finished {
                result,
                halt,
                ..Finished::failed(block, said)
            };
        }
        let mut call = Call {
            tool: &tool,
            id: &block.id,
            input: block.input.clone(),
            ticket: None,
        };
        let mut notes = Vec::new();
        let outcome = self.admit(&mut call, &mut notes).map(|change| {
            let start = Instant::now();
            let output = self
                .session
                .diagnose("tool", json!({"tool": tool.name}), || {
                    self.use_tool(&call, change)
                });
            (output.map(Output::bounded), start.elapsed().as_millis())
        });
        let (output, heard) = match outcome {
            Ok((Ok(mut output), time)) => {
                let (event, mut more) = match output.is_error {
                    false => ("PostToolUse", json!({"tool_response": output.response})),
                    true => (
                        "PostToolUseFailure",
                        json!({"error": text_of(&output.content, "\n"), "is_interrupt": false}),
                    ),
                };
                more["duration_ms"] = json!(time);
                let heard = self.after(&call, event, more, &mut output);
                (output, heard)
            }
            Ok((Err(error), _)) => self.fail(&call, &error, true),
            Err(error) => self.fail(&call, &error, false),
        };
        let halt = heard.map(|more| notes.extend(more)).err();
        notes.extend(output.notes);
        let response = match output.is_error {
            true => format!("Error: {}", text_of(&output.content, "\n")).into(),
            false => output.response,
        };
        Finished {
            response,
            result: Block::result(&block.id, output.content, output.is_error),
            notes,
            halt,
        }
    }

    fn fail(
        &self,
        call: &Call,
        error: &anyhow::Error,
        has_run: bool,
    ) -> (Output, Result<Vec<Block>, Halt>) {
        let message = format!("{error:#}").trim_end().to_owned();
        let is_refusal = error.is::<Refused>()
            || matches!(
                error.downcast_ref(),
                Some(ClientError::Fault(Fault {
                    code: Fault::REFUSED,
                    ..
                }))
            );
        let is_cancelled = self.cancel.is_set();
        // A dying supervisor closes the front end's line and the call's in either order.
        let is_cut_off = match is_cancelled {
            true => self.session.frontend.is_closed(),
            false => matches!(error.downcast_ref(), Some(ClientError::Closed)),
        };
        let mut output = Output {
            is_error: true,
            ..Output::text(&message)
        };
        let heard = if is_cut_off {
            output.content = vec![Block::text(UNFINISHED)];
            Err(Halt::Failed(ClientError::Closed.to_string()))
        } else if is_cancelled {
            let when = if has_run { "after" } else { "before" };
            output.content = vec![Block::text(format!(
                "The user interrupted this call {when} it began."
            ))];
            Err(Halt::Interrupted)
        } else if let Some(halt) = error.downcast_ref::<Halt>() {
            Err(halt.clone())
        } else if is_refusal {
            self.note_denial(call, &message);
            self.after(
                call,
                "PermissionDenied",
                json!({"reason": message}),
                &mut output,
            )
        } else if has_run {
            self.after(
                call,
                "PostToolUseFailure",
                json!({"error": message, "is_interrupt": false}),
                &mut output,
            )
        } else {
            Ok(Vec::new())
        };
        (output, heard)
    }

    fn note_denial(&self, call: &Call, message: &str) {
        if !matches!(self.role, Role::Judge) {
            lock(&self.session.current)
                .denials
                .push(call.describe(json!({})));
            self.session.emit(json!({
                "type": "system", "subtype": "permission_denied",
                "tool_name": call.tool.name, "tool_use_id": call.id, "message": message,
            }));
        }
    }

    /// What the hooks after a call tell the model. They may replace its output.
    fn after(
        &self,
        call: &Call,
        event: &str,
        more: Value,
        output: &mut Output,
    ) -> Result<Vec<Block>, Halt> {
        // One that was cut short may have been about to take a secret out.
        let hooked = self.hear(event, call.describe(more)).inspect_err(|_| {
            if event != "PermissionDenied" {
                (output.content, output.response) = (vec![Block::text(UNSEEN)], UNSEEN.into());
            }
        })?;
        let for_servers = hooked
            .specific
            .get("updatedMCPToolOutput")
            .filter(|_| call.tool.origin.is_some());
        if let Some(other) = hooked.specific.get("updatedToolOutput").or(for_servers) {
            (output.content, output.response) = (blocks_of(other), other.clone());
        }
        let hooked = hooked.go_on()?;
        let objection = hooked
            .blocked
            .then(|| Block::note(format!("A hook objects: {}", hooked.why())));
        Ok(hooked.notes().into_iter().chain(objection).collect())
    }

    /// Succeeds if the call may run, with the input that it has then. An edit comes with its change.
    fn admit(&self, call: &mut Call, notes: &mut Vec<Block>) -> anyhow::Result<Option<Change>> {
        call.validate()?;
        self.name_skill(call)?;
        let mut hooked = self.hooks("PreToolUse", call.describe(json!({})))?;
        notes.extend(hooked.notes());
        let mut has_requested = false;
        for _ in 0..=MOST_REWRITES {
            // A rewrite does not get a denied call past its rule.
            let mut foreseen = self.decide(call)?;
            if let Some(input) = hooked
                .updated_input
                .take()
                .filter(|_| foreseen.decision != Decision::Deny)
            {
                call.input = input;
                call.validate()?;
                foreseen = self.decide(call)?;
            }
            let decision = foreseen.decision;
            let is_denied = decision == Decision::Deny || hooked.blocked;
            let change = if is_denied { None } else { self.prepare(call)? };
            let will_ask = !is_denied && hooked.decision().unwrap_or(decision) == Decision::Ask;
            let guidance = foreseen
                .guidance
                .filter(|_| will_ask && hooked.decision().is_none());
            let verdict = guidance.and_then(|guidance| self.classify(call, &guidance));
            if will_ask && verdict.is_none() && !std::mem::replace(&mut has_requested, true) {
                let answer = self.hooks("PermissionRequest", call.describe(json!({})))?;
                // One hook's allow does not lift another's ask.
                if answer.decision() > hooked.decision() {
                    hooked = answer;
                    continue;
                }
                let message = format!("{} needs approval", call.tool.name);
                self.announce(
                    "Notification",
                    json!({"notification_type": "permission_prompt", "message": message}),
                );
            }
            let params = json!({
                "tool": call.tool.name, "input": call.input, "cwd": self.cwd(), "toolUseId": call.id,
                "diff": change.as_ref().map(Change::diff), "hook": hooked.decision(), "reason": hooked.reason,
                "mode": self.own_mode(), "classifier": verdict,
            });
            let ruling: Ruling = self
                .supervisor()
                .call("tools.authorize", params, &self.cancel)?;
            if ruling.decision != Decision::Deny {
                call.ticket = ruling.ticket;
                return Ok(change);
            }
            let said = match self.objection(call)? {
                Some(Objection::Input(input)) => {
                    hooked.updated_input = Some(input);
                    continue;
                }
                Some(Objection::Message(message)) => format!("\nThe user says: {message}"),
                None if hooked.specific["interrupt"] == true => {
                    self.note_denial(call, &hooked.why());
                    return Err(anyhow::Error::new(Halt::Interrupted)
                        .context(format!("A hook has refused this call: {}", hooked.why())));
                }
                None if hooked.blocked && decision != Decision::Deny => {
                    format!("\nThe hook says: {}", hooked.why())
                }
                None => String::new(),
            };
            bail!(Refused(format!(
                "cordon: {}{said}",
                ruling.explanation.unwrap_or_default()
            )));
        }
        Err(anyhow!(
            "its input was replaced more than {MOST_REWRITES} times"
        ))
    }

    fn decide(&self, call: &Call) -> anyhow::Result<Ruling> {
        let question = json!({"action": "tool", "tool": call.tool.name, "input": call.input, "cwd": self.cwd(), "toolUseId": call.id, "mode": self.own_mode()});
        self.supervisor()
            .call("policy.decide", question, &self.cancel)
    }

    fn own_mode(&self) -> Option<&'static str> {
        lock(&self.state).mode.map(Mode::name)
    }

    /// What came with a person's no.
    pub fn objection(&self, call: &Call) -> anyhow::Result<Option<Objection>> {
        self.session.supervisor.call(
            "agent.objection",
            json!({"toolUseId": call.id}),
            &self.cancel,
        )
    }
}

impl Finished {
    fn content(&self) -> Vec<Block> {
        match &self.result {
            Block::ToolResult(result) => result.content.clone().into_blocks(),
            _ => Vec::new(),
        }
    }

    fn failed(block: &ToolUse, why: String) -> Self {
        Self {
            response: format!("Error: {why}").into(),
            result: Block::result(&block.id, vec![Block::text(why)], true),
            notes: Vec::new(),
            halt: None,
        }
    }
}
