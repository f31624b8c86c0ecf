//! The auto mode: a model judges a call about which a person would be asked.
//!
//! The supervisor says which calls it may judge, and takes its word for no other. It sees the user's
//! words and the call, and no file, page or result: so what misled the agent cannot mislead it too.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::api::provider::Query;
use crate::hooks::last_judgement;
use crate::message::{Message, text_of};
use crate::session::Session;
use crate::tools::Call;
use crate::transcript::Entry;
use crate::{clip, lock};

const TIME: Duration = Duration::from_secs(60);
/// In bytes. A longer call goes to a person: a shortened one could hide what it does.
const LONGEST_CALL: usize = 100_000;
const LONGEST_PROMPT: usize = 8_000;
const LONGEST_PROMPTS: usize = 60_000;
/// After this many refusals in a row, the next call goes to a person.
const MOST_REFUSALS: u32 = 3;

impl Session {
    /// Keeps what the user has typed, and not what a command or a mention has made of it.
    pub fn note_prompt(&self, typed: &str) {
        lock(&self.current)
            .users_words
            .push(clip(typed, LONGEST_PROMPT));
    }

    /// A line that the user has drawn outlasts a summary, and a resume.
    pub fn recall_prompts(&self, entries: &[Entry]) {
        lock(&self.current).users_words.clear();
        for entry in entries {
            if let Entry::Turn { prompt, .. } = entry {
                self.note_prompt(prompt);
            }
        }
    }
}

impl Agent<'_> {
    /// The `classifier` of `tools.authorize`. Without one, a person is asked.
    pub fn classify(&self, call: &Call, guidance: &Value) -> Option<Value> {
        if lock(&self.state).refusals >= MOST_REFUSALS {
            lock(&self.state).refusals = 0;
            return None;
        }
        let verdict = self.ask_classifier(call, guidance).inspect_err(|error| {
            if !self.cancel.is_set() {
                self.session.frontend.notice(format!(
                    "the auto mode cannot judge this {} call, so it needs a person: {error:#}",
                    call.tool.name
                ));
            }
        });
        let verdict = verdict.ok()?;
        let mut state = lock(&self.state);
        state.refusals = if verdict["ok"] == true {
            0
        } else {
            state.refusals + 1
        };
        Some(
            json!({"safe": verdict["ok"], "reason": verdict["reason"].as_str().unwrap_or("it gave no reason")}),
        )
    }

    fn ask_classifier(&self, call: &Call, guidance: &Value) -> anyhow::Result<Value> {
        let action = json!({"tool": call.tool.name, "input": call.input, "directory": self.cwd()})
            .to_string();
        ensure!(
            action.len() <= LONGEST_CALL,
            "its input is longer than {LONGEST_CALL} bytes"
        );
        let said = json!(lock(&self.session.current).users_words).to_string();
        let system = format!(
            "{}\nThe workspace is {}.\nThe owner's guidance: {guidance}",
            include_str!("context/classifier.md"),
            self.session.setup.root.display()
        );
        let request = format!(
            "What the user has said: {}\n\nThe action to judge: {action}",
            clip(&said, LONGEST_PROMPTS)
        );
        let query = Query {
            system: &system,
            messages: &[Message::user(request)],
            ..Query::default()
        };
        let reply = self.cancel.within(TIME, |cancel| {
            self.session
                .query(&mut self.session.users_model(), &query, cancel)
        })?;
        last_judgement(&text_of(&reply.content, "\n")).context("the model gave no verdict")
    }
}
