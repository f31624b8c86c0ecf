//! One run of the agent: what its conversations share, and the supervisor's orders.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Context as _;
use cordon_protocol::agent::{News, Opening, Order, Setup, new_id};
use cordon_protocol::control::SOCKET_VARIABLE;
use serde_json::{Value, json};

use super::api::models::{Ledger, TABLE};
use super::cancel::Cancel;
use super::context::instructions::{self, Finder};
use super::context::{self, subagents};
use super::conversation::Conversation;
use super::desk::{Desk, Work};
use super::mcp::Servers;
use super::supervisor::Supervisor;
use super::tools::{self, Tool};
use super::transcript::Transcript;
use super::turn::{Agent, Halt, Role, State};
use super::{items, lock, note_block, text_block, text_of};

const PLANNING: &str = "You are in plan mode. Read and search, but change nothing. When you have a \
    plan, present it: with ExitPlanMode if you have that tool, and otherwise as your answer.";

pub struct Session {
    pub setup: Setup,
    pub desk: Arc<Desk>,
    pub supervisor: Supervisor,
    pub fallback: Option<String>,
    pub instructions: Vec<instructions::File>,
    pub subagents: BTreeMap<String, subagents::Kind>,
    pub servers: Servers,

    pub ledger: Mutex<Ledger>,
    pub current: Mutex<Current>,
}

#[derive(Default)]
pub struct Current {
    pub opening: Opening,
    pub prompt_id: Option<String>,
    pub mode: String,
    /// The calls that were refused since the prompt.
    pub denials: Vec<Value>,
}

