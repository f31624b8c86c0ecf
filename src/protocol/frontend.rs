//! What passes between the supervisor and the built-in agent's front end.
//!
//! The front end starts with a socket as its standard input and output, and writes
//! [`VERSION_LINE`] there. It gets [`Start`], and [`Update`]s after that. It talks to the loop on a
//! line of their own, so nothing that the model says passes through the supervisor's parsers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::agent::Objection;
use super::approval;

/// The argument that makes `cordon-agent` the front end.
pub const ARGUMENT: &str = "--agent-frontend";
pub const VERSION_LINE: &str = concat!("cordon-agent ", env!("CARGO_PKG_VERSION"), "\n");
/// The supervisor catches these, and passes them on as [`Update::Signal`].
pub const SIGNALS: [i32; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];
/// The longest prompt or line of input, in bytes.
pub const LONGEST_INPUT: u64 = 32 << 20;

/// Comes with the line to the loop, standard input and standard output. The loop has been told to
/// open the conversation.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub interface: Interface,
    pub prompt: Option<String>,
    /// Where to listen for questions, if anybody is there to answer them.
    pub operator_socket: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Interface {
    Terminal {
        workspace: PathBuf,
        history: PathBuf,
        has_vi_keys: bool,
    },
    /// `has_host`: a program sends `stream-json` on standard input.
    Headless { output: Output, has_host: bool },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Output {
    Text,
    Json,
    StreamJson,
}

/// From the front end. Each but the last is answered by [`Update::Reply`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Settles a question, unless that has happened elsewhere.
    Settle {
        question: u64,
        answer: approval::Answer,
        /// With the id of the call.
        objection: Option<(String, Objection)>,
        /// How the answer came.
        via: String,
    },
    /// Tells the loop to open a new conversation.
    NewConversation,
    /// Gives the conversation's id, or nothing if there is nothing to resume.
    ResumableId,
    /// Gives the permission mode's name.
    Mode,
    /// Changes it, with who asks for that.
    SetMode { mode: String, via: String },
    /// Gives the rules in force, fit for a terminal.
    Policy,
    /// Counts what has changed since the last of these as one turn.
    EndTurn,
    /// Takes back a turn's changes, and gives what the model should be told.
    Undo,
    /// With the exit status, or with what went wrong.
    Exit(Result<u8, String>),
}

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    Reply(Result<String, String>),
    Signal(i32),
    /// The loop's sandbox has ended, in this way.
    LoopEnded(String),
}
