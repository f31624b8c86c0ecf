//! Serves one client of the session protocol, over whatever carries its lines.
//!
//! `input` reads the client's lines, `requests` answers its requests, `questions` keeps ours to it,
//! and `state` tells it how the session stands. Prompts, and the requests that need the loop to be
//! idle, wait in one queue and keep their order. `docs/session-protocol.md` has the messages.

mod conversations;
mod input;
mod questions;
mod requests;
mod restrictions;
mod servers;
mod shell;
mod state;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use anyhow::Context as _;
use cordon_protocol::agent::{News, Order, Prompt, new_id};
use cordon_protocol::frontend::{Description, Request};
use serde_json::{Value, json};

pub use input::listen;

use crate::screen::warn;
use crate::session::{Event, Session};

/// The prompt of a turn that nobody has typed.
const MAIL: &str = "[A sub-agent has sent a message.]";

/// The body of a response, or why there is none.
type Answer = Result<Value, String>;

struct Host<'a> {
    session: &'a mut Session,
    outbox: Vec<Value>,
    description: Description,
    /// The client has asked for the lines that only Cordon has.
    is_interactive: bool,
    /// Notices wait here until the client's first line says where they go.
    early_notices: Option<Vec<String>>,
    queue: VecDeque<Work>,
    /// The client's requests that the loop or a shell has yet to answer, by our own number.
    pending: BTreeMap<u64, requests::Pending>,
    last_pending: u64,
    /// A response that is due once the loop is idle.
    deferred: Option<(Value, Value)>,
    questions: questions::Questions,
    shell: shell::Shell,
    state: state::State,
    lines: u64,
    is_busy: bool,
    /// Sub-agents' messages wait for the main agent.
    has_mail: bool,
    /// Its input has ended, so every question is answered with no.
    has_left: bool,
    /// A line could not be used, or a turn has failed.
    has_erred: bool,
}

enum Work {
    Prompt(Prompt),
    /// For the model, with the next prompt.
    Note(String),
    /// With its id.
    Request(Value, Value),
}

/// Serves a client, whose lines come as [`Event::Input`], until they end. Gives the exit status.
pub fn serve(
    session: &mut Session,
    prompt: Option<String>,
    output: &mut dyn FnMut(&Value) -> io::Result<()>,
) -> anyhow::Result<u8> {
    let mut host = Host::new(session)?;
    if let Some(prompt) = prompt {
        host.queue.push_back(Work::Prompt(prompt.into()));
        host.session.begin(&Value::Null);
    }
    let (mut signal, mut is_ending) = (None, false);
    loop {
        let mut flush = |host: &mut Host<'_>, done: anyhow::Result<()>| {
            let written = host.outbox.drain(..).try_for_each(|line| output(&line));
            done.and(written.context("cannot write to standard output"))
        };
        let advanced = host.advance();
        flush(&mut host, advanced)?;
        if host.has_left && host.is_idle() {
            if std::mem::replace(&mut is_ending, true) {
                host.release_notices();
                let has_failed = host.has_erred && !host.is_interactive;
                return Ok(signal.unwrap_or(has_failed.into()));
            }
            let by_hand = host.is_interactive && signal.is_none();
            let reason = if by_hand {
                "prompt_input_exit"
            } else {
                "other"
            };
            host.session.order(&Order::End(reason.to_owned()));
        }
        let taken = match host.session.next(Duration::MAX) {
            Ok(Some(Event::Signal(libc::SIGINT))) if host.is_interactive && !host.has_left => {
                host.interrupt();
                Ok(())
            }
            Ok(Some(Event::Signal(number))) => match signal.replace(128 + number as u8) {
                // A second one waits for nothing.
                Some(first) => return Ok(first),
                None => host.end(),
            },
            Ok(event) => event.map_or(Ok(()), |event| host.take(event)),
            Err(error) => Err(error),
        };
        flush(&mut host, taken).inspect_err(|_| host.release_notices())?;
    }
}

impl<'a> Host<'a> {
    fn new(session: &'a mut Session) -> anyhow::Result<Self> {
        Ok(Self {
            description: session.ask(&Request::Describe)?,
            session,
            outbox: Vec::new(),
            is_interactive: false,
            early_notices: Some(Vec::new()),
            queue: VecDeque::new(),
            pending: BTreeMap::new(),
            last_pending: 0,
            deferred: None,
            questions: questions::Questions::default(),
            shell: shell::Shell::default(),
            state: state::State::default(),
            lines: 0,
            is_busy: false,
            has_mail: false,
            has_left: false,
            has_erred: false,
        })
    }

    /// A prompt waits for the requests before it, so that it runs under what they have changed.
    fn is_idle(&self) -> bool {
        self.session.unfinished == 0 && self.pending.is_empty()
    }

