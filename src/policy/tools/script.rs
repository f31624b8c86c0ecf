//! A shell command line, as the parser helper has taken it apart.

use serde::{Deserialize, Serialize};

use crate::Access;

/// The longest command line, in bytes: what Linux takes as one argument.
pub const MAX_LENGTH: usize = 128 << 10;
/// The deepest nesting of substitutions, of wrappers, and of scripts in scripts.
pub const MAX_NESTING: usize = 12;
/// The deepest nesting of loops, conditions and groups.
pub const MAX_COMPOUND_NESTING: usize = 100;
/// The most command substitutions and scripts in scripts.
pub const MAX_INNER_SCRIPTS: usize = 4096;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Word {
    /// As written.
    pub raw: String,
    /// Without quotes. Expansions stay as written.
    pub text: String,
    /// Its value is known only when it runs.
    pub is_dynamic: bool,
    /// It starts with an unquoted `~`.
    pub is_from_home: bool,
}

/// A simple command.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Part {
    /// The names assigned before the program's.
    pub assigned: Vec<String>,
    pub words: Vec<Word>,
    pub redirections: Vec<(Access, Word)>,
    /// It stands in a string that another command runs, as in `sh -c '…'`.
    pub is_quoted: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Script {
    pub parts: Vec<Part>,
    /// Each pipeline of several commands, with single spaces and no quotes.
    pub pipelines: Vec<String>,
    /// It is more than simple commands joined by `&&`, `||`, `;`, `|` and newlines.
    pub is_intricate: bool,
    /// Some of it could not be parsed, and was only split at its punctuation.
    pub is_guessed: bool,
}

/// The limit that a line is past.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
pub enum TooComplex {
    #[error("its substitutions, wrappers or scripts nest more than {MAX_NESTING} deep")]
    Nesting,
    #[error("its loops, conditions or groups nest more than {MAX_COMPOUND_NESTING} deep")]
    CompoundNesting,
    #[error("it has more than {MAX_INNER_SCRIPTS} substitutions and inner scripts")]
    InnerScripts,
}

/// Why a command line has no [`Script`].
#[derive(Debug, Clone, thiserror::Error)]
pub enum Unparsed {
    #[error(transparent)]
    TooComplex(TooComplex),
    /// With the cause, for people.
    #[error("{0}")]
    Failed(String),
}
