//! The mechanisms that can confine a command, and how much a policy demands of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Rule;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Native,
    Bwrap,
    Landlock,
    Walls,
    Seatbelt,
}

/// How much a backend enforces. A greater level is stricter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// File rules hold for what exists at the start.
    Walls,
    /// Rules hold by name, among the host's own processes and on its loopback.
    Rules,
    /// Rules hold by name, and the command has processes and a network of its own.
    Full,
}

#[derive(Debug, Clone)]
pub struct Platform {
    /// `None` leaves the choice to probes.
    pub backend: Option<(Backend, Rule)>,
    pub minimum: (Level, Rule),
    /// The names of macOS services that may be looked up. A final `*` is a wildcard.
    pub mach_services: Vec<String>,
}

impl Default for Platform {
    fn default() -> Self {
        Self {
            backend: None,
            minimum: (Level::Rules, Rule::built_in("cordon.minimumLevel", "rules")),
            mach_services: Vec::new(),
        }
    }
}

impl Backend {
    /// The best first.
    pub const ALL: [Self; 5] = [
        Self::Native,
        Self::Bwrap,
        Self::Landlock,
        Self::Walls,
        Self::Seatbelt,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Bwrap => "bwrap",
            Self::Landlock => "landlock",
            Self::Walls => "walls",
            Self::Seatbelt => "seatbelt",
        }
    }

    pub fn level(self) -> Level {
        match self {
            Self::Native | Self::Bwrap => Level::Full,
            Self::Landlock | Self::Seatbelt => Level::Rules,
            Self::Walls => Level::Walls,
        }
    }

    /// It makes no namespaces.
    pub fn shares_the_host(self) -> bool {
        self.level() == Level::Rules
    }

    /// With no broker there is no journal either.
    pub fn has_a_broker(self) -> bool {
        matches!(self, Self::Native | Self::Bwrap | Self::Landlock)
    }

    /// Cordon makes the namespaces itself, and so holds capabilities in them.
    pub fn makes_namespaces(self) -> bool {
        matches!(self, Self::Native | Self::Walls)
    }

    /// For the log.
    pub fn describe(self) -> String {
        format!("backend {self}, level {}", self.level())
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Walls => "walls",
            Self::Rules => "rules",
            Self::Full => "full",
        })
    }
}
