//! What passes between the supervisor and the built-in agent beside the control protocol. Both
//! are of one version, so none of this is a public promise.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::extensions::{Extensions, Owner};
use super::{Channel, mcp};

/// The argument that makes `cordon-agent` the agent's loop.
pub const LOOP_ARGUMENT: &str = "--agent-loop";
/// The argument that makes `cordon-agent` do one file tool's work.
pub const FILES_ARGUMENT: &str = "--agent-files";
/// The argument that makes `cordon-agent` read a [`Setup`] and write a [`Listing`], as JSON.
pub const LIST_ARGUMENT: &str = "--agent-list";

/// The definitions of sub-agents, and why any is left out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub agents: Vec<Value>,
    pub notices: Vec<String>,
}

/// What the user has chosen for the loop.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub model: Option<String>,
    /// `--model` has given it, so it beats the model of `--agent`.
    pub names_model: bool,
    pub fallback_model: Option<String>,
    pub max_turns: Option<u32>,
    pub max_budget_usd: Option<f64>,
    pub system_prompt: Option<String>,
    pub append_system_prompt: Option<String>,
    /// A person, or a program that stands for one, answers questions.
    pub is_attended: bool,
    /// A program sends the prompts, so the loop starts only after [`Order::Begin`].
    pub awaits_client: bool,
    /// `enabled`, `adaptive` or `disabled`.
    pub thinking: Option<String>,
    pub max_thinking_tokens: Option<u32>,
    /// `summarized` or `omitted`.
    pub thinking_display: Option<String>,
    pub effort: Option<String>,
    /// Names for the `anthropic-beta` header.
    pub betas: Vec<String>,
    /// The shape that the last answer must have.
    pub json_schema: Option<Value>,
    /// The sub-agent as which the main loop runs.
    pub agent: Option<String>,
    /// Sub-agents by name, each as the Agent SDK's `AgentDefinition`.
    pub agents: BTreeMap<String, Value>,
    /// The only built-in tools that the model gets.
    pub tools: Option<Vec<String>>,
    /// The only skills that the model gets.
    pub skills: Option<Vec<String>>,
    /// The only ones of `user`, `project` and `local` whose instructions, skills, commands and
    /// sub-agents are read.
    pub setting_sources: Option<Vec<String>>,
    /// The name of a worktree to start in. If it is empty, one is made up.
    pub worktree: Option<String>,
    /// `init` or `maintenance`, if the `Setup` hooks are to run.
    pub setup_trigger: Option<String>,
    /// No skill or custom command is read.
    pub omits_commands: bool,
    pub include_partial_messages: bool,
    pub include_hook_events: bool,
    pub debug: bool,
}

impl Options {
    /// Whether the layer `source` is read: `user`, `project` or `local`.
    pub fn reads(&self, source: &str) -> bool {
        let chosen = self.setting_sources.as_ref();
        chosen.is_none_or(|chosen| chosen.iter().any(|name| name == source))
    }

    /// Likewise for a folder of skills, commands or sub-agents.
    pub fn reads_from(&self, owner: &Owner) -> bool {
        match owner {
            Owner::User => self.reads("user"),
            Owner::Project => self.reads("project"),
            Owner::Managed | Owner::Plugin(_) => true,
        }
    }
}

/// The members of a client's `initialize` request that stand for flags.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Initialization {
    system_prompt: Option<Paragraphs>,
    append_system_prompt: Option<String>,
    json_schema: Option<serde_json::Map<String, Value>>,
    agents: Option<BTreeMap<String, Value>>,
    skills: Option<Vec<String>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Paragraphs {
    One(String),
    Several(Vec<String>),
}

