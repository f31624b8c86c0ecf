//! A rule, where it came from, and what it can decide.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The settings layers, lowest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Default,
    User,
    Project,
    Local,
    Flag,
    Managed,
}

/// The place where a value was written.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub layer: Layer,
    /// A file's path, or the name of a flag.
    pub file: String,
    pub line: Option<u32>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// One rule, as its author wrote it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rule {
    /// The setting that holds it, such as `sandbox.filesystem.denyRead`.
    pub key: String,
    /// The entry itself, such as `~/.ssh` or `Read(.env)`.
    pub text: String,
    pub origin: Origin,
}

impl Rule {
    /// The keys under which the log names what no setting decided.
    pub const HOOK: &str = "hooks";
    pub const APPROVAL: &str = "approval";
    pub const TICKET: &str = "ticket";

    /// The key of the built-in write denies that yield to an allow which names their path.
    pub const WIDE_WORKSPACE: &str = "wide workspace";

    /// A rule that is part of the program and stands in no settings file.
    pub fn built_in(key: &str, text: &str) -> Self {
        Self {
            key: key.to_owned(),
            text: text.to_owned(),
            origin: Origin {
                layer: Layer::Default,
                file: "built-in".to_owned(),
                line: None,
            },
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.text)
    }
}

/// What the policy says of an action. Of two decisions, the greater wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}
