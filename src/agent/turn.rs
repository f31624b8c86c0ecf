//! The loop: ask the model, run its calls, and ask again, until it has nothing more to call.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;

use cordon_protocol::agent::News;
use serde_json::{Value, json};

use super::api::{Query, Reply};
use super::cancel::Cancel;
use super::compact::THRESHOLD;
use super::conversation::Conversation;
use super::files::Digest;
use super::session::Session;
use super::tools::{Tool, Worktree};
use super::transcript::Entry;
use super::{lock, note_block, text_of};

/// How often in a row the model is sent back without having called a tool: after the length
/// limit, a pause, or a hook's objection.
const MOST_NUDGES: u32 = 8;

/// Why a turn ended before the model was done.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Halt {
    #[error("interrupted")]
    Interrupted,
    #[error("stopped at the limit of {0} turns")]
    MaxTurns(u32),
    #[error("stopped at the budget of ${0}")]
    Budget(f64),
    #[error("stopped by a hook: {0}")]
    Stopped(String),
    #[error("the conversation is too long for the model, even as a summary")]
    TooLong,
    #[error("{0}")]
    Failed(String),
}

pub enum Role {
    Main,
    /// Started by this call of its parent's.
    Sub {
        call: String,
        kind: String,
        id: String,
    },
    /// An `agent` hook. It is not heard in the output, and sets off no hooks.
    Judge,
}

/// One party to a conversation with the model.
pub struct Agent<'s> {
    pub session: &'s Session,
    pub role: Role,
    pub system: String,
    pub tools: Vec<&'s Tool>,
    pub max_turns: Option<u32>,
    pub cancel: Cancel,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub model: String,
    pub cwd: PathBuf,
    pub worktree: Option<Worktree>,
    /// Each file that the model has read or written, as it was then.
    pub seen: HashMap<PathBuf, Digest>,
    /// The instructions in subdirectories that it has been given.
    pub instructed: HashSet<PathBuf>,
    /// Replies since the prompt.
    pub turns: u32,
    /// The last one's.
    pub stop_reason: Option<String>,
}

impl Role {
    pub fn is_main(&self) -> bool {
        matches!(self, Self::Main)
    }
}

