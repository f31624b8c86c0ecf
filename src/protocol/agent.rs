//! What passes between the supervisor and the built-in agent beside the control protocol. Both
//! are of one version, so none of this is a public promise.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Channel;

/// The argument that makes `cordon-agent` the agent's loop.
pub const LOOP_ARGUMENT: &str = "--agent-loop";
/// The argument that makes `cordon-agent` do one file tool's work.
pub const FILES_ARGUMENT: &str = "--agent-files";

/// What the user has chosen for the loop.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub model: Option<String>,
    pub fallback_model: Option<String>,
    pub max_turns: Option<u32>,
    pub max_budget_usd: Option<f64>,
    pub system_prompt: Option<String>,
    pub append_system_prompt: Option<String>,
    /// A person, or a program that stands for one, answers questions.
    pub is_attended: bool,
}

/// The loop's first message. All paths are real.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub options: Options,

    pub cwd: PathBuf,
    pub root: PathBuf,
    pub home: PathBuf,
    /// The administrator's and the user's folders of instructions and sub-agents.
    pub managed_dir: PathBuf,
    pub user_dir: PathBuf,
    pub servers: Vec<Server>,
}

/// An MCP server. Its command, address and secrets stay with the supervisor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    /// `None` if it may not be used.
    pub transport: Option<Transport>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    Stdio,
    Http,
}

/// Comes with the transcript's descriptor.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Opening {
    pub session_id: String,
    pub path: PathBuf,
    /// Where hooks can read the transcript.
    pub shown_path: PathBuf,
    /// As the `SessionStart` event has it.
    pub source: String,
}

/// From the front end, but for `Open`, which is the supervisor's. Each but the last two is answered by [`News::Idle`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Open(Opening),
    /// A message's content.
    Prompt(Value),
    /// With what the summary should attend to.
    Compact(String),
    Cost,
    /// Something that the model should know when it is next asked.
    Note(String),
    /// With the reason, as the `SessionEnd` event has it.
    End(String),
    Interrupt,
    /// To [`News::Questions`]: the answers by question, or why there are none.
    Answers(Result<Value, String>),
}

/// What the one who was asked about a call said beside no.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Objection {
    Message(String),
    /// Use this input instead.
    Input(Value),
}

/// From the loop.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    /// A line of `stream-json` output.
    Line(Value),
    /// The next piece of the answer.
    Text(String),
    /// For the user.
    Notice(String),
    /// A call of `AskUserQuestion`: its id and input.
    Questions(String, Value),
    Idle,
    /// The loop cannot go on.
    Fatal(String),
}

/// Carries messages as JSON text, since the channel's own encoding cannot hold a [`Value`].
pub struct Link(pub Channel);

impl Link {
    pub fn send(&self, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.0.send(&serde_json::to_string(message)?, files)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let Some((text, files)) = self.0.receive::<String>()? else {
            return Ok(None);
        };
        Ok(Some((serde_json::from_str(&text)?, files)))
    }
}

/// An HTTP request that the agent asks for. It is the first message on the channel that
/// `agent.http` is given.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// To the Messages API. The supervisor adds the key.
    Model { body: String },
    /// A GET.
    Page { url: String },
    Mcp {
        server: String,
        headers: BTreeMap<String, String>,
        body: String,
    },
}

/// A piece of the answer to a [`Request`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Piece {
    Head {
        status: u16,
        headers: BTreeMap<String, String>,
    },
    Data(Vec<u8>),
    End,
    Failed {
        why: String,
        may_pass: bool,
    },
}

/// The answer to `agent.screen`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Screened {
    pub mode: String,
    /// Those of the tools and URLs asked about that the policy rules out altogether.
    pub denied: Vec<String>,
}

/// A server's name as it stands in its tools' names.
pub fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// A random UUID.
pub fn new_id() -> String {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    let bytes = random.expect("the system gives random numbers").expose();
    uuid::Builder::from_random_bytes(bytes)
        .into_uuid()
        .to_string()
}
