//! The format of an adapter, which `docs/adapters.md` explains.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Description {
    /// The version of this format.
    pub v: Option<u32>,
    pub title: String,
    pub programs: Vec<String>,
    pub packages: Vec<String>,
    pub versions: Vec<String>,
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub pass: Vec<String>,
    pub refused: Vec<String>,
    pub commands: Commands,
    pub servers: Vec<String>,
    pub folders: Vec<Folder>,
    pub models: Vec<Model>,
    pub project: Project,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    /// It starts its commands through a shell, and so they can run beside it.
    pub shell: bool,
    pub wrapper: Option<Wrapper>,
    /// What commands read in the agent's state.
    pub read: Vec<String>,
}

/// What an agent puts around the model's command.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wrapper {
    pub start: String,
    pub end: String,
    /// Runs in place of `start`.
    pub instead: Option<String>,
}

/// One of the user's folders, and what the agent's state shows of it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Folder {
    /// The first whose variable is set counts.
    pub of: Vec<String>,
    pub at: String,
    pub links: Vec<String>,
    pub files: Vec<File>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: String,
    pub kind: Kind,
    /// Of a configuration: the members that the agent may save for its next session.
    #[serde(default)]
    pub saved: Vec<String>,
    /// Of a configuration: members that Cordon sets.
    #[serde(default)]
    pub set: Map<String, Value>,
    /// Of a login: the members that go back to the user's file when the agent renews them.
    #[serde(default)]
    pub renewed: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Config,
    Login,
    Variables,
    /// Copied when the user's is the newer, and otherwise left to the agent.
    Data,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Model {
    /// A table, for each of whose members this entry holds with `{name}` filled in.
    pub each: Option<String>,
    pub url: Vec<String>,
    pub keys: Vec<String>,
    /// Tokens that the agent holds itself.
    pub login: Vec<String>,
    /// Opened together with the URL.
    pub domains: Vec<String>,
    /// The agent sends the key where the gateway cannot exchange it, as in a URL.
    pub real_key: bool,
    /// It is opened if no other is.
    pub fallback: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    /// For each file that the agent reads in a project, the members that it may see.
    pub files: BTreeMap<String, Vec<String>>,
    /// A member that holds one of these texts is left out all the same.
    pub without: Vec<String>,
    pub hidden: Vec<String>,
    /// The agent makes commits with `git` itself.
    pub commits: bool,
}

impl Description {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.v.is_none_or(|v| v == 1),
            "this Cordon reads adapters with v = 1 only"
        );
        let mut paths = Vec::from_iter(self.project.files.keys());
        paths.extend(self.project.hidden.iter().chain(&self.commands.read));
        for folder in &self.folders {
            for place in &folder.of {
                ensure!(
                    place.starts_with(['/', '~', '$']),
                    "\"{place}\" must start with /, ~ or a $VARIABLE"
                );
            }
            paths.push(&folder.at);
            for name in folder
                .links
                .iter()
                .chain(folder.files.iter().map(|it| &it.name))
            {
                let is_name = !name.is_empty() && !name.contains('/');
                ensure!(
                    is_name,
                    "\"{name}\" must be a name in its folder, without /"
                );
                paths.push(name);
            }
        }
        for path in paths {
            let mut parts = Path::new(path).components();
            ensure!(
                parts.all(|part| matches!(part, Component::Normal(_))),
                "\"{path}\" must be a relative path without . or .."
            );
        }
        ensure!(
            self.models.iter().all(|it| !it.url.is_empty()),
            "a model needs \"url\""
        );
        for name in self.variables.keys() {
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            ensure!(is_name, "\"{name}\" cannot be the name of a variable");
        }
        Ok(())
    }
}

/// Lays `more` over `base`: tables merge, and lists add up.
pub fn extend(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            for (name, value) in more {
                extend(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(more)) => base.extend(more),
        (base, more) => *base = more,
    }
}
