//! The loop: ask the model, run its calls, and ask again, until it has nothing more to call.

use serde_json::json;

use crate::agent::Agent;
use crate::api::provider::{Query, Reply, StopReason};
use crate::conversation::Conversation;
use crate::halt::Halt;
use crate::lock;
use crate::message::{Block, Speaker, text_of};
use crate::transcript::{Entry, Record};

/// How often in a row the model is sent back without having called a tool: after the length
/// limit, a pause, or a hook's objection.
const MOST_NUDGES: u32 = 8;

impl Agent<'_> {
    /// Gives the model's last words.
    pub fn converse(&self, conversation: &mut Conversation) -> Result<String, Halt> {
        let (mut nudges, mut was_sent_back, mut words) = (0, false, String::new());
        loop {
            let (reply, shown) = self.next_reply(conversation)?;
            words += &shown;
            let has_calls = reply.content.iter().any(|block| block.as_call().is_some());
            if has_calls {
                self.run_calls(&reply, conversation)?;
                (nudges, words) = (0, String::new());
            }
            match &reply.stop_reason {
                StopReason::Refusal => {
                    return Err(Halt::Failed(format!(
                        "the model has declined to go on. {words}"
                    )));
                }
                StopReason::ModelContextWindowExceeded => self.compact(conversation, None)?,
                _ if has_calls && !self.has_just_answered() => continue,
                StopReason::PauseTurn => {}
                StopReason::MaxTokens => conversation.say(vec![Block::note(
                    "Your reply reached its length limit. Go on from where it ends.",
                )])?,
                StopReason::EndTurn | StopReason::StopSequence | StopReason::ToolUse => {
                    let messages = self.last_messages()?;
                    if !messages.is_empty() {
                        conversation.say(messages)?;
                        (nudges, words) = (0, String::new());
                        continue;
                    }
                    match self.objection_to_stopping(&words, was_sent_back)? {
                        None => return Ok(words),
                        Some(reason) => {
                            (was_sent_back, words) = (true, String::new());
                            conversation.say(vec![Block::note(format!(
                                "A hook does not let you stop yet: {reason}"
                            ))])?;
                        }
                    }
                }
                StopReason::Other(other) => {
                    return Err(Halt::Failed(format!(
                        "the model has stopped for the reason \"{other}\""
                    )));
                }
            }
            nudges += 1;
            if nudges > MOST_NUDGES {
                return Err(Halt::Failed(format!(
                    "the model was sent back {MOST_NUDGES} times in a row, and has not finished"
                )));
            }
        }
    }

    /// Gives its words too, as they were shown.
    fn next_reply(&self, conversation: &mut Conversation) -> Result<(Reply, String), Halt> {
        if let Some(most) = self
            .max_turns
            .filter(|&most| lock(&self.state).turns >= most)
        {
            return Err(Halt::MaxTurns(most));
        }
        self.before_request(conversation)?;
        let threshold = self.session.api.threshold(&lock(&self.state).model);
        let reply = match conversation.tokens() > threshold {
            true => Err(Halt::TooLong),
            false => self.ask(conversation),
        };
        let reply = match reply {
            Err(Halt::TooLong) => self
                .compact(conversation, None)
                .and_then(|()| self.ask(conversation))?,
            reply => reply?,
        };
        let record = |content: &[Block]| Record {
            content: content.to_vec(),
            rest: reply.details.clone(),
        };
        conversation.add(Entry::Assistant {
            message: record(&reply.content),
        })?;
        let shown = self.display(&reply)?;
        for block in shown.chunks(1) {
            self.emit("assistant", json!(record(block)));
        }
        self.report_progress(&reply);
        self.note_progress(conversation);
        let mut state = lock(&self.state);
        state.turns += 1;
        state.stop_reason = Some(reply.stop_reason.clone());
        drop(state);
        self.announce_reply(&reply)?;
        Ok((reply, text_of(&shown, "\n")))
    }

    /// Brings the conversation and the tools up to date.
    fn before_request(&self, conversation: &mut Conversation) -> Result<(), Halt> {
        self.announce_changes()?;
        let followed = crate::tools::follow_servers(self.session, &self.cancel);
        followed.map_err(|error| Halt::Failed(format!("{error:#}")))?;
        // A paused reply goes back as it is.
        if conversation
            .messages()
            .last()
            .is_some_and(|last| last.role == Speaker::User)
        {
            let notes = self
                .changed_situation()
                .into_iter()
                .chain(self.changed_mode());
            conversation.say(notes.chain(self.messages()).collect())?;
        }
        conversation.check_attachments(|block| self.make_sendable(block));
        Ok(())
    }

    fn ask(&self, conversation: &Conversation) -> Result<Reply, Halt> {
        let tools = self.tools();
        let offered = tools.iter().filter(|tool| !tool.is_hidden);
        let on_event = |event: &serde_json::Value| self.emit_event(event);
        let query = Query {
            system: &(self.system.clone() + &self.server_instructions()),
            messages: conversation.messages(),
            tools: offered.map(|tool| tool.definition()).collect(),
            is_conversation: true,
            on_event: Some(&on_event),
            ..Query::default()
        };
        let before = lock(&self.state).model.clone();
        let mut model = before.clone();
        let reply = self.session.query(&mut model, &query, &self.cancel)?;
        if model != before {
            self.announce(
                "PostModelSwitch",
                json!({"from_model": before, "to_model": model, "requested_model": null, "source": "auto"}),
            );
            lock(&self.state).model = model;
        }
        Ok(reply)
    }

    fn objection_to_stopping(
        &self,
        words: &str,
        was_sent_back: bool,
    ) -> Result<Option<String>, Halt> {
        let event = if self.role.is_main() {
            "Stop"
        } else {
            "SubagentStop"
        };
        let hooked = self.hooks(
            event,
            json!({"stop_hook_active": was_sent_back, "last_assistant_message": words}),
        )?;
        let reasons = hooked.blocked.then(|| hooked.why()).into_iter();
        Ok(reasons
            .chain(hooked.context)
            .reduce(|all, next| all + "\n" + &next))
    }
}
