//! One party to a conversation with the model: the main agent, a sub-agent or a hook's judge.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::cancel::Cancel;
use crate::conversation::Conversation;
use crate::halt::Halt;
use crate::lock;
use crate::session::Session;
pub use crate::state::{Detached, Filter, Role, State, Worktree};
use crate::tool::{MEMBERS_PLAN, Tool};

/// Runs a conversation to its end, and gives the model's last words.
pub type Loop = fn(&Agent<'_>, &mut Conversation) -> Result<String, Halt>;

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

impl Detached {
    pub fn attach(self, session: &Arc<Session>, run: Loop) -> Agent<'_> {
        Agent {
            session,
            role: self.role,
            system: self.system,
            keeps: self.keeps,
            max_turns: self.max_turns,
            cancel: self.cancel,
            state: self.state,
            run,
        }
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
            tools.push(Arc::clone(&MEMBERS_PLAN));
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
