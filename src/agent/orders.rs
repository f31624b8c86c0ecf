//! Takes the front end's orders, one after the other.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Context as _;
use cordon_protocol::agent::{News, Opening, Order, Setup};
use serde_json::{Value, json};

use crate::agent::{Agent, Role, State};
use crate::cancel::Cancel;
use crate::control::{self, Handler};
use crate::conversation::Conversation;
use crate::frontend::{Frontend, Inbox, Work};
use crate::halt::Halt;
use crate::message::{Block, Content, text_of};
use crate::session::Session;
use crate::supervisor::Supervisor;
use crate::transcript::Transcript;
use crate::{context, lock, tools};

/// Runs a session under `supervisor`, until that ends it.
pub fn run(supervisor: Supervisor) -> anyhow::Result<()> {
    let (frontend, setup, inbox) = Frontend::open(&supervisor, control::waits_for_idle)?;
    serve(&frontend, supervisor, setup, inbox)
}

fn serve(
    frontend: &Arc<Frontend>,
    supervisor: Supervisor,
    mut setup: Setup,
    Inbox { orders, requests }: Inbox,
) -> anyhow::Result<()> {
    let Ok(first) = orders.recv() else {
        return Ok(());
    };
    if setup.options.awaits_client {
        let Ok((Order::Begin(initialization), ..)) = orders.recv() else {
            return Ok(());
        };
        initialization.apply_to(&mut setup.options);
    }
    let session = Arc::new(Session::start(
        Arc::clone(frontend),
        supervisor,
        setup,
        &first.2,
    ));
    // A client may ask for the conversation before the first order has opened it.
    let transcript = first.1.last().and_then(|file| file.try_clone().ok());
    lock(&session.current).transcript = transcript.map(Into::into);
    std::thread::scope(|scope| {
        control::serve(scope, &session, requests);
        // The scope ends once the front end has heard of a failure, and has closed the line.
        take_orders(&session, [first].into_iter().chain(orders))
            .inspect_err(|error| frontend.tell(News::Fatal(format!("{error:#}"))))
    })
}

fn take_orders(session: &Arc<Session>, orders: impl Iterator<Item = Work>) -> anyhow::Result<()> {
    let frontend = &session.frontend;
    tools::refresh(session)?;
    let mut agent = main_agent(session)?;
    for name in session.setup.options.tools.iter().flatten() {
        if !lock(&session.tools)
            .iter()
            .any(|tool| tools::is_named(tool, name))
        {
            frontend.notice(format!("--tools: there is no tool {name} in this session"));
        }
    }
    let mut conversation = Conversation::default();
    // For the model, with the next prompt.
    let mut notes = Vec::new();
    let mut model = session.model();
    for (order, mut files, cancel) in orders {
        agent.cancel = cancel;
        notes.extend(agent.switch_model(&mut model));
        match order {
            Order::Open(opening) => (conversation, notes) = agent.open(opening, files.pop())?,
            Order::Prompt(prompt) => {
                let content = agent.begin_turn(prompt, &mut conversation);
                agent.take_prompt(content, &mut notes, &mut conversation)?;
                conversation.mark_turn(None);
            }
            Order::Note(note) => notes.push(Block::note(note)),
            Order::End(reason) => agent.end(&reason),
            Order::Control { id, request } => {
                let result = match control::handler(&request) {
                    Handler::Idle(answer) => answer(&agent, &mut conversation, &request),
                    Handler::WithFile(answer) => answer(files.pop(), &request),
                    Handler::Quick(_) | Handler::Waiting(_) => continue,
                };
                frontend.tell(News::Controlled { id, result });
                continue;
            }
            Order::Begin(_) | Order::Interrupt | Order::Answers(_) | Order::Response { .. } => {
                continue;
            }
        }
        agent.note_progress(&conversation);
        frontend.tell(News::Idle);
    }
    Ok(())
}

pub fn main_agent(session: &Arc<Session>) -> anyhow::Result<Agent<'_>> {
    let kind = session.main_kind()?;
    let options = &session.setup.options;
    let base = options
        .system_prompt
        .as_deref()
        .or(kind.map(|kind| kind.prompt.as_str()))
        .unwrap_or(context::BUILT_IN);
    let appended = options.append_system_prompt.as_deref().unwrap_or_default();
    let mut agent = Agent {
        session,
        role: Role::Main,
        system: format!("{base}\n{}\n{appended}", session.surroundings()),
        keeps: Arc::new(|_| true),
        max_turns: options.max_turns,
        cancel: Cancel::default(),
        run: |agent, conversation| agent.converse(conversation),
        state: Mutex::new(State {
            cwd: session.setup.cwd.clone(),
            ..State::default()
        }),
    };
    kind.map(|kind| agent.run_as(kind)).transpose()?;
    Ok(agent)
}

