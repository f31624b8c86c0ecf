//! Where the loop finds skills, commands and sub-agents. The supervisor has applied the locks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Extensions {
    /// Of two definitions with one name, that of the later folder stands.
    pub folders: Vec<Folder>,
    /// As the `init` line has them.
    pub plugins: Vec<Value>,
    /// `skillOverrides`.
    pub overrides: BTreeMap<String, String>,
    /// What is left out or not followed.
    pub notices: Vec<String>,
}

/// A plugin may also name a single file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Folder {
    pub content: Content,
    pub path: PathBuf,
    pub owner: Owner,
    /// What `${NAME}` stands for in its files.
    pub variables: BTreeMap<String, String>,
    /// The rule by which its files' inline commands do not run.
    pub no_shell: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Skills,
    Commands,
    Agents,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    Managed,
    User,
    Project,
    /// With its name.
    Plugin(String),
}

impl Extensions {
    /// The folders of sub-agents. Among those, unlike among skills, a project's beat the user's.
    pub fn agents(&self) -> Vec<&Folder> {
        let mut folders = Vec::from_iter(
            self.folders
                .iter()
                .filter(|it| it.content == Content::Agents),
        );
        folders.sort_by_key(|it| (it.owner == Owner::Managed, it.owner == Owner::Project));
        folders
    }
}

impl Owner {
    /// As hooks are told of it.
    pub fn source(&self) -> &'static str {
        match self {
            Self::Managed => "policySettings",
            Self::User => "userSettings",
            Self::Project => "projectSettings",
            Self::Plugin(_) => "plugin",
        }
    }

    /// What the names of its definitions start with.
    pub fn prefix(&self) -> String {
        match self {
            Self::Plugin(name) => format!("{name}:"),
            _ => String::new(),
        }
    }
}

/// What a skill's header would change while the skill is in use. The loop gives the supervisor a
/// list of these by `agent.skills`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    pub name: String,
    pub path: PathBuf,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub hooks: Option<Value>,
}

/// The answer to `agent.skills`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Screened {
    pub notices: Vec<String>,
    /// The skills whose restrictions cannot be followed.
    pub left_out: Vec<String>,
}

/// Replaces each `${NAME}` that `variables` has, and leaves the others.
pub fn substitute(text: &str, variables: &BTreeMap<String, String>) -> String {
    let mut pieces = text.split("${");
    let mut done = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known = piece.split_once('}');
        match known.and_then(|(name, rest)| Some((variables.get(name)?, rest))) {
            Some((value, rest)) => done.extend([value, rest]),
            None => done.extend(["${", piece]),
        }
    }
    done
}
