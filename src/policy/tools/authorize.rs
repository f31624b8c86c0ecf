//! The one decision about a tool call: the rules and the mode, then the hooks, then the auto
//! mode's model, then a person.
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
    /// A sub-agent's own mode. It counts only where it decides more strictly than the session's.
    pub mode: Option<Mode>,
    pub hook: Option<Decision>,
    pub classifier: Option<Classification>,
    pub person: Option<Consent>,
}

/// What the auto mode's model has said.
#[derive(Debug, Clone)]
pub struct Classification {
    pub is_safe: bool,
    pub reason: String,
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
        if let Some(mode) = opinions.mode.filter(|&mode| mode != self.tools.mode) {
            let mut narrower = self.clone();
            narrower.tools.mode = mode;
            narrower.tools.mode_rule = Some(Rule::built_in("the sub-agent's mode", mode.name()));
            let mut own = narrower.apply_rules(call, situation)?;
            own.apply_mode(&narrower.tools);
            if (own.decision, !own.is_open()) > (ruling.decision, !ruling.is_open()) {
                ruling = own;
            }
        }
        if let Some(hook) = opinions.hook {
            ruling.apply_hook(hook);
        }
        if let Some(said) = &opinions.classifier
            && self.leaves_to_classifier(&ruling, opinions)
        {
            ruling.decision = if said.is_safe {
                Decision::Allow
            } else {
                Decision::Deny
            };
            ruling.reason = Reason::Classifier(said.reason.clone());
            ruling.rule = self.tools.by_mode(ruling.decision, Reason::Mode).rule;
        }
        if let Some(consent) = &opinions.person {
            ruling.apply_consent(consent);
        }
        Ok(ruling)
    }

    /// Whether the auto mode's model decides in a person's place. It never does where a rule, a
    /// safeguard or a hook asks, or where the command would leave the sandbox.
    pub fn leaves_to_classifier(&self, ruling: &Ruling, opinions: &Opinions) -> bool {
        self.tools.mode == Mode::Auto
            && opinions
                .mode
                .is_none_or(|own| Mode::Auto.is_as_strict_as(own))
            && opinions.hook.is_none()
            && ruling.decision == Decision::Ask
            && ruling.is_open()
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
        if hook > self.decision || hook < self.decision && self.is_open() {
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
