//! A tool as the model is told of it.

use serde_json::Value;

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