/// The agent's process.
pub fn main() -> ExitCode {
    let socket = std::env::var_os(SOCKET_VARIABLE).unwrap_or_default();
    let supervisor = Supervisor::new(socket.as_ref());
    let Ok((desk, setup, orders)) = leave_terminal().and_then(|()| Desk::open(&supervisor)) else {
        return ExitCode::FAILURE;
    };
    match serve(&desk, supervisor, setup, &orders) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            desk.tell(News::Fatal(format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// Before anything untrusted is read. From here on only the supervisor can draw, and read keys.
fn leave_terminal() -> anyhow::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    rustix::process::setsid()?;
    Ok(())
}

fn serve(
    desk: &Arc<Desk>,
    supervisor: Supervisor,
    setup: Setup,
    orders: &Receiver<Work>,
) -> anyhow::Result<()> {
    let Ok(first) = orders.recv() else {
        return Ok(());
    };
    let session = Session::start(Arc::clone(desk), supervisor, setup, &first.2);
    let tools = tools::all(&session)?;
    let mut agent = session.main_agent(&tools);
    let mut conversation = Conversation::default();
    // For the model, with the next prompt.
    let mut notes = Vec::new();
    for (order, mut files, cancel) in [first].into_iter().chain(orders) {
        agent.cancel = cancel;
        lock(&agent.state).model = session.model();
        match order {
            Order::Open(opening) => (conversation, notes) = agent.open(opening, files.pop())?,
            Order::Prompt(content) => agent.answer(&content, &mut notes, &mut conversation)?,
            Order::Compact(_) if conversation.messages().is_empty() => {
                desk.notice("there is nothing to compact")
            }
            Order::Compact(focus) => agent
                .compact(&mut conversation, Some(&focus))
                .unwrap_or_else(|halt| desk.notice(halt)),
            Order::Cost => desk.tell(News::Text(lock(&session.ledger).to_string())),
            Order::Note(note) => notes.push(note_block(note)),
            Order::End(reason) => agent.announce("SessionEnd", json!({"reason": reason})),
            Order::Interrupt | Order::Answers(_) => continue,
        }
        desk.tell(News::Idle);
    }
    Ok(())
}

impl Session {
    fn start(desk: Arc<Desk>, supervisor: Supervisor, setup: Setup, cancel: &Cancel) -> Self {
        let mut session = Self {
            fallback: setup
                .options
                .fallback_model
                .as_ref()
                .map(|name| TABLE.full_name(name)),
            instructions: Vec::new(),
            subagents: subagents::load(&setup, &desk),
            servers: Servers::connect(&setup, &supervisor, &desk, cancel),

            ledger: Mutex::default(),
            current: Mutex::default(),
            setup,
            desk,
            supervisor,
        };
        session.instructions = session.finder(&mut HashSet::new()).at_start();
        session
    }

    pub fn finder<'a>(&'a self, seen: &'a mut HashSet<PathBuf>) -> Finder<'a> {
        Finder {
            session: self,
            seen,
            found: Vec::new(),
        }
    }

    fn model(&self) -> String {
        TABLE.full_name(self.setup.options.model.as_ref().unwrap_or(&TABLE.default))
    }

    pub fn surroundings(&self) -> String {
        context::surroundings(&self.setup, &self.instructions)
    }

    fn main_agent<'s>(&'s self, tools: &'s [Tool]) -> Agent<'s> {
        let options = &self.setup.options;
        let base = options
            .system_prompt
            .as_deref()
            .unwrap_or(context::BUILT_IN);
        let appended = options.append_system_prompt.as_deref().unwrap_or_default();
        Agent {
            session: self,
            role: Role::Main,
            system: format!("{base}\n{}\n{appended}", self.surroundings()),
            tools: tools.iter().collect(),
            max_turns: options.max_turns,
            cancel: Cancel::default(),
            state: Mutex::new(State {
                cwd: self.setup.cwd.clone(),
                ..State::default()
            }),
        }
    }

    /// `path` made absolute, as the permission rules read it.
    pub fn locate(&self, dir: &Path, path: &str) -> PathBuf {
        let whole = match Path::new(path).strip_prefix("~") {
            Ok(rest) => self.setup.home.join(rest),
            Err(_) => dir.join(path),
        };
        whole.components().collect()
    }

    /// Sends out a line of `stream-json`.
    pub fn emit(&self, mut line: Value) {
        line["session_id"] = lock(&self.current).opening.session_id.clone().into();
        line["uuid"] = new_id().into();
        self.desk.tell(News::Line(line));
    }

    /// Asks the supervisor for the permission mode, which a reload or an approved plan changes.
    pub fn refresh_mode(&self) -> anyhow::Result<String> {
        let mode = self.supervisor.screen(&[], &[])?.mode;
        lock(&self.current).mode.clone_from(&mode);
        Ok(mode)
    }
}

impl Agent<'_> {
    /// Gives the transcript's conversation, and what hooks have to tell the model.
    fn open(
        &self,
        opening: Opening,
        file: Option<OwnedFd>,
    ) -> anyhow::Result<(Conversation, Vec<Value>)> {
        let (transcript, entries) =
            Transcript::open(file.context("no transcript came")?.into(), &opening.path)?;
        let start = json!({"source": opening.source, "model": self.session.model()});
        lock(&self.session.current).opening = opening;
        self.session.refresh_mode()?;
        let mut state = lock(&self.state);
        state.seen.clear();
        state.instructed.clear();
        drop(state);
        self.announce_instructions(&self.session.instructions, "session_start");
        let notes = match self.hooks("SessionStart", start) {
            Err(Halt::Interrupted) => Vec::new(),
            verdict => verdict?.notes(),
        };
        Ok((Conversation::resume(transcript, entries), notes))
    }

    /// Takes one prompt from the `init` line to the `result` line.
    fn answer(
        &self,
        content: &Value,
        notes: &mut Vec<Value>,
        conversation: &mut Conversation,
    ) -> anyhow::Result<()> {
        let (session, start) = (self.session, Instant::now());
        let mode = session.refresh_mode()?;
        lock(&session.current).prompt_id = Some(new_id());
        let offered = self.tools.iter().filter(|tool| !tool.is_hidden);
        session.emit(json!({
            "type": "system", "subtype": "init", "cwd": self.cwd(), "model": session.model(), "permissionMode": mode,
            "tools": offered.map(|tool| &tool.name).collect::<Vec<_>>(),
            "mcp_servers": session.servers.statuses(),
            "agents": session.subagents.keys().collect::<Vec<_>>(),
        }));
        let outcome = self
            .submit(content, &mode, notes, conversation)
            .and_then(|()| self.run(conversation));
        match &outcome {
            Err(Halt::Interrupted) => {
                notes.push(note_block("The user interrupted you."));
                self.announce("Interrupt", json!({}));
            }
            Err(halt @ (Halt::Failed(_) | Halt::TooLong)) => {
                self.announce(
                    "StopFailure",
                    json!({"error": "unknown", "error_details": halt.to_string()}),
                );
            }
            _ => {}
        }
        session.emit(self.result(outcome, start));
        Ok(())
    }

    fn submit(
        &self,
        content: &Value,
        mode: &str,
        notes: &mut Vec<Value>,
        conversation: &mut Conversation,
    ) -> Result<(), Halt> {
        let mut blocks = content
            .as_str()
            .map_or_else(|| items(content).to_vec(), |text| vec![text_block(text)]);
        blocks.retain(|block| {
            block["type"] != "text" || !super::text(&block["text"]).trim().is_empty()
        });
        if blocks.is_empty() {
            return Err(Halt::Failed("the prompt is empty".to_owned()));
        }
        let verdict = self.hooks(
            "UserPromptSubmit",
            json!({"prompt": text_of(&blocks, "\n")}),
        )?;
        if verdict.blocked {
            return Err(Halt::Stopped(verdict.why()));
        }
        notes.extend((mode == "plan").then(|| note_block(PLANNING)));
        conversation.say([std::mem::take(notes), verdict.notes(), blocks].concat())
    }

    /// The `result` line. The counts start again from here.
    fn result(&self, outcome: Result<String, Halt>, start: Instant) -> Value {
        let (mut state, mut ledger) = (lock(&self.state), lock(&self.session.ledger));
        let subtype = match &outcome {
            Ok(_) | Err(Halt::Stopped(_)) => "success",
            Err(Halt::MaxTurns(_)) => "error_max_turns",
            Err(Halt::Budget(_)) => "error_max_budget_usd",
            Err(_) => "error_during_execution",
        };
        let mut line = json!({
            "type": "result", "subtype": subtype, "is_error": subtype != "success",
            "stop_reason": state.stop_reason.take(),
            "num_turns": std::mem::take(&mut state.turns),
            "duration_ms": start.elapsed().as_millis(),
            "duration_api_ms": std::mem::take(&mut ledger.recent_time).as_millis(),
            "total_cost_usd": ledger.cost(),
            "usage": std::mem::take(&mut ledger.recent).to_json(),
            "modelUsage": ledger.by_model(),
            "permission_denials": std::mem::take(&mut lock(&self.session.current).denials),
        });
        match outcome {
            Ok(words) => line["result"] = words.into(),
            Err(halt @ Halt::Stopped(_)) => {
                self.session.desk.notice(halt);
                line["result"] = "".into();
            }
            Err(halt) => line["errors"] = json!([halt.to_string()]),
        }
        line
    }
}
