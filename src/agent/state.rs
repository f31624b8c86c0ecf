//! What an agent is and remembers, apart from the session that it works in.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cordon_policy::tools::Mode;
use serde_json::Value;

use crate::api::provider::StopReason;
use crate::cancel::Cancel;
use crate::files::Digest;
use crate::team::record::{Member, Progress};
use crate::tool::Tool;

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

/// An agent apart from its session, so that it can rest, and go on on another thread.
pub struct Detached {
    pub role: Role,
    pub system: String,
    pub keeps: Filter,
    pub max_turns: Option<u32>,
    pub cancel: Cancel,
    pub state: Mutex<State>,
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
