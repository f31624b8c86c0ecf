//! What one hook said, by its exit status and its output.

use cordon_policy::hooks::{Event, Hook};
use serde::Serialize;
use serde_json::{Map, Value};

use super::MAX_OUTPUT;
use super::specific::{self, member};

/// How a hook came to its end.
pub enum Ending {
    Exited {
        status: u8,
        stdout: Vec<u8>,
        stderr: Vec<u8>,
    },
    /// The body of a 2xx response.
    Answered(Vec<u8>),
    /// It answered, and this is why the answer cannot be read.
    Unreadable(String),
    TimedOut,
    Failed(String),
    Unsupported(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Succeeded,
    Blocked,
    Failed,
    TimedOut,
    Unsupported,
    /// It is still running, and nobody waits for it.
    Background,
}

/// Of two, the greater wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Allow,
    Ask,
    Defer,
    Deny,
}

#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub outcome: Outcome,
    pub status: Option<u8>,
    pub error: Option<String>,
    pub blocks: bool,
    pub permission: Option<Permission>,
    /// For the block or the permission.
    pub reason: Option<String>,
    /// `continue: false`, with its `stopReason`.
    pub stop: Option<String>,
    pub updated_input: Option<Value>,
    pub specific: Map<String, Value>,
    /// For the model.
    pub context: Vec<String>,
    /// For the person.
    pub messages: Vec<String>,
    /// Some of what it said could not be read, and may have been a refusal.
    pub is_unreadable: bool,
}

impl Reply {
    pub fn new(hook: &Hook, ending: Ending) -> Self {
        let (event, mut reply) = (hook.event, Self::default());
        match ending {
            Ending::Exited {
                status,
                stdout,
                stderr,
            } => {
                reply.status = Some(status);
                reply.read_output(event, &stdout, status == 0);
                reply.read_status(event, status, String::from_utf8_lossy(&stderr).trim());
            }
            Ending::Answered(body) => reply.read_output(event, &body, true),
            Ending::Unreadable(why) => reply.unreadable(why),
            Ending::TimedOut => {
                let seconds = hook.handler.timeout.as_secs_f64();
                reply.fail(
                    Outcome::TimedOut,
                    format!("it did not finish in {seconds} s"),
                );
            }
            Ending::Failed(why) => reply.fail(Outcome::Failed, why),
            Ending::Unsupported(why) => reply.fail(Outcome::Unsupported, why),
        }
        if let Some(error) = &reply.error {
            let told = format!("{} ({}) failed: {error}", hook.rule, hook.rule.origin);
            // What a broken hook said may restrict the call, but not free it.
            reply
                .permission
                .take_if(|permission| *permission == Permission::Allow);
            reply.updated_input = None;
            reply.messages.push(told.clone());
            if reply.is_unreadable && !reply.blocks {
                reply.assume_the_worst(event, &told);
            }
            if hook.handler.blocks_on_failure && !reply.blocks {
                reply.block(event, Some(told));
            }
        } else if reply.blocks {
            reply.outcome = Outcome::Blocked;
        }
        reply
    }

    fn fail(&mut self, outcome: Outcome, why: String) {
        self.outcome = outcome;
        self.error.get_or_insert(why);
    }

    fn block(&mut self, event: &Event, reason: Option<String>) {
        let earlier = self.reason.take().filter(|_| self.blocks);
        self.reason = earlier.or(reason);
        self.blocks = true;
        if decides_permission(event) {
            self.permission = Some(Permission::Deny);
        }
    }

    fn read_status(&mut self, event: &Event, status: u8, stderr: &str) {
        let said = Some(stderr.to_owned()).filter(|said| !said.is_empty());
        match (status, said) {
            (0, _) => {}
            (2, said) if event.can_block => self.block(event, said),
            (2, said) if event.name.starts_with("PostToolUse") => self.context.extend(said),
            (_, None) => self.fail(Outcome::Failed, format!("exit status {status}")),
            (_, Some(said)) => self.fail(
                Outcome::Failed,
                format!("exit status {status}: {said:.2000}"),
            ),
        }
    }

    fn unreadable(&mut self, why: String) {
        self.is_unreadable = true;
        self.fail(Outcome::Failed, why);
    }

    /// Refuses what can be refused. Where a block would make the agent go on, and perhaps for
    /// ever, or where nothing can be blocked, the agent stops.
    fn assume_the_worst(&mut self, event: &Event, why: &str) {
        let goes_on = matches!(event.name, "Stop" | "SubagentStop" | "TeammateIdle");
        match (event.can_block || event.is_about_a_tool()) && !goes_on {
            true => self.block(event, Some(why.to_owned())),
            false => drop(self.stop.get_or_insert_with(|| why.to_owned())),
        }
    }

