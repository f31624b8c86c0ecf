//! Anthropic's Messages API.

mod stream;

use std::time::Duration;

use cordon_protocol::agent::Request;
use serde_json::{Value, json};

use super::models::{TABLE, Thinking};
use super::provider::{Cause, Failure, MAX_TOKENS, Provider, Query, Reply, ToolDefinition};
use crate::cancel::Cancel;
use crate::clip;
use crate::http::{self, Response};
use crate::message::{Block, Speaker};
use crate::supervisor::Supervisor;

const THINKING_TOKENS: u64 = 16_000;

pub struct Anthropic(pub Supervisor);

impl Provider for Anthropic {
    fn complete(&self, model: &str, query: &Query, cancel: &Cancel) -> Result<Reply, Failure> {
        let body = body(model, query).to_string();
        let mut response = http::send(&self.0, &Request::Model { body }, cancel)?;
        if response.status != 200 {
            return Err(failure(&mut response));
        }
        let reply = stream::read(&mut response, &|event| query.tell(event))?;
        response.finish();
        Ok(reply)
    }
}

/// A `Value` sorts its members, so a message has the same bytes before and after a resume.
fn body(model: &str, query: &Query) -> Value {
    let mut body = json!({"model": model, "max_tokens": MAX_TOKENS, "stream": true});
    let is_sent = |block: &&Block| {
        !query.omits_thinking || !matches!(block, Block::Thinking(_) | Block::RedactedThinking(_))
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
        if let Some(known) = TABLE.find(model).filter(|_| !query.omits_thinking) {
            body["thinking"] = match known.thinking {
                Thinking::Adaptive => json!({"type": "adaptive"}),
                Thinking::Budget => json!({"type": "enabled", "budget_tokens": THINKING_TOKENS}),
            };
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

fn failure(response: &mut Response) -> Failure {
    let body = response.bytes(64 << 10).unwrap_or_default();
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = json["error"]["message"].as_str().map(str::to_owned);
    let message = message.unwrap_or_else(|| clip(String::from_utf8_lossy(&body).trim(), 400));
    let wait = |name, unit: f64| {
        Duration::try_from_secs_f64(response.header(name).parse::<f64>().ok()? * unit).ok()
    };
    // The API gives all its 400s one type, so only the words tell them apart.
    let says = |words| message.contains(words);
    let cause = match response.status {
        400 if says("prompt is too long") || says("context limit") => Some(Cause::TooLong),
        400 if says("thinking") => Some(Cause::ThinkingRefused),
        401 => Some(Cause::KeyRefused(
            "ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN",
        )),
        404 => Some(Cause::NoSuchModel),
        413 => Some(Cause::TooLong),
        _ => None,
    };
    let is_passing = matches!(response.status, 408 | 409 | 429 | 500..);
    Failure {
        cause,
        status: Some(response.status),
        message,
        may_pass: response
            .header("x-should-retry")
            .parse()
            .unwrap_or(is_passing),
        wait: wait("retry-after-ms", 0.001).or_else(|| wait("retry-after", 1.0)),
        usage: None,
    }
}
