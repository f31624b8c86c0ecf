//! Puts a hook's `updatedToolOutput` in the place of a tool's own.

use serde::Deserialize;
use serde_json::Value;

use crate::message::{Block, Content};

/// What the model is shown. Hooks give the shape of `tool_response`, or else plain text. Whatever
/// the shape, nothing of the original is left, since the hook may have been hiding something.
pub fn blocks_of(output: &Value) -> Vec<Block> {
    let text = |pointer| output.pointer(pointer).and_then(Value::as_str);
    if text("/stdout").or(text("/stderr")).is_some() {
        let streams = [text("/stdout"), text("/stderr")].into_iter().flatten();
        let streams: Vec<_> = streams
            .map(str::trim_end)
            .filter(|it| !it.is_empty())
            .collect();
        return vec![Block::text(streams.join("\n"))];
    }
    if let Some(content) = text("/file/content") {
        let first = output["file"]["startLine"].as_u64().unwrap_or(1);
        let lines = (first..).zip(content.lines());
        return vec![Block::text(
            lines
                .map(|(number, line)| format!("{number}\t{line}\n"))
                .collect::<String>(),
        )];
    }
    // An edit's result has the whole file in `content`, which the model is never shown.
    let inner = ["content", "result"]
        .into_iter()
        .find_map(|name| output.get(name));
    let inner = inner.filter(|_| output.get("structuredPatch").is_none());
    let is_text = |blocks: &Vec<Block>| blocks.iter().all(|it| matches!(it, Block::Text { .. }));
    let blocks = Content::deserialize(inner.unwrap_or(output))
        .ok()
        .map(Content::into_blocks);
    blocks
        .filter(is_text)
        .unwrap_or_else(|| vec![Block::text(output.to_string())])
}