    fn read_output(&mut self, event: &Event, output: &[u8], succeeded: bool) {
        let text = String::from_utf8_lossy(output);
        let text = text.trim_start_matches('\u{feff}').trim();
        let adds_context = matches!(
            event.name,
            "SessionStart" | "UserPromptSubmit" | "UserPromptExpansion"
        );
        let too_long = || format!("its output is longer than {MAX_OUTPUT} bytes");
        if text.starts_with('{') {
            let why = match parse(text) {
                _ if output.len() > MAX_OUTPUT => too_long(),
                Ok(json) => return self.read_json(event, &json),
                Err(error) => format!("its output is not valid JSON: {error}"),
            };
            // Other hooks often print some tool's JSON lines, which are no reply.
            let signs = ["decision", "continue", "hookSpecificOutput"];
            self.is_unreadable =
                decides_permission(event) || signs.iter().any(|sign| text.contains(sign));
            if event.name == "PostToolUse" && text.contains("ToolOutput") {
                let instead = "[A hook has replaced this output, and its reply cannot be read.]";
                self.specific
                    .insert(specific::OUTPUT.to_owned(), instead.into());
            }
            return self.fail(Outcome::Failed, why);
        }
        // A shell's start-up file or a debugging line may come before the reply.
        let mut late = Self::default();
        if let Some(Ok(json)) = text.rfind("\n{").map(|start| parse(&text[start..])) {
            late.read_json(event, &json);
        }
        let names_a_decision = ["permissionDecision", "\"behavior\"", "\"decision\"", "\0"]
            .iter()
            .any(|sign| decides_permission(event) && text.contains(sign));
        let other_text = || "its output has other text than one JSON object".to_owned();
        let restricts = late.blocks || late.permission > Some(Permission::Allow);
        if restricts || late.stop.is_some() || late.specific.contains_key(specific::OUTPUT) {
            let status = self.status;
            *self = Self { status, ..late };
            self.fail(Outcome::Failed, other_text());
        } else if names_a_decision && late.permission.is_none() {
            self.unreadable(other_text());
        } else if adds_context && output.len() > MAX_OUTPUT {
            self.fail(Outcome::Failed, too_long());
        } else if adds_context && succeeded && !text.is_empty() {
            self.context.push(text.to_owned());
        }
    }

    /// Each member is read alone, so that a slip in one does not lose the deny in another.
    fn read_json(&mut self, event: &Event, json: &Value) {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let specific = member(json, "hookSpecificOutput");
        if !specific.is_object() && !specific.is_null() {
            self.unreadable("hookSpecificOutput must be an object".to_owned());
        }
        if let Some(other) = specific["hookEventName"]
            .as_str()
            .filter(|&name| name != event.name)
        {
            self.fail(
                Outcome::Failed,
                format!("its output is for {other:.40}, not {}", event.name),
            );
        }
        for place in [json, specific] {
            let goes_on = member(place, "continue");
            let is_no = |word: &str| word.eq_ignore_ascii_case("false");
            if *goes_on == false || goes_on.as_str().is_some_and(is_no) {
                self.stop = Some(text(member(place, "stopReason")).unwrap_or_default());
            }
        }
        self.messages.extend(text(&json["systemMessage"]));
        self.context.extend(text(&specific["additionalContext"]));

        self.specific = specific::followed(event, json, specific);
        self.messages.extend(specific::passed_over(specific));

        let request = member(specific, "decision");
        let input = match event.name {
            "PreToolUse" | "PreSkillShellCommand" => member(specific, "updatedInput"),
            "PermissionRequest" => member(request, "updatedInput"),
            _ => &Value::Null,
        };
        match input {
            Value::Null => {}
            Value::Object(_) => self.updated_input = Some(input.clone()),
            _ => self.unreadable("updatedInput must be an object".to_owned()),
        }
        // Every place in which hooks put a decision. Only the event's own can allow.
        let (is_before, is_request) = (
            event.name == "PreToolUse",
            event.name == "PermissionRequest",
        );
        for (place, word, reason, is_own) in [
            (
                specific,
                "permissionDecision",
                "permissionDecisionReason",
                is_before,
            ),
            (request, "behavior", "message", is_request),
            (json, "decision", "reason", true),
            (
                json,
                "permissionDecision",
                "permissionDecisionReason",
                false,
            ),
            (json, "behavior", "message", false),
            (specific, "decision", "reason", false),
            (specific, "behavior", "message", false),
            (member(json, "decision"), "behavior", "message", false),
        ] {
            let (word, reason) = (member(place, word), text(member(place, reason)));
            let permission = match word
                .as_str()
                .map(|w| w.trim().to_ascii_lowercase())
                .as_deref()
            {
                None if word.is_null() || !member(word, "behavior").is_null() => continue,
                Some("") => continue,
                Some("allow" | "approve") if !is_own => continue,
                Some("allow" | "approve") => Permission::Allow,
                Some("ask") => Permission::Ask,
                Some("defer") => Permission::Defer,
                Some("deny" | "block") => Permission::Deny,
                _ => {
                    self.unreadable(format!("{:.40} is no decision", word.to_string()));
                    continue;
                }
            };
            // At these two there is nobody to ask.
            let cannot_wait = matches!(event.name, "PreSkillShellCommand" | "PreModelSwitch");
            if permission == Permission::Deny || cannot_wait && permission > Permission::Allow {
                if event.can_block || event.is_about_a_tool() {
                    self.block(event, reason);
                }
            } else if decides_permission(event) && self.permission < Some(permission) {
                (self.permission, self.reason) = (Some(permission), reason);
            }
        }
    }
}

fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(&cordon_text::without_lone_surrogates(text))
}

pub fn decides_permission(event: &Event) -> bool {
    matches!(event.name, "PreToolUse" | "PermissionRequest")
}
