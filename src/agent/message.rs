//! What a conversation is made of, whichever provider carries it.
//!
//! The JSON form is that of transcripts and of `stream-json`. Whatever these types do not name goes
//! back to the model exactly as it came.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The members that a type does not name.
pub type Rest = Map<String, Value>;

#[derive(Debug, Clone, Serialize)]
pub struct Message {
    pub role: Speaker,
    pub content: Vec<Block>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Speaker {
    User,
    Assistant,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
        #[serde(flatten)]
        rest: Rest,
    },
    Image(Attachment),
    Document(Attachment),
    /// These two are signed by the provider, and only it can read them.
    Thinking(Rest),
    RedactedThinking(Rest),
    ToolUse(ToolUse),
    ToolResult(ToolResult),
    /// `content` is a list of pages, or an error.
    WebSearchToolResult {
        content: Value,
        #[serde(flatten)]
        rest: Rest,
    },
    #[serde(untagged)]
    Unknown(Rest),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attachment {
    pub source: Value,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolUse {
    pub id: String,
    pub name: String,
    pub input: Value,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolResult {
    pub tool_use_id: String,
    pub content: Content,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_error: Option<bool>,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self {
            role: Speaker::User,
            content: vec![Block::text(text)],
        }
    }
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text {
            text: text.into(),
            rest: Rest::new(),
        }
    }

    /// Words for the model that are Cordon's or a hook's, and not the user's.
    pub fn note(note: impl AsRef<str>) -> Self {
        Self::text(format!("<cordon-note>\n{}\n</cordon-note>", note.as_ref()))
    }

    /// The result of the call with this id.
    pub fn result(call: &str, mut content: Vec<Self>, is_error: bool) -> Self {
        content.retain(|block| !block.is_blank());
        let content = match &content[..] {
            [] => Content::Text("[There was no output.]".to_owned()),
            [Self::Text { text, .. }] => Content::Text(text.clone()),
            _ => Content::Blocks(content),
        };
        Self::ToolResult(ToolResult {
            tool_use_id: call.to_owned(),
            content,
            is_error: Some(is_error),
            rest: Rest::new(),
        })
    }

    /// Providers refuse a text that says nothing.
    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Text { text, .. } if text.trim().is_empty())
    }

    pub fn as_call(&self) -> Option<&ToolUse> {
        match self {
            Self::ToolUse(call) => Some(call),
            _ => None,
        }
    }
}

impl Content {
    pub fn into_blocks(self) -> Vec<Block> {
        match self {
            Self::Text(text) => vec![Block::text(text)],
            Self::Blocks(blocks) => blocks,
        }
    }
}

/// The text blocks, joined.
pub fn text_of(blocks: &[Block], joint: &str) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Text { text, .. } => Some(text.as_str()),
        _ => None,
    });
    texts.collect::<Vec<_>>().join(joint)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_block_known_or_not_comes_back_with_the_same_members() {
        let read = |block: Value| {
            let typed: Block = serde_json::from_value(block.clone()).unwrap();
            assert_eq!(json!(typed), block);
            matches!(typed, Block::Unknown(_))
        };
        let inner = json!([{"type": "image", "source": {"data": "x"}}, {"type": "new"}]);
        for known in [
            json!({"type": "text", "text": "a", "citations": null}),
            json!({"type": "thinking", "thinking": "", "signature": "s"}),
            json!({"type": "redacted_thinking", "data": "d"}),
            json!({"type": "tool_use", "id": "i", "name": "n", "input": {"a": [0.1, -1, u64::MAX]}, "caller": {}}),
            json!({"type": "tool_result", "tool_use_id": "i", "content": inner}),
            json!({"type": "tool_result", "tool_use_id": "i", "content": "a", "is_error": false}),
            json!({"type": "web_search_tool_result", "tool_use_id": "i", "content": []}),
        ] {
            assert!(!read(known));
        }
        for unknown in [
            json!({"type": "hologram", "text": "a"}),
            json!({"type": "text", "text": 1}),
            json!({}),
        ] {
            assert!(read(unknown));
        }
    }
}
