//! A tool as the model is told of it.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::api::provider::ToolDefinition;

#[derive(Default)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
    /// The server, and its own name for the tool.
    pub origin: Option<(String, String)>,
    pub only_reads: bool,
    /// It changes only the team's tasks and messages, so an agent that only reads may have it.
    pub coordinates: bool,
    pub is_for_main: bool,
    /// A rule denies every call, so the model is not told of it. A call is refused as any other.
    pub is_hidden: bool,
}

/// What a member in plan mode has in place of the lead's `ExitPlanMode`.
pub static MEMBERS_PLAN: LazyLock<Arc<Tool>> = LazyLock::new(|| {
    Arc::new(Tool {
        name: "ExitPlanMode".to_owned(),
        description:
            "Gives the lead your plan. Stop after it: the lead's answer comes as a message."
                .to_owned(),
        schema: json!({"type": "object", "properties": {"plan": {"type": "string"}}, "required": ["plan"]}),
        ..Tool::default()
    })
});

impl Tool {
    pub fn definition(&self) -> ToolDefinition<'_> {
        ToolDefinition::Function {
            name: &self.name,
            description: &self.description,
            schema: &self.schema,
        }
    }

    /// Whether it surely changes no file. A server's word for its own tool is not taken here.
    pub fn is_harmless(&self) -> bool {
        self.coordinates || self.only_reads && self.origin.is_none()
    }

    pub fn is_for_judges(&self) -> bool {
        ["Read", "Glob", "Grep"].contains(&self.name.as_str())
    }
}

/// The member of a built-in tool's input that is a path.
pub fn path_member(tool: &str) -> Option<&'static str> {
    match tool {
        "Read" | "Write" | "Edit" => Some("file_path"),
        "NotebookEdit" => Some("notebook_path"),
        "Glob" | "Grep" => Some("path"),
        _ => None,
    }
}

/// `path` with each `name/..` taken out.
pub fn without_detours(path: &str) -> String {
    if !path.split('/').any(|part| part == "..") {
        return path.to_owned();
    }
    let mut direct = PathBuf::from(".");
    for part in Path::new(path).components() {
        match part {
            Component::ParentDir if direct.file_name().is_some() && direct != Path::new("./~") => {
                _ = direct.pop()
            }
            Component::ParentDir if direct == Path::new("/") => {}
            _ => direct.push(part),
        }
    }
    let bare = direct
        .strip_prefix(".")
        .ok()
        .filter(|it| *it != Path::new(""));
    // A folder that is named `~` does not become the home folder.
    let bare = bare.filter(|it| it.starts_with("~") == path.starts_with('~'));
    bare.unwrap_or(&direct).display().to_string()
}
