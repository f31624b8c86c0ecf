//! Anthropic's Messages API, at Anthropic, Bedrock or Vertex.

mod frames;
pub mod stream;

use cordon_protocol::models;
use serde_json::{Value, json};

use super::failure::Failure;
use super::openai;
use super::provider::{Provider, Query, Reply, ToolDefinition, send};
use super::tuning::{Thinking, Tuning, USUAL_OUTPUT};
use crate::cancel::Cancel;
use crate::message::{Block, Speaker};
use crate::supervisor::Supervisor;

pub struct Messages {
    pub supervisor: Supervisor,
    pub host: models::Provider,
}

impl Provider for Messages {
    fn complete(&self, tuning: &Tuning, query: &Query, cancel: &Cancel) -> Result<Reply, Failure> {
        let mut body = body(tuning, query);
        // At Bedrock the path asks for the stream.
        let is_framed = self.host == models::Provider::Bedrock;
        if !is_framed {
            body["stream"] = true.into();
        }
        let mut response = send(&self.supervisor, tuning, &body, cancel)?;
        let is_framed = is_framed && !response.header("content-type").starts_with("text/");
        let next = || match is_framed {
            true => frames::next_event(&mut response),
            false => stream::next_event(&mut response),
        };
        let reply = stream::assemble(next, query)?;
        response.finish();
        Ok(reply)
    }
}

/// A message has the same bytes before and after a resume.
fn body(tuning: &Tuning, query: &Query) -> Value {
    let mut body = json!({"max_tokens": tuning.max_output.unwrap_or(USUAL_OUTPUT)});
    if let Some(thinking) = tuning.thinking {
        body["thinking"] = thinking_member(thinking, tuning.display.as_deref());
    }
    if let Some(effort) = tuning.effort {
        body["output_config"] = json!({"effort": effort});
    }
    let is_sent = |block: &&Block| match block {
        Block::Thinking(thought) if openai::member_of(thought).is_some() => false,
        Block::Thinking(_) | Block::RedactedThinking(_) => !query.omits_thinking,
        _ => true,
    };
    let messages = query.messages.iter().filter_map(|message| {
        let blocks: Vec<_> = message
            .content
            .iter()
            .filter(is_sent)
            .map(|block| json!(block))
            .collect();
        (!blocks.is_empty()).then_some((message.role, blocks))
    });
    let mut messages: Vec<_> = messages.collect();
    let system = Some(Block::text(query.system)).filter(|block| !block.is_blank());
    let mut system: Vec<_> = system.iter().map(|block| json!(block)).collect();
    if query.is_conversation {
        // The one before last is where the previous request left its mark.
        let users = messages
            .iter_mut()
            .rev()
            .filter(|(role, _)| *role == Speaker::User);
        let ends = users.take(2).filter_map(|(_, blocks)| blocks.last_mut());
        for block in ends.chain(&mut system) {
            block["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    let messages = messages.into_iter().map(|(role, blocks)| {
        Value::from_iter([("role", json!(role)), ("content", Value::from(blocks))])
    });
    let tools = query.tools.iter().map(tool).collect();
    for (name, list) in [
        ("system", system),
        ("tools", tools),
        ("messages", messages.collect()),
    ] {
        if !list.is_empty() {
            body[name] = list.into();
        }
    }
    body
}

/// Models that think adaptively write their notes between calls as thoughts, and send those empty
/// unless a display is asked for.
fn thinking_member(thinking: Thinking, display: Option<&str>) -> Value {
    match (thinking, display) {
        (Thinking::Off, _) => json!({"type": "disabled"}),
        (Thinking::Adaptive, display) => {
            json!({"type": "adaptive", "display": display.unwrap_or("summarized")})
        }
        (Thinking::Budget(tokens), None) => json!({"type": "enabled", "budget_tokens": tokens}),
        (Thinking::Budget(tokens), Some(display)) => {
            json!({"type": "enabled", "budget_tokens": tokens, "display": display})
        }
    }
}

fn tool(tool: &ToolDefinition) -> Value {
    match tool {
        ToolDefinition::Function {
            name,
            description,
            schema,
        } => {
            json!({"name": name, "description": description, "input_schema": schema})
        }
        ToolDefinition::WebSearch {
            most_uses,
            allowed,
            blocked,
        } => {
            let mut tool =
                json!({"type": "web_search_20250305", "name": "web_search", "max_uses": most_uses});
            for (name, domains) in [("allowed_domains", allowed), ("blocked_domains", blocked)] {
                if !domains.is_empty() {
                    tool[name] = json!(domains);
                }
            }
            tool
        }
    }
}
