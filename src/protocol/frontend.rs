//! What passes between the supervisor and the built-in agent's front end.
//!
//! The front end starts with a socket as its standard input and output, and writes
//! [`VERSION_LINE`] there. It gets [`Start`], and [`Update`]s after that. It talks to the loop on a
//! line of their own, so nothing that the model says passes through the supervisor's parsers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::agent::Objection;
use super::approval;

/// The argument that makes `cordon-agent` the front end.
pub const ARGUMENT: &str = "--agent-frontend";
pub const VERSION_LINE: &str = concat!("cordon-agent ", env!("CARGO_PKG_VERSION"), "\n");
/// The supervisor catches these, and passes them on as [`Update::Signal`].
pub const SIGNALS: [i32; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];
/// The longest prompt or line of input, in bytes.
pub const LONGEST_INPUT: u64 = 32 << 20;
/// Of the session protocol. New messages and members leave it alone.
pub const PROTOCOL_VERSION: u32 = 1;
/// The members of `initialize` that become flags under `--await-initialize`, and the member of the
/// response that confirms each.
pub const START_MEMBERS: [(&str, &str); 3] = [
    ("settings", "settings_applied"),
    ("disallowedTools", "disallowed_tools_applied"),
    ("additionalDirectories", "additional_directories_applied"),
];

/// Undoes all that the terminal may have been asked for: held output, the alternate screen, colours,
/// a lack of wrapping, a hidden cursor, bracketed paste, and both kinds of extended keys.
pub const RESTORE_TERMINAL: &str =
    "\x1b[?2026l\x1b[?1047l\x1b[0m\x1b[?7h\x1b[?25h\x1b[?2004l\x1b[<u\x1b[>4m";

/// Comes with a channel, standard input, standard output, and for a terminal the line of
/// [`super::input`]. The channel brings the line to the loop, once that has been told to open the
/// conversation.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub interface: Interface,
    pub prompt: Option<String>,
    /// Where to listen for questions, if anybody is there to answer them.
    pub operator_socket: Option<PathBuf>,
    /// What the supervisor has taken from standard input.
    pub read_ahead: Vec<u8>,
    pub trace: Option<TraceTo>,
}

/// Where `--debug` writes.
#[derive(Debug, Serialize, Deserialize)]
pub enum TraceTo {
    Stderr,
    File(PathBuf),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Interface {
    Terminal(Terminal),
    /// `has_host`: a program sends `stream-json` on standard input.
    Headless {
        output: Output,
        has_host: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Terminal {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub history: PathBuf,
    pub keybindings: PathBuf,
    pub has_vi_keys: bool,
    pub is_plain: bool,
    pub is_resumed: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Output {
    Text,
    Json,
    StreamJson,
}

/// From the front end. Each but the last is answered by [`Update::Reply`]. A value comes as JSON.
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
    /// Gives the conversation's id, or nothing if there is nothing to resume.
    ResumableId,
    /// Gives a [`Description`].
    Describe,
    /// Takes the hooks and the [`START_MEMBERS`] of an `initialize` request. Gives the members that
    /// confirm them, or what cannot be kept.
    Initialize(Value),
    /// Takes the client's MCP servers, which are entries by name. Gives the names that are `added`
    /// and `removed`, and `notices`.
    Servers { servers: Value, replaces: bool },
    /// Answers [`Report::Callback`]. There is no answer if the client has gone.
    Called {
        id: u64,
        answer: Option<Result<Value, String>>,
    },
    /// Asks for the reports of refusals and activity.
    Watch,
    /// Lifts a refusal, and gives what may now be done.
    Grant {
        refusal: String,
        lasts: approval::Answer,
        via: String,
    },
    /// Tells the loop to end its conversation, and to open this one or a new one. Gives the id.
    Open(Option<String>),
    /// Gives the workspace's [`Saved`] conversations, the latest first.
    Conversations,
    /// Fails if the model is locked.
    MayChangeModel { model: String, via: String },
    /// For the log.
    ModelChanged {
        model: String,
        via: String,
        refusal: Option<String>,
    },
    /// The turn with this uuid starts, or the last one has ended.
    Turn(Option<String>),
    /// Gives the paths that each turn has changed, by its uuid.
    TurnFiles,
    /// Gives a turn's changes, or the whole conversation's.
    Diff(Option<String>),
    /// Puts the files back as they were before a turn, and gives a [`Rewound`].
    Rewind { turn: String, is_dry_run: bool },
    /// Changes the permission mode, with who asks for that.
    SetMode { mode: String, via: String },
    /// Gives the rules in force, fit for a terminal.
    Policy,
    /// With the exit status, or with what went wrong.
    Exit(Result<u8, String>),
}

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    Reply(Result<String, String>),
    Signal(i32),
    Report(Report),
    /// The loop's sandbox has ended, in this way.
    LoopEnded(String),
}

/// What the supervisor says of its own accord.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// For the client.
    Line(Value),
    /// Likewise, with the id of the command that was refused.
    Refusal {
        line: Value,
        command: Option<u64>,
    },
    Notice(String),
    /// The [`Description`] may have changed.
    PolicyChanged,
    /// A `hook_callback` request for the client.
    Callback {
        id: u64,
        request: Value,
    },
    /// Nobody waits for its answer any longer.
    CallbackOver(u64),
}

/// The session, as the supervisor has it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub session_id: String,
    pub workspace: PathBuf,
    pub operator_socket: PathBuf,
    pub mode: String,
    /// Those that the user may choose.
    pub modes: Vec<String>,
    /// What the log calls the client, unless an answer names somebody.
    pub client: String,
    /// The client is asked where a person is needed.
    pub asks: bool,
    pub replays_prompts: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    pub id: String,
    /// RFC 3339.
    pub modified: String,
    pub path: PathBuf,
}

/// Paths start at the workspace.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rewound {
    pub restored: Vec<String>,
    pub kept: Vec<Kept>,
}

/// A change that was not taken back.
#[derive(Debug, Serialize, Deserialize)]
pub struct Kept {
    pub path: String,
    pub reason: String,
}
