//! What all the hooks of one event say together.

use cordon_policy::tools::Ruling;
use cordon_policy::{Decision, Rule};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Outcome, Permission, Reply};

/// `docs/hooks.md` describes each member.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MergedReply {
    pub blocked: bool,
    pub permission: Option<Permission>,
    pub reason: Option<String>,
    pub stop: Option<String>,
    pub updated_input: Option<Value>,
    /// The other members of `hookSpecificOutput` that have an effect.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub specific: Map<String, Value>,
    pub context: Vec<String>,
    pub messages: Vec<String>,
    pub hooks: Vec<Report>,
}

/// What became of one hook.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// Counts the session's hooks from 1.
    pub id: u64,
    pub rule: String,
    pub source: String,
    pub outcome: Outcome,
    pub status: Option<u8>,
    pub error: Option<String>,
}

impl Report {
    pub fn new(id: u64, rule: &Rule, reply: &Reply) -> Self {
        Self {
            id,
            rule: rule.to_string(),
            source: rule.origin.to_string(),
            outcome: reply.outcome,
            status: reply.status,
            error: reply.error.clone(),
        }
    }
}

impl MergedReply {
    /// Replies come lowest layer first, and the last rewrite of the input or output stands.
    pub fn add(&mut self, report: Report, reply: Reply) {
        let (old, new) = (
            (self.blocked, self.permission),
            (reply.blocks, reply.permission),
        );
        if new > old {
            (self.blocked, self.permission) = new;
            self.reason = reply.reason;
        } else if new == old {
            let reasons = self.reason.take().into_iter().chain(reply.reason);
            self.reason = reasons.reduce(|all, next| all + "\n" + &next);
        }
        self.stop = self.stop.take().or(reply.stop);
        self.updated_input = reply.updated_input.or(self.updated_input.take());
        for (name, value) in reply.specific {
            match (self.specific.get_mut(&name), value) {
                (Some(Value::Array(all)), Value::Array(more)) if name == "watchPaths" => {
                    all.extend(more)
                }
                (_, value) => drop(self.specific.insert(name, value)),
            }
        }
        self.context.extend(reply.context);
        self.messages.extend(reply.messages);
        self.hooks.push(report);
    }

    /// Lets `ruling` outrank the hooks, where it is stricter.
    pub fn submit_to(&mut self, ruling: &Ruling) {
        let floor = match ruling.decision {
            Decision::Deny => Permission::Deny,
            Decision::Ask => Permission::Ask,
            Decision::Allow => return,
        };
        if self.permission >= Some(floor) {
            return;
        }
        self.permission = Some(floor);
        self.blocked = floor == Permission::Deny;
        self.reason = Some(format!("{} ({})", ruling.rule, ruling.rule.origin));
    }
}