impl Agent<'_> {
    /// Gives the transcript's conversation, and what hooks have to tell the model.
    fn open(
        &self,
        opening: Opening,
        file: Option<OwnedFd>,
    ) -> anyhow::Result<(Conversation, Vec<Block>)> {
        let file = std::fs::File::from(file.context("no transcript came")?);
        lock(&self.session.current).transcript = Some(file.try_clone()?);
        let (transcript, entries) = Transcript::open(file, &opening.path)?;
        let (source, is_new) = (opening.source.clone(), entries.is_empty());
        self.session.team.disband();
        self.session.recall_prompts(&entries);
        lock(&self.session.current).opening = opening;
        self.session.open_board(is_new);
        let place = self.enter_first_worktree()?;
        self.session.refresh_mode()?;
        let mut state = lock(&self.state);
        state.seen.clear();
        state.instructed.clear();
        state.situation.clear();
        state.todos.clear();
        state.knows_of_plan_mode = false;
        drop(state);
        self.announce_instructions(&self.session.instructions, "session_start");
        let mut notes = self.announce_start(&source)?;
        notes.extend(place);
        Ok((Conversation::resume(transcript, entries), notes))
    }

    fn end(&self, reason: &str) {
        self.session.team.disband();
        self.session.tell_of_mail();
        self.announce("SessionEnd", json!({"reason": reason}));
        if !["clear", "resume"].contains(&reason) {
            self.leave_first_worktree();
        }
    }

    /// Takes one prompt from the `init` line to the `result` line.
    fn take_prompt(
        &self,
        content: Value,
        notes: &mut Vec<Block>,
        conversation: &mut Conversation,
    ) -> anyhow::Result<()> {
        let (session, start) = (self.session, Instant::now());
        session.servers.follow_client()?;
        tools::follow_servers(session, &self.cancel)?;
        let mode = session.refresh_mode()?;

        let tools = self.tools();
        let offered = tools.iter().filter(|tool| !tool.is_hidden);
        let mut init = json!({
            "type": "system", "subtype": "init", "cwd": self.cwd(), "model": session.model(), "permissionMode": mode,
            "tools": offered.map(|tool| &tool.name).collect::<Vec<_>>(),
            "mcp_servers": session.servers.statuses(),
            "agents": session.subagents.keys().collect::<Vec<_>>(),
        });
        session.describe(&mut init);
        session.emit(init);
        let outcome = self
            .compact_on_request(&content, conversation)
            .unwrap_or_else(|| match self.submit(content, notes, conversation)? {
                Some(result) => Ok(result),
                None => self.converse_to_an_answer(conversation),
            });
        session.commands.end_turn(&session.supervisor)?;
        match &outcome {
            Err(Halt::Interrupted) => {
                notes.push(Block::note("The user interrupted you."));
                let by = match self.cancel.is_set() {
                    true => json!({"source": "user", "reason": "stop"}),
                    false => json!({"source": "system", "reason": "permission_denied"}),
                };
                self.announce("Interrupt", by);
            }
            Err(halt @ (Halt::Failed(_) | Halt::Api(..) | Halt::TooLong)) => {
                self.announce(
                    "StopFailure",
                    json!({"error": halt.kind(), "error_details": halt.to_string()}),
                );
            }
            _ => {}
        }
        let mut result = self.result(outcome, start);
        result["cordon"] = json!({"context_tokens": conversation.tokens(), "context_window": session.context_window()});
        let answer = std::mem::take(&mut lock(&session.current).answer);
        if let Some(value) = answer.value.filter(|_| result["is_error"] == false) {
            result["structured_output"] = value;
        }
        session.emit(result);
        Ok(())
    }

    /// Gives the result, if the prompt is a command that has one by itself.
    fn submit(
        &self,
        content: Value,
        notes: &mut Vec<Block>,
        conversation: &mut Conversation,
    ) -> Result<Option<String>, Halt> {
        let content = serde_json::from_value::<Content>(content);
        let mut blocks = content.map(Content::into_blocks).unwrap_or_default();
        blocks.retain(|block| !block.is_blank());
        if blocks.is_empty() {
            return Err(Halt::Failed("the prompt is empty".to_owned()));
        }
        let hooked = self.hooks(
            "UserPromptSubmit",
            json!({"prompt": text_of(&blocks, "\n")}),
        )?;
        if hooked.blocked {
            return Err(Halt::Stopped(hooked.why()));
        }
        let (more, done) = self.run_command(&text_of(&blocks, "\n"))?;
        if more.is_empty() && done.is_some() {
            return Ok(done);
        }
        // A command has attached those of its arguments.
        let files = match more.is_empty() {
            true => self.mentioned_files(&text_of(&blocks, "\n"))?,
            false => Vec::new(),
        };
        notes.extend(self.changed_situation());
        notes.extend(self.changed_mode().into_iter().chain(self.messages()));
        conversation.say([std::mem::take(notes), hooked.notes(), files, blocks, more].concat())?;
        Ok(done)
    }

    /// The `result` line. The counts start again from here.
    fn result(&self, outcome: Result<String, Halt>, start: Instant) -> Value {
        let (mut state, mut ledger) = (lock(&self.state), lock(&self.session.api.ledger));
        let subtype = match &outcome {
            Ok(_) | Err(Halt::Stopped(_)) => "success",
            Err(Halt::MaxTurns(_)) => "error_max_turns",
            Err(Halt::Budget(_)) => "error_max_budget_usd",
            Err(Halt::NoAnswer(_)) => "error_max_structured_output_retries",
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
                self.session.frontend.notice(halt);
                line["result"] = "".into();
            }
            Err(halt) => line["errors"] = json!([halt.to_string()]),
        }
        line
    }
}
