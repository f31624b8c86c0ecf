//! The events that belong to no tool call and no prompt.

use cordon_protocol::agent::new_id;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::api::provider::Reply;
use crate::halt::Halt;
use crate::lock;
use crate::message::{Block, text_of};

/// The answer to `agent.changes`.
#[derive(Default, Deserialize)]
struct Changes {
    events: Vec<(String, Value)>,
    displays: bool,
}

impl Agent<'_> {
    /// `Setup`, if the command line asks for it, and `SessionStart`. Gives what they tell the model.
    pub fn announce_start(&self, source: &str) -> anyhow::Result<Vec<Block>> {
        let session = self.session;
        let trigger = session
            .setup
            .options
            .setup_trigger
            .as_ref()
            .filter(|_| source != "clear");
        let setup = trigger.map(|trigger| ("Setup", json!({"trigger": trigger})));
        let start = (
            "SessionStart",
            json!({"source": source, "model": session.model()}),
        );
        let mut notes = Vec::new();
        for (event, input) in setup.into_iter().chain([start]) {
            let hooked = match self.hooks(event, input) {
                Err(Halt::Interrupted) => break,
                hooked => hooked?,
            };
            notes.extend(hooked.notes());
            if hooked.specific["reloadSkills"] == true {
                session.reload_skills()?;
            }
        }
        Ok(notes)
    }

    /// `FileChanged` and `ConfigChange`, for what has happened since the last request.
    pub fn announce_changes(&self) -> Result<(), Halt> {
        if !self.role.is_main() {
            return Ok(());
        }
        // If the supervisor has gone, the request says so.
        let changes: Changes = self
            .session
            .supervisor
            .call("agent.changes", json!({}), &self.cancel)
            .unwrap_or_default();
        lock(&self.state).holds_text = changes.displays;
        for (event, input) in changes.events {
            let hooked = self.hooks(&event, input)?;
            if hooked.blocked {
                let why = hooked.why();
                self.session.frontend.notice(format!(
                    "a hook objects to changed settings, which hold all the same: {why}"
                ));
            }
        }
        Ok(())
    }

    pub fn announce_reply(&self, reply: &Reply) -> Result<(), Halt> {
        let words = text_of(&reply.content, "\n");
        let input = json!({"last_assistant_message": words, "stop_reason": reply.stop_reason});
        self.hooks("AssistantResponse", input).map(drop)
    }

    /// The reply as the `MessageDisplay` hooks have the user see it.
    pub fn display(&self, reply: &Reply) -> Result<Vec<Block>, Halt> {
        let words = text_of(&reply.content, "\n");
        let mut shown = reply.content.clone();
        if !lock(&self.state).holds_text || words.is_empty() {
            return Ok(shown);
        }
        let turn = lock(&self.session.current).prompt_id.clone();
        let input = json!({"turn_id": turn, "message_id": new_id(), "index": 0, "final": true, "delta": words});
        let hooked = self.hooks("MessageDisplay", input)?;
        let words = hooked.specific["displayContent"].as_str().unwrap_or(&words);
        let is_text = |block: &Block| matches!(block, Block::Text { .. });
        let first = shown.iter().position(is_text).unwrap_or_default();
        shown.retain(|block| !is_text(block));
        shown.insert(first, Block::text(words));
        Ok(shown)
    }

    /// Takes up the model that the user has chosen, unless a hook refuses that. `used` is the one
    /// that they had chosen before.
    pub fn switch_model(&self, used: &mut String) -> Vec<Block> {
        let (session, wanted) = (self.session, self.session.model());
        let mut notes = Vec::new();
        if wanted != *used {
            let requested = lock(&session.current).model.clone();
            let input = json!({"from_model": used, "to_model": wanted, "requested_model": requested, "source": "sdk"});
            match self.hooks("PreModelSwitch", input.clone()) {
                Ok(hooked) if !hooked.blocked => {
                    *used = wanted;
                    notes = self
                        .hooks("PostModelSwitch", input)
                        .map(|it| it.notes())
                        .unwrap_or_default();
                }
                refusal => {
                    let why = refusal.map_or_else(|halt| halt.to_string(), |it| it.why());
                    session
                        .frontend
                        .notice(format!("a hook keeps the model at {used}: {why}"));
                    lock(&session.current).model = Some(used.clone());
                }
            }
        }
        lock(&self.state).model.clone_from(used);
        notes
    }
}
