//! The merged policy and its decisions. Nothing here does I/O.

pub mod audit;
pub mod breadth;
mod draft;
mod env;
mod files;
mod filters;
pub mod hooks;
mod limits;
mod matcher;
mod mirror;
pub mod network;
mod pattern;
mod platform;
pub mod presets;
mod regex;
mod remedy;
mod rule;
pub mod tools;
mod trial;
mod view;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use audit::AuditPolicy;
pub use draft::Drafting;
pub use env::{EnvRules, Environment};
pub use files::{Access, Effect, FileRule, FileRules, PathRule, Reads, Standing, Verdict};
pub use filters::{Denial, Filter};
pub use limits::{Limit, Limits};
pub use mirror::Mirror;
pub use pattern::Pattern;
pub use platform::{Backend, Level, Platform};
pub use regex::Leaning;
pub use remedy::{Limitations, variable_remedy};
pub use rule::{Decision, Layer, Origin, Rule};
pub use view::{Backing, Claimant, DEVICES, Place, View};

/// What all the layers say together. It answers the sandbox, the gateway and the agent's tools.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub files: FileRules,
    pub reads: Reads,
    pub draft: Drafting,
    pub env: EnvRules,
    pub limits: Limits,
    pub network: network::NetworkPolicy,
    pub tools: tools::Tools,
    /// Refusals that the summary leaves out: parts of targets, by part of the command or `*`.
    pub ignored_violations: BTreeMap<String, Vec<String>>,
    /// The rule that lets a command run unconfined where no sandbox can be built.
    pub may_run_bare: Option<Rule>,
    pub platform: Platform,
    pub limitations: Limitations,
    /// Where the user's real caches are, for naming the preset that stands in for one.
    pub home: PathBuf,
    /// The folders that are copy-on-write where that is possible. Links in them are not resolved.
    pub caches: Vec<PathBuf>,
    pub audit: AuditPolicy,
    pub hooks: hooks::Hooks,
    /// How long a question waits for a person.
    pub approval_timeout: std::time::Duration,
    /// A person is at the terminal, and may make more folders writable while the command runs.
    pub asks_for_folders: bool,
    /// The policy as it would be if the report-only files were enforced. See [`Self::set_trial`].
    pub trial: Option<Box<Policy>>,
}
