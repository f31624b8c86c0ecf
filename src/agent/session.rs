//! One run of the agent: what its conversations share. A process may hold any number of these.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cordon_parser::Parser;
use cordon_protocol::agent::{News, Opening, Setup, new_id};
use cordon_protocol::models::{OPUS_PLAN, split_long};
use serde_json::{Value, json};

use crate::api::provider::{Query, Reply};
use crate::api::{self, Setback};
use crate::cancel::Cancel;
use crate::client_state::{Client, StructuredAnswer};
use crate::commands::Commands;
use crate::context::instructions::{self, Finder};
use crate::context::{self, subagents};
use crate::frontend::Frontend;
use crate::halt::Halt;
use crate::lock;
use crate::mcp::Servers;
use crate::supervisor::Supervisor;
use crate::team::Team;
use crate::tool::Tool;

pub struct Session {
    pub setup: Setup,
    pub frontend: Arc<Frontend>,
    pub supervisor: Supervisor,
    pub api: api::Client,
    pub parser: Parser,
    pub instructions: Vec<instructions::File>,
    pub subagents: BTreeMap<String, subagents::Kind>,
    pub commands: Commands,
    pub servers: Servers,
    /// `tools::refresh` makes this list.
    pub tools: Mutex<Vec<Arc<Tool>>>,
    pub team: Team,
    pub client: Client,
    pub current: Mutex<Current>,
}

#[derive(Default)]
pub struct Current {
    pub opening: Opening,
    /// To read it while the conversation is in use.
    pub transcript: Option<std::fs::File>,
    pub prompt_id: Option<String>,
    /// The prompt's `/name` and `@path` are plain text.
    pub is_verbatim: bool,
    pub answer: StructuredAnswer,
    pub mode: String,
    /// What has been chosen since the start: by the user, a definition or `Config`.
    pub model: Option<String>,
    /// What the user has chosen since the start.
    pub users_model: Option<String>,
    /// The calls that were refused since the prompt.
    pub denials: Vec<Value>,
    /// For the auto mode's model.
    pub users_words: Vec<String>,
}

impl Session {
    pub fn start(
        frontend: Arc<Frontend>,
        supervisor: Supervisor,
        setup: Setup,
        cancel: &Cancel,
    ) -> Self {
        let mut session = Self {
            api: api::Client::new(supervisor.clone(), setup.catalog.clone(), &setup.options),
            parser: Parser::confined(),
            instructions: Vec::new(),
            subagents: subagents::load(&setup, &|line| frontend.notice(line)),
            servers: Servers::connect(&setup, &supervisor, &frontend, cancel),
            commands: Commands::default(),
            tools: Mutex::default(),
            team: Team::default(),
            client: Client::default(),
            current: Mutex::default(),
            setup,
            frontend,
            supervisor,
        };
        session.instructions = session.finder(&mut HashSet::new()).at_start();
        let Self {
            setup,
            frontend,
            supervisor,
            ..
        } = &session;
        setup
            .extensions
            .notices
            .iter()
            .for_each(|notice| frontend.notice(notice));
        session.commands.load(setup, supervisor, frontend);
        session
    }

    pub fn finder<'a>(&'a self, seen: &'a mut HashSet<PathBuf>) -> Finder<'a> {
        Finder {
            setup: &self.setup,
            frontend: &self.frontend,
            known: &self.instructions,
            seen,
            found: Vec::new(),
        }
    }

    pub fn model(&self) -> String {
        self.api.catalog.resolve(&self.chosen_model())
    }

    /// Neither a repository's definition nor the agent itself has a say in this one.
    pub fn users_model(&self) -> String {
        let chosen = lock(&self.current).users_model.clone();
        let chosen = chosen.or_else(|| self.setup.options.model.clone());
        self.api
            .catalog
            .resolve(chosen.as_deref().unwrap_or("default"))
    }

    /// As it was named.
    fn chosen_model(&self) -> String {
        let chosen = lock(&self.current).model.clone();
        let chosen = chosen.or_else(|| self.setup.options.model.clone());
        chosen.unwrap_or_else(|| "default".to_owned())
    }

    /// Whether a definition or a skill may put the model `name` in the place of the session's.
    pub fn may_switch_to(&self, name: &str) -> bool {
        if self.api.catalog.resolve(name) == self.model() {
            return true;
        }
        let params = json!({"setting": "model"});
        let asked = self
            .supervisor
            .call_with("agent.maySet", params, &[], &Cancel::default());
        asked
            .inspect_err(|why| {
                self.frontend
                    .notice(format!("the model {name:.100} is not used: {why}"))
            })
            .is_ok()
    }

    pub fn surroundings(&self) -> String {
        context::surroundings(&self.setup, &self.instructions)
    }

    /// `model` becomes the fallback model if that has to take over.
    pub fn query(&self, model: &mut String, query: &Query, cancel: &Cancel) -> Result<Reply, Halt> {
        let report = |setback| match setback {
            Setback::Retry(line) => self.emit(line),
            Setback::Changed(notice) => self.frontend.notice(notice),
        };
        // The mode can change in the middle of a turn, so this is decided for each request.
        let is_planning = lock(&self.current).mode == "plan" && query.is_conversation;
        let chosen = self.chosen_model();
        let is_split = split_long(&chosen).0.eq_ignore_ascii_case(OPUS_PLAN);
        let model = match is_planning && is_split && *model == self.model() {
            true => &mut self.api.catalog.resolve("opus"),
            false => model,
        };
        let data = json!({"messages": query.messages.len()});
        self.diagnose("api_request", data, || {
            self.api.query(model, query, cancel, report)
        })
    }

    /// Sends out a line of `stream-json`.
    pub fn emit(&self, mut line: Value) {
        line["session_id"] = lock(&self.current).opening.session_id.clone().into();
        line["uuid"] = new_id().into();
        self.frontend.tell(News::Line(line));
    }

    /// Asks the supervisor for the permission mode, which a reload or an approved plan changes.
    pub fn refresh_mode(&self) -> anyhow::Result<String> {
        let mode = self.supervisor.screen(&[], &[])?.mode;
        lock(&self.current).mode.clone_from(&mode);
        Ok(mode)
    }
}
