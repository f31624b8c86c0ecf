//! The permission rules and the mode, as the settings give them.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::command_pattern::CommandPattern;
use super::ruling::{Reason, Ruling};
use crate::matcher::Case;
use crate::network::HostPattern;
use crate::{Decision, FileRule, FileRules, Rule};

/// What becomes of a call that no rule decides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    BypassPermissions,
    /// As `AcceptEdits`, and the built-in agent's model is asked before a person.
    Auto,
    AcceptEdits,
    #[default]
    Default,
    Plan,
    DontAsk,
}

impl Mode {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "bypassPermissions" => Self::BypassPermissions,
            "acceptEdits" => Self::AcceptEdits,
            "auto" => Self::Auto,
            "default" | "manual" => Self::Default,
            "plan" => Self::Plan,
            "dontAsk" => Self::DontAsk,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::BypassPermissions => "bypassPermissions",
            Self::Auto => "auto",
            Self::AcceptEdits => "acceptEdits",
            Self::Default => "default",
            Self::Plan => "plan",
            Self::DontAsk => "dontAsk",
        }
    }

    pub fn accepts_edits(self) -> bool {
        matches!(self, Self::AcceptEdits | Self::Auto)
    }

    /// `plan` asks for edits that `dontAsk` lets a rule allow, and `dontAsk` refuses what `plan`
    /// would ask for, so neither is as strict as the other.
    pub fn is_as_strict_as(self, other: Self) -> bool {
        let rank = |mode| match mode {
            Self::BypassPermissions => 0,
            Self::Auto => 1,
            Self::AcceptEdits => 2,
            Self::Default => 3,
            Self::Plan | Self::DontAsk => 4,
        };
        self == other || rank(self) > rank(other)
    }
}

/// One reading of a rule that is about something other than paths.
#[derive(Debug, Clone)]
pub struct ToolRule {
    pub decision: Decision,
    /// The tool's name, in which `*` is a wildcard.
    pub tool: String,
    pub subject: Subject,
    pub rule: Rule,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// Every call of the tool.
    Any,
    Command(CommandPattern),
    Domain(HostPattern),
    /// Calls whose input has this member, with a value that matches the wildcard pattern.
    Parameter(String, String),
}

#[derive(Debug, Clone, Default)]
pub struct Tools {
    pub rules: Vec<ToolRule>,
    /// The `Read(…)` and `Edit(…)` rules.
    pub paths: Vec<(Decision, FileRule)>,
    pub mode: Mode,
    pub mode_rule: Option<Rule>,
    /// `disableAutoMode`, if it is set.
    pub auto_forbidden: Option<Rule>,
    /// The built-in agent's plan, which it may write in any mode.
    pub plan_file: Option<PathBuf>,
    /// The workspace's root and `additionalDirectories`, as real paths.
    pub working_directories: Vec<PathBuf>,
    pub block_outside_reads: Option<Rule>,
    pub block_outside_writes: Option<Rule>,
    /// `autoAllowBashIfSandboxed`, if it is on.
    pub auto_allow: Option<Rule>,
    /// `allowUnsandboxedCommands`, if it is on.
    pub may_leave_sandbox: Option<Rule>,
    pub excluded: Vec<(CommandPattern, Rule)>,
    /// The only MCP servers whose tools may be called, if there is such a list.
    pub only_servers: Option<(Vec<String>, Rule)>,
    /// The skills that allow tools or add hooks, so that the model needs leave to use them.
    pub granting_skills: Vec<String>,
    /// Built from `paths` on first use: `cordon run` never needs it.
    compiled: OnceLock<Compiled>,
}

/// The `Read(…)` and `Edit(…)` rules by their decision. Here allows ignore letter case too.
#[derive(Debug, Clone)]
pub(super) struct Compiled {
    pub allowed: FileRules,
    pub asked: FileRules,
    pub denied: FileRules,
}

impl Tools {
    /// Takes out the rules for which `keeps` says no.
    pub fn retain(&mut self, keeps: impl Fn(&Rule) -> bool) {
        self.rules.retain(|it| keeps(&it.rule));
        self.paths.retain(|(_, it)| keeps(&it.rule));
        self.compiled.take();
    }

    /// Adds the rules of `other` that have this decision, under another key.
    pub fn adopt(&mut self, other: &Self, decision: Decision, key: &str) {
        for it in other.rules.iter().filter(|it| it.decision == decision) {
            let mut it = it.clone();
            key.clone_into(&mut it.rule.key);
            self.rules.push(it);
        }
        for (_, it) in other.paths.iter().filter(|it| it.0 == decision) {
            let mut it = it.clone();
            key.clone_into(&mut it.rule.key);
            self.paths.push((decision, it));
        }
        self.compiled.take();
    }

    pub(super) fn by_mode(&self, decision: Decision, reason: Reason) -> Ruling {
        match &self.mode_rule {
            Some(rule) => Ruling::new(decision, reason, rule.clone()),
            None => Ruling::built_in(decision, reason, "no rule allows it"),
        }
    }

    pub(super) fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| {
            let of = |wanted| {
                let mut rules = FileRules::with_allows(Case::Ignored);
                let chosen = self
                    .paths
                    .iter()
                    .filter(|(decision, _)| *decision == wanted);
                chosen.for_each(|(_, rule)| rules.add(rule.clone()));
                rules
            };
            Compiled {
                allowed: of(Decision::Allow),
                asked: of(Decision::Ask),
                denied: of(Decision::Deny),
            }
        })
    }
}

impl ToolRule {
    pub(super) fn ruling(&self) -> Ruling {
        Ruling::by_rule(self.decision, &self.rule)
    }
}
