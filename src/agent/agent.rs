//! One party to a conversation with the model: the main agent, a sub-agent or a hook's judge.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cordon_policy::tools::Mode;
use serde_json::{Value, json};

use crate::api::provider::StopReason;
use crate::cancel::Cancel;
use crate::conversation::Conversation;
use crate::files::Digest;
use crate::halt::Halt;
use crate::lock;
use crate::session::Session;
use crate::team::member::{Member, Progress};
use crate::tool::Tool;
use crate::tools::plan;

/// Runs a conversation to its end, and gives the model's last words.
pub type Loop = fn(&Agent<'_>, &mut Conversation) -> Result<String, Halt>;

/// Says which of the session's tools an agent has.
pub type Filter = Arc<dyn Fn(&Tool) -> bool + Send + Sync>;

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

pub struct Agent<'s> {
    pub session: &'s Arc<Session>,
    pub role: Role,
    pub system: String,
    pub keeps: Filter,
    pub max_turns: Option<u32>,
    pub cancel: Cancel,
    pub state: Mutex<State>,
    /// The loop runs tools and hooks, and some of those run a loop. They are given it here.
    pub run: Loop,
}

/// An agent apart from its session, so that it can rest, and go on on another thread.
pub struct Detached {
    role: Role,
    system: String,
    keeps: Filter,
    max_turns: Option<u32>,
    pub cancel: Cancel,
    pub state: Mutex<State>,
    run: Loop,
}

impl Detached {
    pub fn attach(self, session: &Arc<Session>) -> Agent<'_> {
        let Self {
            role,
            system,
            keeps,
            max_turns,
            cancel,
            state,
            run,
        } = self;
        Agent {
            session,
            role,
            system,
            keeps,
            max_turns,
            cancel,
            state,
            run,
        }
    }
}

#[derive(Default)]
pub struct State {
    pub model: String,
    pub cwd: PathBuf,
    pub worktree: Option<Worktree>,
    /// The name of its own draft, while it works in one.
    pub draft: Option<String>,
    /// Its own permission mode, which counts where it is stricter than the session's.
    pub mode: Option<Mode>,
    pub knows_of_plan_mode: bool,
    /// The calls in a row that the auto mode has refused.
    pub refusals: u32,
    pub member: Option<Member>,
    pub progress: Progress,
    /// Each file that the model has read or written, as it was then.
    pub seen: HashMap<PathBuf, Digest>,
    /// The instructions in subdirectories that it has been given.
    pub instructed: HashSet<PathBuf>,
    /// The date and git's state, as it was last told of them.
    pub situation: String,
    /// The list of its last `TodoWrite`.
    pub todos: Vec<Value>,
    /// A hook has a say in what is shown, so a reply is shown only once it is whole.
    pub holds_text: bool,
    /// Replies since the prompt.
    pub turns: u32,
    /// The last one's.
    pub stop_reason: Option<StopReason>,
}

#[derive(Clone)]
pub struct Worktree {
    pub path: PathBuf,
    pub branch: String,
    /// The commit that the branch started at.
    pub base: String,
    pub came_from: PathBuf,
    /// An earlier run has made it.
    pub was_there: bool,
}

impl Role {
    pub fn is_main(&self) -> bool {
        matches!(self, Self::Main)
    }
}

impl Agent<'_> {
    /// Sends out an `assistant` or `user` line.
    pub fn emit(&self, kind: &str, message: Value) {
        self.emit_line(json!({"type": kind, "message": message}));
    }

    pub fn emit_line(&self, mut line: Value) {
        let parent = match &self.role {
            Role::Main => None,
            Role::Sub { call, .. } => Some(call),
            Role::Judge => return,
        };
        line["parent_tool_use_id"] = json!(parent);
        self.session.emit(line);
    }

    /// Its tools as they are now, with those that it is not told of.
    pub fn tools(&self) -> Vec<Arc<Tool>> {
        let mut tools = lock(&self.session.tools).clone();
        tools.retain(|tool| (self.keeps)(tool));
        if matches!(&self.role, Role::Sub { id, .. } if self.session.team.is_planning(id)) {
            tools.retain(|tool| tool.is_harmless());
            tools.push(Arc::clone(&plan::FOR_MEMBERS));
        }
        tools
    }

    pub fn detach(self) -> Detached {
        Detached {
            role: self.role,
            system: self.system,
            keeps: self.keeps,
            max_turns: self.max_turns,
            cancel: self.cancel,
            state: self.state,
            run: self.run,
        }
    }

    pub fn cwd(&self) -> PathBuf {
        lock(&self.state).cwd.clone()
    }

    /// A path that the model gave, made absolute.
    pub fn locate(&self, path: &str) -> PathBuf {
        crate::context::locate(&self.session.setup, &self.cwd(), path)
    }

    /// An agent that starts afresh where this one stands, with those of its tools that `keeps`.
    pub fn child(
        &self,
        role: Role,
        prompt: &str,
        model: Option<&str>,
        keeps: impl Fn(&Tool) -> bool + Send + Sync + 'static,
    ) -> Self {
        let parents = Arc::clone(&self.keeps);
        let state = lock(&self.state);
        let catalog = &self.session.api.catalog;
        let model = model.map_or(state.model.clone(), |name| catalog.resolve(name));
        Self {
            session: self.session,
            role,
            system: format!("{prompt}\n\n{}", self.session.surroundings()),
            keeps: Arc::new(move |tool| !tool.is_for_main && parents(tool) && keeps(tool)),
            max_turns: self.max_turns,
            cancel: self.cancel.clone(),
            run: self.run,
            state: Mutex::new(State {
                model,
                cwd: state.cwd.clone(),
                draft: state.draft.clone(),
                mode: state.mode,
                ..State::default()
            }),
        }
    }
}