impl Agent<'_> {
    /// Gives the model's last words.
    pub fn run(&self, conversation: &mut Conversation) -> Result<String, Halt> {
        let (mut nudges, mut was_sent_back, mut words) = (0, false, String::new());
        loop {
            let reply = self.next_reply(conversation)?;
            words += &text_of(reply.content(), "\n");
            let has_calls = reply
                .content()
                .iter()
                .any(|block| block["type"] == "tool_use");
            if has_calls {
                self.run_calls(&reply, conversation)?;
                (nudges, words) = (0, String::new());
            }
            match reply.stop_reason() {
                "refusal" => {
                    return Err(Halt::Failed(format!(
                        "the model has declined to go on. {words}"
                    )));
                }
                "model_context_window_exceeded" => self.compact(conversation, None)?,
                _ if has_calls => continue,
                "pause_turn" => {}
                "max_tokens" => conversation.say(vec![note_block(
                    "Your reply reached its length limit. Go on from where it ends.",
                )])?,
                "end_turn" | "stop_sequence" | "tool_use" => {
                    match self.objection_to_stopping(&words, was_sent_back)? {
                        None => return Ok(words),
                        Some(reason) => {
                            (was_sent_back, words) = (true, String::new());
                            conversation.say(vec![note_block(format!(
                                "A hook does not let you stop yet: {reason}"
                            ))])?;
                        }
                    }
                }
                other => {
                    return Err(Halt::Failed(format!(
                        "the model has stopped for the reason \"{other}\""
                    )));
                }
            }
            nudges += 1;
            if nudges > MOST_NUDGES {
                return Err(Halt::Failed(format!(
                    "the model was sent back {MOST_NUDGES} times in a row, and has not finished"
                )));
            }
        }
    }

    fn next_reply(&self, conversation: &mut Conversation) -> Result<Reply, Halt> {
        if let Some(most) = self
            .max_turns
            .filter(|&most| lock(&self.state).turns >= most)
        {
            return Err(Halt::MaxTurns(most));
        }
        let reply = match conversation.tokens() > THRESHOLD {
            true => Err(Halt::TooLong),
            false => self.ask(conversation),
        };
        let reply = match reply {
            Err(Halt::TooLong) => self
                .compact(conversation, None)
                .and_then(|()| self.ask(conversation))?,
            reply => reply?,
        };
        let message = serde_json::from_value(reply.message.clone());
        let message = message.map_err(|error| Halt::Failed(error.to_string()))?;
        conversation.add(Entry::Assistant { message })?;
        for block in reply.content() {
            let mut message = reply.message.clone();
            message["content"] = json!([block]);
            self.emit("assistant", message);
        }
        let mut state = lock(&self.state);
        state.turns += 1;
        state.stop_reason = Some(reply.stop_reason().to_owned());
        Ok(reply)
    }

    fn ask(&self, conversation: &Conversation) -> Result<Reply, Halt> {
        let on_text = |text: &str| self.session.desk.tell(News::Text(text.to_owned()));
        let offered = self.tools.iter().filter(|tool| !tool.is_hidden);
        let query = Query {
            system: &self.system,
            messages: conversation.messages(),
            tools: offered.map(|tool| tool.definition()).collect(),
            is_conversation: true,
            on_text: self.role.is_main().then_some(&on_text),
        };
        let before = lock(&self.state).model.clone();
        let mut model = before.clone();
        let reply = self.session.query(&mut model, &query, &self.cancel)?;
        if model != before {
            self.announce(
                "PostModelSwitch",
                json!({"from_model": before, "to_model": model}),
            );
            lock(&self.state).model = model;
        }
        Ok(reply)
    }

    fn objection_to_stopping(
        &self,
        words: &str,
        was_sent_back: bool,
    ) -> Result<Option<String>, Halt> {
        let event = if self.role.is_main() {
            "Stop"
        } else {
            "SubagentStop"
        };
        let verdict = self.hooks(
            event,
            json!({"stop_hook_active": was_sent_back, "last_assistant_message": words}),
        )?;
        Ok(verdict.blocked.then(|| verdict.why()))
    }

    /// Sends out an `assistant` or `user` line.
    pub fn emit(&self, kind: &str, message: Value) {
        let parent = match &self.role {
            Role::Main => None,
            Role::Sub { call, .. } => Some(call),
            Role::Judge => return,
        };
        self.session
            .emit(json!({"type": kind, "message": message, "parent_tool_use_id": parent}));
    }

    pub fn cwd(&self) -> PathBuf {
        lock(&self.state).cwd.clone()
    }

    /// A path that the model gave, made absolute.
    pub fn locate(&self, path: &str) -> PathBuf {
        self.session.locate(&self.cwd(), path)
    }

    /// An agent that starts afresh where this one stands, with those of its tools that `keeps`.
    pub fn child(
        &self,
        role: Role,
        prompt: &str,
        model: Option<&str>,
        keeps: impl Fn(&Tool) -> bool,
    ) -> Self {
        let state = lock(&self.state);
        let model = model.map_or(state.model.clone(), |name| {
            super::api::models::TABLE.full_name(name)
        });
        Self {
            session: self.session,
            role,
            system: format!("{prompt}\n\n{}", self.session.surroundings()),
            tools: self
                .tools
                .iter()
                .copied()
                .filter(|tool| !tool.is_for_main && keeps(tool))
                .collect(),
            max_turns: self.max_turns,
            cancel: self.cancel.clone(),
            state: Mutex::new(State {
                model,
                cwd: state.cwd.clone(),
                ..State::default()
            }),
        }
    }
}
