//! OpenAI's Chat Completions API, which most local servers and gateways speak too.

mod stream;

use serde_json::{Value, json};

use super::anthropic::stream::assemble;
use super::failure::Failure;
use super::provider::{Provider, Query, Reply, ToolDefinition, send};
use super::tuning::{Thinking, Tuning};
use crate::cancel::Cancel;
use crate::message::{Block, Message, Rest, Speaker, text_of};
use crate::supervisor::Supervisor;
use crate::text;

/// A thought's signature is this and then the member that it came in, which it goes back in too.
const SIGNED: &str = "openai:";
const THOUGHTS: [&str; 2] = ["reasoning_content", "reasoning"];

pub struct Chat(pub Supervisor);

impl Provider for Chat {
    fn complete(&self, tuning: &Tuning, query: &Query, cancel: &Cancel) -> Result<Reply, Failure> {
        let mut response = send(&self.0, tuning, &body(tuning, query), cancel)?;
        let mut events = stream::Events::new(&tuning.model);
        let reply = assemble(|| events.next(&mut response), query)?;
        response.finish();
        Ok(reply)
    }
}

/// The member in which a thought came, if it came from this API. No other API would take it.
pub fn member_of(thought: &Rest) -> Option<&str> {
    let member = text(thought.get("signature")?).strip_prefix(SIGNED)?;
    THOUGHTS.contains(&member).then_some(member)
}

fn body(tuning: &Tuning, query: &Query) -> Value {
    let mut messages = Vec::new();
    if !query.system.trim().is_empty() {
        messages.push(json!({"role": "system", "content": query.system}));
    }
    for message in query.messages {
        match message.role {
            Speaker::User => add_user(message, &mut messages),
            Speaker::Assistant => messages.extend(assistant(message, query.omits_thinking)),
        }
    }
    let mut body = json!({"stream": true, "stream_options": {"include_usage": true}});
    body["messages"] = messages.into();
    let tools: Vec<_> = query.tools.iter().filter_map(tool).collect();
    if !tools.is_empty() {
        body["tools"] = tools.into();
    }
    // Some servers refuse a limit that does not fit their window, so none is guessed.
    if let Some(most) = tuning.max_output {
        body["max_completion_tokens"] = most.into();
    }
    let effort = match tuning.thinking {
        _ if query.omits_thinking => None,
        Some(Thinking::Off) => Some("none"),
        _ => tuning.effort,
    };
    if let Some(effort) = effort {
        body["reasoning_effort"] = effort.into();
    }
    body
}

fn tool(tool: &ToolDefinition) -> Option<Value> {
    let ToolDefinition::Function {
        name,
        description,
        schema,
    } = tool
    else {
        return None;
    };
    let function = json!({"name": name, "description": description, "parameters": schema});
    Some(json!({"type": "function", "function": function}))
}

/// Each result is a message of its own and holds only text, so its images follow as the user's.
fn add_user(message: &Message, messages: &mut Vec<Value>) {
    let mut parts = Vec::new();
    for block in &message.content {
        let Block::ToolResult(result) = block else {
            parts.extend(part(block));
            continue;
        };
        let blocks = result.content.clone().into_blocks();
        let mut said = text_of(&blocks, "\n");
        let others = blocks.iter().filter(|it| !matches!(it, Block::Text { .. }));
        let before = parts.len();
        parts.extend(others.filter_map(part));
        if parts.len() > before {
            said += "\n[The attachment follows in the next message.]";
        }
        if result.is_error == Some(true) {
            said.insert_str(0, "Error: ");
        }
        messages.push(json!({"role": "tool", "tool_call_id": result.tool_use_id, "content": said}));
    }
    // Every server takes a string, and not every one a list.
    let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
    let content = texts.map(|texts| Value::from(texts.join("\n\n")));
    if !parts.is_empty() {
        messages.push(json!({"role": "user", "content": content.unwrap_or(parts.into())}));
    }
}

fn part(block: &Block) -> Option<Value> {
    let url = |source: &Value| match source["url"].as_str() {
        Some(url) => url.to_owned(),
        None => format!(
            "data:{};base64,{}",
            text(&source["media_type"]),
            text(&source["data"])
        ),
    };
    Some(match block {
        Block::Text { text, .. } => json!({"type": "text", "text": text}),
        Block::Image(image) => {
            json!({"type": "image_url", "image_url": {"url": url(&image.source)}})
        }
        Block::Document(document) if document.source["type"] == "text" => {
            json!({"type": "text", "text": text(&document.source["data"])})
        }
        Block::Document(document) => {
            let file = json!({"filename": "document.pdf", "file_data": url(&document.source)});
            json!({"type": "file", "file": file})
        }
        _ => return None,
    })
}

fn assistant(message: &Message, omits_thinking: bool) -> Option<Value> {
    let calls = message
        .content
        .iter()
        .filter_map(Block::as_call)
        .map(|call| {
            let function = json!({"name": call.name, "arguments": call.input.to_string()});
            json!({"id": call.id, "type": "function", "function": function})
        });
    let (calls, words) = (calls.collect::<Vec<_>>(), text_of(&message.content, "\n"));
    if calls.is_empty() && words.is_empty() {
        return None;
    }
    let mut sent = json!({"role": "assistant", "content": words});
    if !calls.is_empty() {
        sent["tool_calls"] = calls.into();
    }
    for block in message.content.iter().filter(|_| !omits_thinking) {
        if let Block::Thinking(thought) = block
            && let Some(member) = member_of(thought)
        {
            let more = thought.get("thinking").map_or("", text);
            sent[member] = [text(&sent[member]), more].concat().into();
        }
    }
    Some(sent)
}
