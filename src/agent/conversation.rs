//! The messages so far. Whatever is added, and wherever it stops, the API will take them.

use serde_json::json;

use crate::api::usage::Usage;
use crate::halt::Halt;
use crate::message::{Block, Content, Message, Speaker, ToolResult};
use crate::transcript::{Entry, Transcript};

pub const UNFINISHED: &str =
    "The session stopped before this call had a result. It may or may not have run.";
/// A little low, so that estimates are a little high.
pub const BYTES_PER_TOKEN: u64 = 3;
const TOKENS_PER_ATTACHMENT: u64 = 2000;

#[derive(Default)]
pub struct Conversation {
    messages: Vec<Message>,
    /// The ids of the calls that have no result yet.
    open_calls: Vec<String>,
    /// What the API last counted, and an estimate for what came since.
    tokens: u64,
    /// The attachments before the message with this index have been made fit to send.
    checked: usize,
    transcript: Option<Transcript>,
    /// Written with the turn's first entry, so that a prompt which a hook blocks is kept nowhere.
    turn: Option<Entry>,
}

impl Conversation {
    pub fn resume(transcript: Transcript, entries: Vec<Entry>) -> Self {
        let mut conversation = Self::default();
        entries
            .into_iter()
            .for_each(|entry| conversation.apply(entry));
        conversation.transcript = Some(transcript);
        conversation
    }

    pub fn mark_turn(&mut self, turn: Option<Entry>) {
        self.turn = turn;
    }

    /// Goes back to before `turn`. `entries` are those that came before it.
    pub fn rewind(&mut self, turn: &str, entries: Vec<Entry>) -> Result<(), Halt> {
        self.add(Entry::Rewind {
            turn: turn.to_owned(),
        })?;
        if let Some(transcript) = self.transcript.take() {
            *self = Self::resume(transcript, entries);
        }
        Ok(())
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Adds the user's blocks, or tools' results.
    pub fn say(&mut self, blocks: Vec<Block>) -> Result<(), Halt> {
        match blocks.is_empty() {
            true => Ok(()),
            false => self.add(Entry::User {
                message: blocks.into(),
            }),
        }
    }

    /// Nothing happens that the transcript lacks.
    pub fn add(&mut self, entry: Entry) -> Result<(), Halt> {
        self.turn.take().map(|turn| self.add(turn)).transpose()?;
        if let Some(transcript) = &mut self.transcript {
            let written = transcript.add(&entry);
            written
                .map_err(|error| Halt::Failed(format!("cannot write the transcript: {error}")))?;
        }
        self.apply(entry);
        Ok(())
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Turn { .. } | Entry::Rewind { .. } => {}
            Entry::User { message } => message
                .content
                .into_iter()
                .for_each(|block| self.add_users(block)),
            Entry::Assistant { message } => {
                self.close_calls();
                let counted = message
                    .rest
                    .get("usage")
                    .map_or(0, |usage| Usage::read(usage).tokens());
                for block in message.content {
                    self.open_calls
                        .extend(block.as_call().map(|call| call.id.clone()));
                    self.push(Speaker::Assistant, block);
                }
                if counted > 0 {
                    self.tokens = counted;
                }
            }
            Entry::Compaction { message, kept } => {
                let recent = self
                    .messages
                    .split_off(self.messages.len().saturating_sub(kept));
                *self = Self {
                    transcript: self.transcript.take(),
                    ..Self::default()
                };
                self.apply(Entry::User { message });
                self.keep(recent);
            }
        }
    }

    /// Thoughts are signed for the history that has gone. Only those stay that the API demands: of a
    /// reply whose calls are being answered.
    fn keep(&mut self, recent: Vec<Message>) {
        let last_reply = recent
            .iter()
            .rposition(|message| message.role == Speaker::Assistant);
        for (index, Message { role, mut content }) in recent.into_iter().enumerate() {
            if Some(index) != last_reply || content.iter().all(|block| block.as_call().is_none()) {
                content.retain(|block| {
                    !matches!(block, Block::Thinking(_) | Block::RedactedThinking(_))
                });
            }
            let message = content.into();
            self.apply(match role {
                Speaker::User => Entry::User { message },
                Speaker::Assistant => Entry::Assistant { message },
            });
        }
    }

    /// How many of the last messages fit into `tokens`, if the first of them is to be a reply.
    pub fn recent(&self, mut tokens: u64) -> usize {
        let mut count = 0;
        for (index, message) in self.messages.iter().rev().enumerate() {
            match tokens.checked_sub(message.content.iter().map(estimate).sum()) {
                Some(left) => tokens = left,
                None => break,
            }
            if message.role == Speaker::Assistant {
                count = index + 1;
            }
        }
        count
    }

    /// Lets `change` replace each image and document that it has not seen.
    pub fn check_attachments(&mut self, change: impl FnMut(&mut Block)) {
        self.change_attachments(self.checked, change);
        // The last message may still grow.
        self.checked = self.messages.len().saturating_sub(1);
    }

    /// From the message with the index `first`. The transcript keeps them as they came.
    pub fn change_attachments(&mut self, first: usize, change: impl FnMut(&mut Block)) {
        let blocks = self
            .messages
            .iter_mut()
            .skip(first)
            .flat_map(|message| &mut message.content);
        let blocks = blocks.flat_map(|block| match block {
            Block::ToolResult(ToolResult {
                content: Content::Blocks(inner),
                ..
            }) => &mut inner[..],
            other => std::slice::from_mut(other),
        });
        blocks
            .filter(|block| matches!(block, Block::Image(_) | Block::Document(_)))
            .for_each(change);
    }

    fn add_users(&mut self, block: Block) {
        if let Block::ToolResult(result) = &block {
            let Some(index) = self
                .open_calls
                .iter()
                .position(|id| *id == result.tool_use_id)
            else {
                return;
            };
            self.open_calls.remove(index);
        } else {
            self.close_calls();
        }
        self.push(Speaker::User, block);
    }

    fn close_calls(&mut self) {
        for id in std::mem::take(&mut self.open_calls) {
            self.push(
                Speaker::User,
                Block::result(&id, vec![Block::text(UNFINISHED)], true),
            );
        }
    }

    fn push(&mut self, role: Speaker, block: Block) {
        self.tokens += estimate(&block);
        match self.messages.last_mut().filter(|last| last.role == role) {
            Some(last) => last.content.push(block),
            None => self.messages.push(Message {
                role,
                content: vec![block],
            }),
        }
    }
}

fn estimate(block: &Block) -> u64 {
    match block {
        Block::Image(_) | Block::Document(_) => TOKENS_PER_ATTACHMENT,
        Block::ToolResult(ToolResult {
            content: Content::Blocks(blocks),
            ..
        }) => blocks.iter().map(estimate).sum(),
        _ => json!(block).to_string().len() as u64 / BYTES_PER_TOKEN,
    }
}