impl Initialization {
    pub fn apply_to(self, options: &mut Options) {
        /// The Agent SDK's mark for where a prompt's fixed part ends.
        const BOUNDARY: &str = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__";
        let prompt = self.system_prompt.map(|prompt| match prompt {
            Paragraphs::One(text) => text,
            Paragraphs::Several(mut texts) => {
                texts.retain(|text| text != BOUNDARY);
                texts.join("\n\n")
            }
        });
        options.system_prompt = prompt.or(options.system_prompt.take());
        let appended = options.append_system_prompt.take().into_iter();
        options.append_system_prompt = appended
            .chain(self.append_system_prompt)
            .reduce(|all, next| all + "\n\n" + &next);
        options.json_schema = self
            .json_schema
            .map(Value::Object)
            .or(options.json_schema.take());
        options.agents.extend(self.agents.unwrap_or_default());
        options.skills = self.skills.or(options.skills.take());
    }
}

/// What a turn starts with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prompt {
    pub uuid: String,
    /// A message's content.
    pub content: Value,
    /// No person typed it, so `/name` and `@path` in it are plain text.
    pub is_verbatim: bool,
}

impl<T: Into<Value>> From<T> for Prompt {
    fn from(content: T) -> Self {
        Self {
            uuid: new_id(),
            content: content.into(),
            is_verbatim: false,
        }
    }
}

impl Prompt {
    /// Without its attachments.
    pub fn text(&self) -> String {
        let blocks = self.content.as_array().into_iter().flatten();
        let texts = blocks.map(|block| &block["text"]).chain([&self.content]);
        texts
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join("\n")
    }
}

/// The loop's part of `cordon_state`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LoopState {
    pub model: String,
    pub cwd: PathBuf,
    pub branch: Option<String>,
    pub context_tokens: u64,
    pub context_window: u64,
    pub cost_usd: f64,
}

/// The loop's first message. All paths are real.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub options: Options,
    pub catalog: super::models::Catalog,

    pub cwd: PathBuf,
    pub root: PathBuf,
    pub home: PathBuf,
    /// The administrator's and the user's folders of instructions and sub-agents.
    pub managed_dir: PathBuf,
    pub user_dir: PathBuf,
    /// Where the agent's tools find the plan. The supervisor writes it.
    pub plan_file: PathBuf,
    pub has_diagnostics: bool,
    pub servers: Vec<mcp::Server>,
    pub extensions: Extensions,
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

/// From the front end, but for `Open`, which is the supervisor's. Each up to `End` is answered
/// by [`News::Idle`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Open(Opening),
    Prompt(Prompt),
    /// Something that the model should know when it is next asked.
    Note(String),
    /// With the reason, as the `SessionEnd` event has it.
    End(String),
    Interrupt,
    /// To [`News::Questions`]: the answers by question, or why there are none.
    Answers(Result<Value, String>),
    /// The client has sent its first line.
    Begin(Box<Initialization>),
    /// A client's `control_request`. It is answered by [`News::Controlled`].
    Control {
        id: u64,
        request: Value,
    },
    /// The client's answer to [`News::Request`].
    Response {
        id: u64,
        result: Result<Value, String>,
    },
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
    /// For the user.
    Notice(String),
    /// A call of `AskUserQuestion`: its id and input.
    Questions(String, Value),
    /// The answer to [`Order::Control`].
    Controlled {
        id: u64,
        result: Result<Value, String>,
    },
    /// A `control_request` for the client: `mcp_message` or `elicitation`.
    Request {
        id: u64,
        request: Value,
    },
    /// The loop no longer waits for the answer to this request.
    Withdrawn(u64),
    State(LoopState),
    /// This call has started the command with this id.
    Started {
        call: String,
        command: u64,
    },
    /// Whether sub-agents' messages wait for the main agent, which reads them only in a turn.
    Mail(bool),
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
    /// To the provider. The supervisor judges `model`, and adds that and the key.
    Model {
        model: String,
        betas: Vec<String>,
        body: String,
    },
    /// A GET.
    Page {
        url: String,
    },
    Mcp(mcp::Exchange),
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

/// A random UUID.
pub fn new_id() -> String {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    let bytes = random.expect("the system gives random numbers").expose();
    uuid::Builder::from_random_bytes(bytes)
        .into_uuid()
        .to_string()
}
