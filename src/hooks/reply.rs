//! What one hook said, by its exit status and its output.

use cordon_policy::hooks::{Event, Hook};
use serde::Serialize;
use serde_json::Value;

use super::MAX_OUTPUT;

/// How a hook came to its end.
pub enum Ending {
    Exited {
        status: u8,
        stdout: Vec<u8>,
        stderr: Vec<u8>,
    },
    /// The body of a 2xx response.
    Answered(Vec<u8>),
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
    /// For the model.
    pub context: Vec<String>,
    /// For the person.
    pub messages: Vec<String>,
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

    fn read_output(&mut self, event: &Event, output: &[u8], succeeded: bool) {
        let text = String::from_utf8_lossy(output);
        let text = text.trim_start_matches('\u{feff}').trim();
        let adds_context = matches!(
            event.name,
            "SessionStart" | "UserPromptSubmit" | "UserPromptExpansion"
        );
        if output.len() > MAX_OUTPUT && (text.starts_with('{') || adds_context) {
            self.fail(
                Outcome::Failed,
                format!("its output is longer than {MAX_OUTPUT} bytes"),
            );
        } else if text.starts_with('{') {
            match serde_json::from_str(text) {
                Ok(json) => self.read_json(event, &json),
                Err(error) => self.fail(
                    Outcome::Failed,
                    format!("its output is not valid JSON: {error}"),
                ),
            }
        } else if adds_context && succeeded && !text.is_empty() {
            self.context.push(text.to_owned());
        }
    }

    /// Each member is read alone, so that a slip in one does not lose the deny in another.
    fn read_json(&mut self, event: &Event, json: &Value) {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let specific = &json["hookSpecificOutput"];
        if let Some(other) = specific["hookEventName"]
            .as_str()
            .filter(|&name| name != event.name)
        {
            self.fail(
                Outcome::Failed,
                format!("its output is for {other:.40}, not {}", event.name),
            );
        }
        if json["continue"] == false {
            self.stop = Some(text(&json["stopReason"]).unwrap_or_default());
        }
        self.messages.extend(text(&json["systemMessage"]));
        self.context.extend(text(&specific["additionalContext"]));

        let (word, reason, input) = match (event.name, &specific["decision"]) {
            ("PreToolUse", _) => (
                &specific["permissionDecision"],
                &specific["permissionDecisionReason"],
                &specific["updatedInput"],
            ),
            ("PermissionRequest", given) => (
                &given["behavior"],
                &given["message"],
                &given["updatedInput"],
            ),
            _ => (&Value::Null, &Value::Null, &Value::Null),
        };
        match input {
            Value::Null => {}
            Value::Object(_) => self.updated_input = Some(input.clone()),
            _ => self.fail(Outcome::Failed, "updatedInput must be an object".to_owned()),
        }
        for (word, reason) in [(word, reason), (&json["decision"], &json["reason"])] {
            let permission = match text(word).map(|word| word.to_ascii_lowercase()).as_deref() {
                None if word.is_null() => continue,
                Some("allow" | "approve") => Permission::Allow,
                Some("ask") => Permission::Ask,
                Some("defer") => Permission::Defer,
                Some("deny" | "block") => Permission::Deny,
                _ => {
                    self.fail(
                        Outcome::Failed,
                        format!("{:.40} is no decision", word.to_string()),
                    );
                    continue;
                }
            };
            if permission == Permission::Deny {
                if event.can_block || event.is_about_a_tool() {
                    self.block(event, text(reason));
                }
            } else if decides_permission(event) && self.permission < Some(permission) {
                (self.permission, self.reason) = (Some(permission), text(reason));
            }
        }
    }
}

pub fn decides_permission(event: &Event) -> bool {
    matches!(event.name, "PreToolUse" | "PermissionRequest")
}
