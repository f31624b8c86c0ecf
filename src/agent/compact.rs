//! Replaces the older part of a conversation by its summary. Recent messages stay word for word.
//!
//! The model reads the conversation as one text, which can be shortened to fit where a list of
//! messages could not.

use serde_json::json;

use crate::agent::Agent;
use crate::api::provider::{Query, StopReason};
use crate::conversation::{BYTES_PER_TOKEN, Conversation};
use crate::halt::Halt;
use crate::message::{Block, Message, Speaker, text_of};
use crate::transcript::Entry;
use crate::{clip, lock};

/// The messages that stay take at most this many tokens, and this fraction of the conversation.
const MOST_KEPT: u64 = 20_000;
const KEPT_ONE_IN: u64 = 5;
/// The most that is shown of one call or result, in bytes.
const LONGEST_PART: usize = 4000;

impl Agent<'_> {
    /// `focus` is what the user asked the summary to keep, if it was the user who asked.
    pub fn compact(
        &self,
        conversation: &mut Conversation,
        focus: Option<&str>,
    ) -> Result<(), Halt> {
        let trigger = if focus.is_some() { "manual" } else { "auto" };
        let hooked = self.hooks(
            "PreCompact",
            json!({"trigger": trigger, "custom_instructions": focus}),
        )?;
        if hooked.blocked {
            return Err(Halt::Failed(format!(
                "a hook has blocked compaction: {}",
                hooked.why()
            )));
        }
        let (messages, before) = (conversation.messages(), conversation.tokens());
        let kept = conversation.recent(MOST_KEPT.min(before / KEPT_ONE_IN));
        let older = &messages[..messages.len() - kept];
        let summary = self
            .session
            .diagnose("compaction", json!({"tokens": before}), || {
                self.while_compacting(|| self.summarise(&render(older), focus.unwrap_or_default()))
            })?;
        let mut content = vec![Block::note(format!(
            "The earlier part of the conversation was replaced by this summary. Carry on from it.\n\n{summary}"
        ))];
        // What the user has just said has had no answer yet, so it stays word for word.
        let unanswered = messages
            .last()
            .filter(|last| last.role == Speaker::User && focus.is_none() && kept == 0);
        let unanswered = unanswered.into_iter().flat_map(|last| &last.content);
        content.extend(
            unanswered
                .filter(|block| !matches!(block, Block::ToolResult(_)))
                .cloned(),
        );
        conversation.add(Entry::Compaction {
            message: content.into(),
            kept,
        })?;
        let last = conversation.messages().last();
        if focus.is_none() && last.is_some_and(|last| last.role == Speaker::Assistant) {
            conversation.say(vec![Block::note("Go on from where your reply ends.")])?;
        }
        lock(&self.state).instructed.clear();
        lock(&self.state).situation.clear();
        lock(&self.state).knows_of_plan_mode = false;
        let metadata =
            json!({"trigger": trigger, "pre_tokens": before, "post_tokens": conversation.tokens()});
        self.session.emit(
            json!({"type": "system", "subtype": "compact_boundary", "compact_metadata": metadata}),
        );
        self.hooks(
            "PostCompact",
            json!({"trigger": trigger, "compact_summary": summary}),
        )?;
        if self.role.is_main() {
            conversation.say(
                self.hooks("SessionStart", json!({"source": "compact"}))?
                    .notes(),
            )?;
        }
        Ok(())
    }

    fn summarise(&self, record: &str, focus: &str) -> Result<String, Halt> {
        let threshold = self.session.api.threshold(&lock(&self.state).model);
        let mut room = record.len().min((threshold * BYTES_PER_TOKEN) as usize);
        let mut model = lock(&self.state).model.clone();
        let reply = loop {
            let request = format!(
                "<record>\n{}\n</record>\n\nWrite the handover. {focus}",
                clip(record, room)
            );
            let messages = &[Message::user(request)];
            let query = Query {
                system: include_str!("context/compact.md"),
                messages,
                ..Query::default()
            };
            match self.session.query(&mut model, &query, &self.cancel) {
                Err(Halt::TooLong) if room > LONGEST_PART => room /= 2,
                reply => break reply?,
            }
        };
        let summary = text_of(&reply.content, "\n");
        match summary.is_empty() || reply.stop_reason == StopReason::Refusal {
            true => Err(Halt::Failed(
                "the model gave no summary, so the conversation is as it was".to_owned(),
            )),
            false => Ok(summary),
        }
    }
}

fn render(messages: &[Message]) -> String {
    let mut record = String::new();
    for message in messages {
        for block in &message.content {
            let (label, body) = match (block, message.role) {
                (Block::Text { text, .. }, Speaker::User) => ("user", text.clone()),
                (Block::Text { text, .. }, Speaker::Assistant) => ("assistant", text.clone()),
                (Block::ToolUse(call), _) => {
                    (&*call.name, clip(&call.input.to_string(), LONGEST_PART))
                }
                (Block::ToolResult(result), _) => {
                    let said = text_of(&result.content.clone().into_blocks(), "\n");
                    ("result", clip(&said, LONGEST_PART))
                }
                _ => continue,
            };
            record += &format!("[{label}]\n{body}\n\n");
        }
    }
    record
}
