//! One value or list entry, with its source and what became of it in the merge.

use std::sync::Arc;

use cordon_policy::{Layer, Origin, Rule};

use super::document::Node;
use super::finding::{Error, Place};
use super::key::Key;
use super::source::Source;

/// The longest text of a rule that is quoted in messages and events.
const MAX_QUOTE: usize = 300;

#[derive(Debug, Clone)]
pub struct Setting {
    pub key: &'static Key,
    pub source: Arc<Source>,
    /// For a key that is a map, the name within it.
    pub member: Option<String>,
    /// It has the key's shape, or for a list or map that of an entry.
    pub node: Node,
    pub status: Status,
    /// It loosens what the layers beneath it say.
    pub is_grant: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    InForce,
    /// A later value took its place.
    Replaced,
    /// It waits for `cordon trust`.
    Untrusted,
    /// This rule forbids it.
    Locked(Box<Rule>),
    /// Its layer may not set it, or Cordon does not offer it.
    Ignored,
}

impl Setting {
    pub fn layer(&self) -> Layer {
        self.source.layer
    }

    /// The string, or nothing if the value is of another kind.
    pub fn text(&self) -> &str {
        self.node.text().unwrap_or_default()
    }

    pub fn is_true(&self) -> bool {
        self.node.flag() == Some(true)
    }

    /// The setting as a rule, to be named in decisions.
    pub fn rule(&self) -> Rule {
        let mut text = match (&self.member, self.node.text()) {
            // A variable's value or a server's entry may hold a secret, and rules are logged.
            (Some(name), _)
                if matches!(self.key.name, "env" | "mcpServers" | "managedMcpServers") =>
            {
                name.clone()
            }
            (Some(name), _) => format!("{name}: {}", self.node),
            (None, Some(text)) => text.to_owned(),
            (None, None) => self.node.to_string(),
        };
        if text.len() > MAX_QUOTE {
            text.truncate(text.floor_char_boundary(MAX_QUOTE));
            text.push('…');
        }
        Rule {
            key: self.key.name.to_owned(),
            text,
            origin: Origin {
                layer: self.layer(),
                file: self.source.name.clone(),
                line: Some(self.node.at.line).filter(|&line| line > 0),
            },
        }
    }

    /// A path in this setting, made absolute as in `sandbox.filesystem`. Links are not followed.
    pub fn path(&self, text: &str, places: &super::Places) -> std::path::PathBuf {
        super::paths::literal(text, &self.source, places)
    }

    pub fn place(&self) -> Place {
        self.source.place(self.node.at)
    }

    /// An error at `node`, which is this setting's value or a part of it.
    pub fn error(&self, node: &Node, message: impl std::fmt::Display) -> Error {
        let message = format!("{}: {message}", self.key.name);
        Error::new(self.source.place(node.at), message)
    }

    /// Fails if this setting is a table with a member that is not one of `known`.
    pub fn expect_members(&self, known: &[&str]) -> Result<(), Error> {
        let mut members = self.node.members().iter();
        let Some(stranger) = members.find(|member| !known.contains(&member.name.as_str())) else {
            return Ok(());
        };
        let hint = match super::unknown::closest(&stranger.name, known.iter().copied()) {
            Some(name) => format!("did you mean \"{name}\"?"),
            None => format!("known: {}", known.join(", ")),
        };
        let (key, name) = (self.key.name, &stranger.name);
        let message = format!("{key}: unknown key \"{name}\" ({hint})");
        Err(Error::new(self.source.place(stranger.at), message))
    }
}
