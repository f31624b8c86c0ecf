//! The terminal's side of the protocol. It takes the session's lines and the user's words, and
//! leaves [`Effect`]s for whoever shows them.

mod commands;
mod incoming;
pub mod menus;
mod question;
mod reports;
mod status;

use std::collections::{HashMap, HashSet, VecDeque};

pub use commands::Command;
use cordon_protocol::agent::new_id;
pub use question::Question;
use serde_json::{Value, json};
pub use status::{Refusal, Status};

use super::{Options, Outlet};

pub enum Effect {
    /// The session has answered `initialize`.
    Opened,
    /// An `assistant`, `user`, `stream_event` or `cordon_output` line.
    Line(Value),
    /// A line of a conversation that is being resumed.
    Earlier(Value),
    /// With whether it was typed here.
    Prompt(String, bool),
    /// With the `result` line, if there was one.
    TurnEnded(Value),
    Refusal(Refusal),
    Notice(String),
    Failure(String),
    Divider(String),
    /// With its title.
    Report(&'static str, String),
    Diff(String),
    Menu(menus::Menu),
    /// Text for the editor.
    Draft(String),
    /// A query, and the answer to it.
    Files(String, Value),
    /// A `!command`, and the answer to it.
    Shell(String, Value),
    Help,
    SwitchVim,
    EditKeys,
    Exit,
}

pub struct Queued {
    pub text: String,
    /// Else it goes to the model, whatever it starts with.
    may_be_command: bool,
}

pub struct Chat<'a> {
    pub is_view_only: bool,
    pub is_busy: bool,
    pub status: Status,
    pub commands: Vec<Command>,
    pub questions: VecDeque<Question>,
    /// What waits for the end of the turn. It stays here, where the user can take it back.
    pub queued: VecDeque<Queued>,
    pub grantable: Vec<Refusal>,
    pub effects: VecDeque<Effect>,
    models: Vec<Value>,
    send: Outlet<'a>,
    /// The requests that have no answer yet, by id, each with a word for what follows it.
    awaited: HashMap<String, (Value, String)>,
    /// The ids of our prompts whose turns have not begun.
    unechoed: HashSet<String>,
    wanted_mode: &'static str,
    /// The ids of the turns as they were last listed, and of those whose files have gone back.
    turns: Vec<String>,
    undone: HashSet<String>,
    /// A mode to choose once the call with this id has succeeded.
    mode_after: Option<(String, &'static str)>,
}

impl<'a> Chat<'a> {
    pub fn open(send: Outlet<'a>, options: &Options) -> Self {
        let mut chat = Self {
            is_view_only: false,
            is_busy: false,
            status: Status::default(),
            commands: commands::all(&Value::Null),
            questions: VecDeque::new(),
            queued: VecDeque::new(),
            grantable: Vec::new(),
            effects: VecDeque::new(),
            models: Vec::new(),
            send,
            awaited: HashMap::new(),
            unechoed: HashSet::new(),
            wanted_mode: "",
            turns: Vec::new(),
            undone: HashSet::new(),
            mode_after: None,
        };
        chat.request(json!({"subtype": "initialize", "cordon": {"interactive": true}}));
        chat.is_view_only = options.view_only;
        if options.show_history {
            chat.request(json!({"subtype": "cordon_history"}));
        }
        options.prompt.iter().for_each(|prompt| chat.submit(prompt));
        chat
    }

    /// Takes a prompt, a `/command` or a `!command`.
    pub fn submit(&mut self, line: &str) {
        match line.trim() {
            "" => {}
            line if commands::is_immediate(line) => self.carry_out(line),
            line => self.queue(line, true),
        }
    }

    pub fn queue_prompt(&mut self, text: &str) {
        self.queue(text, false);
    }

    fn queue(&mut self, text: &str, may_be_command: bool) {
        let text = text.to_owned();
        self.queued.push_back(Queued {
            text,
            may_be_command,
        });
        self.advance();
    }

    /// Whether no turn runs, and every request has its answer.
    pub fn is_idle(&self) -> bool {
        let mut awaited = self.awaited.values();
        !self.is_busy && awaited.all(|(request, _)| request["subtype"] == "cordon_files")
    }

    /// The `!commands` that are running.
    pub fn shells(&self) -> impl Iterator<Item = &str> {
        self.awaited
            .values()
            .filter_map(|(request, _)| request["command"].as_str())
    }

    fn advance(&mut self) {
        while self.is_idle()
            && let Some(Queued {
                text,
                may_be_command,
            }) = self.queued.pop_front()
        {
            match may_be_command {
                true => self.carry_out(&text),
                false => self.say(&text),
            }
        }
    }

    fn say(&mut self, text: &str) {
        let id = new_id();
        let message = json!({"role": "user", "content": text});
        if self.write(&json!({"type": "user", "uuid": id, "message": message})) {
            self.unechoed.insert(id);
            self.is_busy = true;
            self.show(Effect::Prompt(text.to_owned(), true));
        } else {
            self.show(Effect::Draft(text.to_owned()));
        }
    }

    pub fn request(&mut self, request: Value) {
        self.request_then(request, "");
    }

    fn request_then(&mut self, request: Value, then: &str) {
        let id = new_id();
        if self.write(&json!({"type": "control_request", "request_id": id, "request": request})) {
            self.awaited.insert(id, (request, then.to_owned()));
        }
    }

    /// What was queued goes back to the editor, since it was written for a turn that would go on.
    pub fn interrupt(&mut self) {
        self.request(json!({"subtype": "interrupt"}));
        self.take_back();
    }

    pub fn take_back(&mut self) {
        let texts: Vec<_> = self.queued.drain(..).map(|queued| queued.text).collect();
        self.effects
            .extend((!texts.is_empty()).then(|| Effect::Draft(texts.join("\n"))));
    }

    /// A quick second press goes on from the mode that the first has asked for.
    pub fn cycle_mode(&mut self) {
        let mut awaited = self.awaited.values();
        let is_changing = awaited.any(|(request, _)| request["mode"] == self.wanted_mode);
        let current = if is_changing {
            self.wanted_mode
        } else {
            &self.status.mode
        };
        match self.status.mode_after(current) {
            Some(mode) => self.set_mode(mode),
            None => self.notice("the policy leaves no other mode to choose"),
        }
    }

    fn set_mode(&mut self, mode: &'static str) {
        self.wanted_mode = mode;
        self.request(json!({"subtype": "set_permission_mode", "mode": mode}));
    }

    pub fn set_mode_after(&mut self, question: &Question, mode: &'static str) {
        let id = question.call().and_then(|call| call.tool_use_id.clone());
        self.mode_after = id.map(|id| (id, mode));
    }

    pub fn answer(&mut self, id: &str, response: Value) {
        self.questions.retain(|question| question.id != id);
        if response["interrupt"] == true {
            self.take_back();
        }
        let response = json!({"subtype": "success", "request_id": id, "response": response});
        self.write(&json!({"type": "control_response", "response": response}));
    }

    /// Says whether it went.
    fn write(&mut self, line: &Value) -> bool {
        if self.is_view_only {
            return false;
        }
        let failure = (self.send)(line).err();
        let told = failure
            .as_ref()
            .map(|error| Effect::Failure(format!("that was not sent: {error}")));
        self.effects.extend(told);
        failure.is_none()
    }

    fn show(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn notice(&mut self, text: &str) {
        self.show(Effect::Notice(text.to_owned()));
    }
}
