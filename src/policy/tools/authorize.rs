//! The one decision about a tool call: the rules and the mode, then the hooks, then a person.
//!
//! It is pure. Whoever has heard a hook or a person calls it again with what they said, under the
//! policy that holds by then.

use std::mem::discriminant;

use super::call::{BadInput, ToolUse};
use super::paths::Situation;
use super::rules::{Mode, Tools};
use super::ruling::{Placement, Reason, Ruling};
use crate::{Decision, Layer, Policy, Rule};

/// What has been said of a call so far.
#[derive(Debug, Clone, Default)]
pub struct Opinions {
    pub hook: Option<Decision>,
    pub person: Option<Consent>,
}

/// What came of asking a person.
#[derive(Debug, Clone)]
pub struct Consent {
    /// Where they were told that the command would run.
    pub placement: Option<Placement>,
    /// The approval as the log names it, or why there is none.
    pub outcome: Result<Rule, String>,
}

impl Policy {
    pub fn authorize(
        &self,
        call: &ToolUse,
        situation: &Situation,
        opinions: &Opinions,
    ) -> Result<Ruling, BadInput> {
        let mut ruling = self.apply_rules(call, situation)?;
        ruling.apply_mode(&self.tools);
        if let Some(hook) = opinions.hook {
            ruling.apply_hook(hook);
        }
        if let Some(consent) = &opinions.person {
            ruling.apply_consent(consent);
        }
        Ok(ruling)
    }
}

impl Ruling {
    fn apply_mode(&mut self, tools: &Tools) {
        if tools.mode == Mode::DontAsk && self.decision == Decision::Ask {
            (self.decision, self.reason) = (Decision::Deny, Reason::Mode);
            if self.rule.origin.layer == Layer::Default {
                self.rule = tools.by_mode(Decision::Deny, Reason::Mode).rule;
            }
        }
    }

    /// A hook can always be stricter. Its allow counts for no more than an allow rule.
    fn apply_hook(&mut self, hook: Decision) {
        let is_open = self.reason == Reason::Unmatched && self.leaves_by().is_none();
        if hook > self.decision || hook < self.decision && is_open {
            (self.decision, self.reason) = (hook, Reason::Hook);
            self.rule = Rule::built_in(Rule::HOOK, "a hook's decision");
        }
    }

    /// A yes lifts no deny, and holds only for the place that the person was told of.
    fn apply_consent(&mut self, consent: &Consent) {
        let kind = |placement: &Option<Placement>| placement.as_ref().map(discriminant);
        let why = match &consent.outcome {
            _ if self.decision == Decision::Deny => return,
            Err(why) => why.clone(),
            Ok(_) if kind(&consent.placement) != kind(&self.placement) => {
                "the policy has changed where it would run".to_owned()
            }
            Ok(approval) => {
                (self.decision, self.reason) = (Decision::Allow, Reason::Approved);
                self.rule = approval.clone();
                return;
            }
        };
        self.rule = self.leaves_by().unwrap_or(&self.rule).clone();
        (self.decision, self.reason) = (Decision::Deny, Reason::Unapproved(why));
    }
}
