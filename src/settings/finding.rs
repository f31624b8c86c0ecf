//! What there is to say about the settings: errors, warnings and notes, each with its place.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cordon_text::printable;
use serde::Serialize;

use super::document::Position;

/// A file or flag, and a position in it where there is one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    pub at: Position,
}

impl Place {
    pub fn whole(file: impl Into<String>) -> Self {
        Self {
            file: file.into(),
            at: Position::default(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file))?;
        match self.at {
            Position { line: 0, .. } => Ok(()),
            Position { line, column } => write!(f, ":{line}:{column}"),
        }
    }
}

/// Settings from which no policy can be made.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {}", printable(message))]
pub struct Error {
    pub place: Place,
    pub message: String,
}

impl Error {
    pub fn new(place: Place, message: impl Into<String>) -> Self {
        Self {
            place,
            message: message.into(),
        }
    }
}

/// In the order in which findings are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Meant to restrict, and Cordon cannot do what it says.
    Unenforced,
    /// A lock or a managed value prevails over it.
    Overridden,
    /// Grants that wait for `cordon trust`.
    Untrusted,
    /// The workspace is more than one project.
    WideWorkspace,
    /// A managed file or the signed policy is near its end.
    Expiring,
    UnknownKey,
    Malformed,
    /// Understood, and without effect in Cordon.
    Ignored,
    /// It keeps commands from working at all.
    Obstructive,
    /// Another rule always decides first.
    Shadowed,
    MatchesNothing,
    Risky,
    OlderSpelling,
    /// Worth knowing, and nothing to mend.
    Remark,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Note,
    /// Fails `cordon policy check`.
    Warning,
    /// Stops the start.
    Error,
}

impl Kind {
    pub fn severity(self) -> Severity {
        match self {
            Self::Unenforced => Severity::Error,
            Self::Untrusted
            | Self::WideWorkspace
            | Self::Expiring
            | Self::OlderSpelling
            | Self::Remark => Severity::Note,
            _ => Severity::Warning,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub kind: Kind,
    pub place: Place,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, printable(&self.message))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Findings {
    all: Vec<Finding>,
    /// Claude Code's own keys, by file. They matter only to those who use the built-in agent.
    foreign: BTreeMap<String, BTreeSet<String>>,
}

impl Findings {
    pub fn add(&mut self, kind: Kind, place: Place, message: impl Into<String>) {
        let finding = Finding {
            kind,
            place,
            message: message.into(),
        };
        // One rule may be read in several ways, with the same thing to say of each.
        if self.all.last() != Some(&finding) {
            self.all.push(finding);
        }
    }

    pub(crate) fn pass_over(&mut self, file: &str, key: &str) {
        let keys = self.foreign.entry(file.to_owned()).or_default();
        keys.insert(key.to_owned());
    }

    /// A line for each file that has keys which only Claude Code follows.
    pub fn passed_over(&self) -> impl Iterator<Item = String> {
        const MOST: usize = 30;
        self.foreign.iter().map(|(file, keys)| {
            let named: Vec<_> = keys.iter().take(MOST).map(String::as_str).collect();
            let more = if keys.len() > MOST { " and more" } else { "" };
            printable(format!("{file}: not followed: {}{more}", named.join(", ")))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.all.iter()
    }

    /// By kind, and within a kind in the order found.
    pub fn sorted(&self) -> Vec<&Finding> {
        let mut findings: Vec<_> = self.iter().collect();
        findings.sort_by_key(|finding| finding.kind);
        findings
    }

    /// The few that are worth a line before every command. Many of one kind fold into their first.
    pub fn in_brief(&self) -> Vec<Finding> {
        const MOST_OF_A_KIND: usize = 3;
        let mut brief = Vec::new();
        for alike in self.sorted().chunk_by(|a, b| a.kind == b.kind) {
            let first = alike[0];
            if first.kind == Kind::Remark {
                continue;
            }
            if alike.len() <= MOST_OF_A_KIND {
                brief.extend(alike.iter().copied().cloned());
                continue;
            }
            let (message, more) = (&first.message, alike.len() - 1);
            brief.push(Finding {
                message: format!("{message} (`cordon policy check` lists {more} more like it)"),
                ..first.clone()
            });
        }
        brief
    }
}
