//! What becomes of a tool call, and why.

use crate::{Decision, Rule};

#[derive(Debug, Clone)]
pub struct Ruling {
    pub decision: Decision,
    /// Code branches on this, and never on the rule, which is for people.
    pub reason: Reason,
    pub rule: Rule,
    /// Where a Bash call would run.
    pub placement: Option<Placement>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    /// A rule of the settings.
    Rule,
    /// The mode allows the call, or refuses what would need a person.
    Mode,
    /// It only reads what is open to the agent, or touches nothing.
    Harmless,
    /// It asks because nothing allows it. No other ask gives way to a hook.
    Unmatched,
    /// It asks whatever allows it, as a write to `.npmrc` does.
    Safeguard,
    /// The command could not be parsed, so no rule can vouch for it.
    Unparsed,
    /// The call came with a ticket that is not good for it.
    BadTicket,
    Hook,
    /// The auto mode's model has decided, for this reason.
    Classifier(String),
    /// A person said yes.
    Approved,
    /// It needed a person's yes, and this is why it has none.
    Unapproved(String),
}

#[derive(Debug, Clone)]
pub enum Placement {
    Sandbox,
    /// Outside, by this entry of `excludedCommands`.
    Excluded(Rule),
    /// Outside, because the call asks for it. The rule is `allowUnsandboxedCommands`.
    Requested(Rule),
}

impl Ruling {
    pub fn new(decision: Decision, reason: Reason, rule: Rule) -> Self {
        Self {
            decision,
            reason,
            rule,
            placement: None,
        }
    }

    pub(super) fn by_rule(decision: Decision, rule: &Rule) -> Self {
        Self::new(decision, Reason::Rule, rule.clone())
    }

    pub(super) fn harmless(why: &str) -> Self {
        Self::built_in(Decision::Allow, Reason::Harmless, why)
    }

    pub(super) fn safeguard(why: &str) -> Self {
        Self::built_in(Decision::Ask, Reason::Safeguard, why)
    }

    pub(super) fn built_in(decision: Decision, reason: Reason, why: &str) -> Self {
        Self::new(decision, reason, Rule::built_in("default", why))
    }

    /// The rule under which a command would run outside the sandbox.
    pub fn leaves_by(&self) -> Option<&Rule> {
        match self.placement.as_ref()? {
            Placement::Sandbox => None,
            Placement::Excluded(rule) | Placement::Requested(rule) => Some(rule),
        }
    }

    /// For a Bash call, whether it would run in the sandbox.
    pub fn is_confined(&self) -> Option<bool> {
        self.placement.as_ref().map(|_| self.leaves_by().is_none())
    }

    /// Whether it asks only because nothing allows it, so that a hook or a model may decide.
    pub fn is_open(&self) -> bool {
        self.reason == Reason::Unmatched && self.leaves_by().is_none()
    }

    /// No command leaves the sandbox without a person's yes, even if a rule allows it.
    pub fn needs_a_person(&self) -> bool {
        match self.decision {
            Decision::Allow => self.leaves_by().is_some() && self.reason != Reason::Approved,
            Decision::Ask => true,
            Decision::Deny => false,
        }
    }
}
