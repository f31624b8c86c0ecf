//! Tells the client how the session stands. The mode, refusals and activity are the supervisor's
//! word, and the rest is the loop's.

use std::collections::BTreeMap;

use cordon_protocol::agent::{LoopState, Order};
use cordon_protocol::frontend::{Description, Report, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Host;

/// How many commands are remembered, for their refusals' sake.
const MOST_COMMANDS: usize = 256;

#[derive(Default)]
pub struct State {
    pub of_the_loop: Option<LoopState>,
    /// The last `cordon_state`.
    told: Value,
    /// The call behind each command.
    calls: BTreeMap<u64, String>,
}

impl State {
    pub fn note_command(&mut self, command: u64, call: String) {
        self.calls.insert(command, call);
        if self.calls.len() > MOST_COMMANDS {
            self.calls.pop_first();
        }
    }
}

impl Host<'_> {
    pub(super) fn take_report(&mut self, report: Report) -> anyhow::Result<()> {
        match report {
            Report::Line(line) => self.emit(line),
            Report::Refusal { mut line, command } => {
                if let Some(call) = command.and_then(|command| self.state.calls.get(&command)) {
                    line["tool_use_id"] = json!(call);
                }
                self.emit(line);
            }
            Report::Notice(notice) => self.notice(&notice),
            Report::PolicyChanged => self.refresh_description()?,
            Report::Callback { id, request } => self.ask_for_a_hook(id, request),
            Report::CallbackOver(id) => self.withdraw_for_a_hook(id),
        }
        Ok(())
    }

    pub(super) fn refresh_description(&mut self) -> anyhow::Result<()> {
        let now: Description = self.session.ask(&Request::Describe)?;
        let before = std::mem::replace(&mut self.description, now);
        if before.mode != self.description.mode {
            // Nobody waits for the answer to this one.
            self.session.order(&Order::Control {
                id: 0,
                request: json!({"subtype": "refresh_mode"}),
            });
            let mode = &self.description.mode;
            self.emit(json!({"type": "system", "subtype": "status", "status": null, "permissionMode": mode}));
        }
        self.tell_state();
        Ok(())
    }

    pub(super) fn update_state(&mut self, state: LoopState) {
        self.state.of_the_loop = Some(state);
        self.tell_state();
    }

    fn standing(&self) -> Value {
        let mut state = json!(self.state.of_the_loop.clone().unwrap_or_default());
        state["permission_mode"] = json!(self.description.mode);
        state["modes"] = json!(self.description.modes);
        state["busy"] = self.is_busy.into();
        state
    }

    /// Sends `cordon_state`, if anything has changed.
    pub(super) fn tell_state(&mut self) {
        let mut state = self.standing();
        if self.is_interactive && self.state.of_the_loop.is_some() && state != self.state.told {
            self.state.told = state.clone();
            (state["type"], state["subtype"]) = (json!("system"), json!("cordon_state"));
            self.emit(state);
        }
    }

    /// The response to `initialize`, of the loop's answer and the supervisor's.
    pub(super) fn introduce(&mut self, mut body: Value, applied: Value) -> Value {
        let state = LoopState::deserialize(&body["cordon"]).ok();
        self.state.of_the_loop = self.state.of_the_loop.take().or(state);
        let mut state = self.standing();
        state["version"] = cordon_protocol::frontend::PROTOCOL_VERSION.into();
        state["session_id"] = json!(self.description.session_id);
        state["workspace"] = json!(self.description.workspace);
        body["cordon"] = state;
        for (name, value) in applied.as_object().into_iter().flatten() {
            body[name] = value.clone();
        }
        body
    }
}