    /// Starts whatever can start now.
    fn advance(&mut self) -> anyhow::Result<()> {
        if self.session.unfinished == 0 {
            if std::mem::take(&mut self.is_busy) {
                self.session.request(&Request::Turn(None))?;
                self.tell_state();
            }
            if let Some((id, body)) = self.deferred.take() {
                self.respond(&id, Ok(body));
            }
        }
        while self.is_idle()
            && let Some(work) = self.queue.pop_front()
        {
            match work {
                Work::Prompt(prompt) => self.start_turn(prompt)?,
                Work::Note(note) => self.session.order(&Order::Note(note)),
                Work::Request(id, request) => self.serve_when_idle(id, &request)?,
            }
        }
        // For any other client, the turn has lasted until the sub-agents were done.
        if self.is_interactive
            && self.is_idle()
            && !self.has_left
            && std::mem::take(&mut self.has_mail)
        {
            self.start_turn(Prompt {
                is_verbatim: true,
                ..MAIL.into()
            })?;
        }
        if self.has_left {
            self.answer_all_with_no();
        }
        Ok(())
    }

    fn start_turn(&mut self, prompt: Prompt) -> anyhow::Result<()> {
        self.release_notices();
        self.session
            .request(&Request::Turn(Some(prompt.uuid.clone())))?;
        if self.is_interactive || self.description.replays_prompts {
            self.outbox.push(json!({
                "type": "user", "message": {"role": "user", "content": prompt.content},
                "parent_tool_use_id": null, "isReplay": true,
                "session_id": self.description.session_id, "uuid": prompt.uuid,
            }));
        }
        self.session.order(&Order::Prompt(prompt));
        self.is_busy = true;
        self.tell_state();
        Ok(())
    }

    fn take(&mut self, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Input(Some(line)) => self.take_line(&line)?,
            Event::Input(None) => self.leave(),
            Event::Asked(question) => self.ask_approval(question),
            Event::Settled(id) => self.withdraw_approval(id),
            Event::News(news) => self.take_news(news)?,
            Event::Supervisor(report) => self.take_report(report)?,
            Event::Answered(id, answer) => self.conclude(id, answer)?,
            _ => {}
        }
        Ok(())
    }

    fn take_news(&mut self, news: News) -> anyhow::Result<()> {
        match news {
            News::Line(line) => {
                self.has_erred |= line["type"] == "result" && line["is_error"] == true;
                if self.is_interactive || !crate::session::is_cordons(&line) {
                    self.outbox.push(line);
                }
            }
            News::Mail(has_mail) => self.has_mail = has_mail,
            News::Notice(notice) => self.notice(&notice),
            News::State(state) => self.update_state(state),
            News::Started { call, command } => self.state.note_command(command, call),
            News::Questions(call, input) => self.ask_user(&call, &input),
            News::Controlled { id, result } => self.conclude_for_the_loop(id, result)?,
            News::Request { id, request } => self.ask_for_the_loop(id, request),
            News::Withdrawn(id) => self.withdraw_for_the_loop(id),
            News::Idle => self.withdraw_user_questions(),
            _ => {}
        }
        Ok(())
    }

    fn interrupt(&mut self) {
        self.session.order(&Order::Interrupt);
        self.shell.stop();
    }

    /// What is queued still runs.
    fn leave(&mut self) {
        self.has_left = true;
        self.session.begin(&Value::Null);
    }

    /// Nothing more runs.
    fn end(&mut self) -> anyhow::Result<()> {
        self.leave();
        self.interrupt();
        self.queue.clear();
        for id in self.pending.keys().copied().collect::<Vec<_>>() {
            self.abandon(id);
        }
        self.advance()
    }

    /// Sends a line of the host's own or of the supervisor's.
    fn emit(&mut self, mut line: Value) {
        line["session_id"] = json!(self.description.session_id);
        line["uuid"] = new_id().into();
        self.outbox.push(line);
    }

    fn notice(&mut self, text: &str) {
        match &mut self.early_notices {
            Some(early) => early.push(text.to_owned()),
            None if self.is_interactive => {
                self.emit(json!({"type": "system", "subtype": "cordon_notice", "text": text}));
            }
            None => warn(text),
        }
    }

    fn release_notices(&mut self) {
        for notice in self.early_notices.take().unwrap_or_default() {
            self.notice(&notice);
        }
    }

    fn respond(&mut self, id: &Value, answer: Answer) {
        let response = match answer {
            Ok(body) => json!({"subtype": "success", "request_id": id, "response": body}),
            Err(error) => json!({"subtype": "error", "request_id": id, "error": error}),
        };
        self.outbox
            .push(json!({"type": "control_response", "response": response}));
    }

    /// Who a request or an answer comes from, for the log.
    fn via(&self, message: &Value) -> String {
        let named = message["cordon"]["via"].as_str();
        match named.filter(|via| !via.trim().is_empty()) {
            Some(via) => cordon_text::printable(format!("{via:.200}")),
            None => self.description.client.clone(),
        }
    }
}
