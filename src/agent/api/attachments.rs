//! Keeps a model that cannot see an image or a PDF from ending the conversation over it.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::message::{Block, Content, Message, ToolResult};
use crate::text;

const LEFT_OUT: &str = "[An image or a PDF is left out here, because the model cannot take it.]";

/// The attachments of the requests that were refused for one, each hashed with the model's name.
/// A later attachment is tried again, since only one of these may have been at fault.
#[derive(Default)]
pub struct Refused(HashSet<u64>);

impl Refused {
    /// Whether any of those in `messages` is new.
    pub fn add(&mut self, model: &str, messages: &[Message]) -> bool {
        let before = self.0.len();
        visit(&mut messages.to_vec(), |block| {
            self.0.extend(key(model, block))
        });
        self.0.len() > before
    }

    /// `messages` with a note in place of each, unless there has never been one.
    pub fn without(&self, model: &str, messages: &[Message]) -> Option<Vec<Message>> {
        let mut messages = (!self.0.is_empty()).then(|| messages.to_vec())?;
        visit(&mut messages, |block| {
            if key(model, block).is_some_and(|key| self.0.contains(&key)) {
                *block = Block::text(LEFT_OUT);
            }
        });
        Some(messages)
    }
}

fn visit(messages: &mut [Message], mut act: impl FnMut(&mut Block)) {
    for block in messages.iter_mut().flat_map(|it| &mut it.content) {
        match block {
            Block::ToolResult(ToolResult {
                content: Content::Blocks(inner),
                ..
            }) => inner.iter_mut().for_each(&mut act),
            block => act(block),
        }
    }
}

fn key(model: &str, block: &Block) -> Option<u64> {
    let (Block::Image(attachment) | Block::Document(attachment)) = block else {
        return None;
    };
    let (source, mut hasher) = (&attachment.source, DefaultHasher::new());
    (model, text(&source["data"]), text(&source["url"])).hash(&mut hasher);
    Some(hasher.finish())
}
