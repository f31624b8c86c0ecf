//! The rules by which the Messages API rejects a request.

use std::collections::HashSet;

use serde_json::Value;

use super::super::web::Request;
use super::items;

const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

macro_rules! require {
    ($condition:expr, $($text:tt)*) => {
        if !$condition {
            return Err(format!($($text)*));
        }
    };
}

/// `issued` holds the content of the replies so far.
pub fn check(request: &Request, issued: &[Vec<Value>]) -> Result<(), String> {
    let body = &request.body;
    let version = request.header("anthropic-version");
    require!(version == "2023-06-01", "anthropic-version: {version:?}");
    require!(body["model"].is_string(), "model: required");
    let max_tokens = body["max_tokens"].as_u64().unwrap_or(0);
    require!(max_tokens > 0, "max_tokens: required");
    if body["thinking"]["type"] == "enabled" {
        let budget = body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
        require!((1024..max_tokens).contains(&budget), "budget_tokens");
    }
    let (tools, messages) = (items(&body["tools"]), items(&body["messages"]));
    check_tools(tools)?;
    check_order(messages)?;
    let content = messages.iter().flat_map(|m| items(&m["content"]));
    let blocks: Vec<_> = items(&body["system"]).iter().chain(content).collect();
    blocks.iter().try_for_each(|block| check_block(block))?;
    let marks = blocks.into_iter().chain(tools);
    let marks = marks.filter(|block| block.get("cache_control").is_some());
    require!(marks.count() <= 4, "more than 4 blocks with cache_control");
    check_thoughts(messages, issued)
}

fn check_tools(tools: &[Value]) -> Result<(), String> {
    let mut names = HashSet::new();
    for tool in tools {
        let name = tool["name"].as_str().unwrap_or_default();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let is_valid = (1..=128).contains(&name.len()) && name.chars().all(is_plain);
        require!(is_valid, "tools: the name {name:?} is not valid");
        require!(names.insert(name), "tools: {name} is there twice");
        let has_schema = tool["input_schema"]["type"] == "object";
        require!(has_schema || tool["type"].is_string(), "{name}: schema");
        let schema = &tool["input_schema"];
        let is_joined = ["anyOf", "oneOf", "allOf"]
            .iter()
            .any(|key| schema.get(key).is_some());
        require!(!is_joined, "{name}: anyOf, oneOf or allOf at the top level");
        for (key, _) in schema["properties"].as_object().into_iter().flatten() {
            let is_valid =
                (1..=64).contains(&key.len()) && key.chars().all(|c| is_plain(c) || c == '.');
            require!(is_valid, "{name}: the property key {key:?} is not valid");
        }
    }
    Ok(())
}

fn check_order(messages: &[Value]) -> Result<(), String> {
    let messages: Vec<_> = messages.iter().filter(|m| m["role"] != "system").collect();
    let starts_well = messages.first().is_some_and(|m| m["role"] == "user");
    require!(starts_well, "messages: the first must be the user's");
    let (mut open, mut ids) = (Vec::new(), HashSet::new());
    for (n, message) in messages.iter().enumerate() {
        let (role, content) = (&message["role"], &message["content"]);
        require!(role == "user" || role == "assistant", "messages.{n}: role");
        let is_filled = content.as_str().is_some_and(|text| !text.trim().is_empty());
        let blocks = items(content);
        require!(is_filled || !blocks.is_empty(), "messages.{n}: empty");
        let results = blocks.iter().take_while(|b| b["type"] == "tool_result");
        let mut answered: Vec<_> = results.map(|b| b["tool_use_id"].to_string()).collect();
        let late = blocks[answered.len()..].iter();
        let late = late.filter(|block| block["type"] == "tool_result").count();
        require!(late == 0, "messages.{n}: a tool_result after other blocks");
        require!(role == "user" || answered.is_empty(), "messages.{n}: role");
        answered.sort();
        open.sort();
        require!(answered == open, "messages.{n}: {answered:?} for {open:?}");
        let calls = blocks.iter().filter(|block| block["type"] == "tool_use");
        open = calls.map(|block| block["id"].to_string()).collect();
        let are_new = open.iter().all(|id| ids.insert(id.clone()));
        require!(are_new, "messages.{n}: tool_use ids must be unique");
    }
    require!(open.is_empty(), "no tool_result for {open:?}");
    let last = messages[messages.len() - 1];
    let mut blocks = items(&last["content"]).iter();
    let is_paused = blocks.any(|block| block["type"] == "server_tool_use");
    require!(
        last["role"] == "user" || is_paused,
        "it ends with a prefill"
    );
    Ok(())
}

fn check_block(block: &Value) -> Result<(), String> {
    let is_valid = match block["type"].as_str().unwrap_or_default() {
        "text" => block["text"].as_str().is_some_and(|t| !t.trim().is_empty()),
        "image" => IMAGES.iter().any(|t| block["source"]["media_type"] == *t),
        "document" => block["source"]["data"].is_string(),
        "tool_use" | "server_tool_use" => block["input"].is_object(),
        "tool_result" => {
            items(&block["content"]).iter().try_for_each(check_block)?;
            let is_empty = block["content"] == "" || block["content"] == Value::Array(Vec::new());
            block["is_error"] != true || !is_empty
        }
        "thinking" | "redacted_thinking" => block.get("cache_control").is_none(),
        other => !other.is_empty(),
    };
    require!(is_valid, "an invalid block: {block}");
    Ok(())
}

/// Thoughts come back as they were, and those of a reply that is being answered must come back.
fn check_thoughts(messages: &[Value], issued: &[Vec<Value>]) -> Result<(), String> {
    fn thoughts(blocks: &[Value]) -> Vec<&Value> {
        let is_thought = |b: &&Value| b["type"] == "thinking" || b["type"] == "redacted_thinking";
        blocks.iter().filter(is_thought).collect()
    }
    let replies = messages.iter().filter(|m| m["role"] == "assistant");
    let replies: Vec<_> = replies.map(|m| items(&m["content"])).collect();
    for thought in replies.iter().flat_map(|blocks| thoughts(blocks)) {
        let is_ours = issued.iter().flatten().any(|block| block == thought);
        require!(is_ours, "a thinking block was changed: {thought}");
    }
    let last = replies.last().copied().unwrap_or_default();
    if let Some(call) = last.iter().find(|block| block["type"] == "tool_use")
        && let Some(sent) = issued
            .iter()
            .find(|blocks| blocks.iter().any(|block| block["id"] == call["id"]))
    {
        require!(thoughts(sent) == thoughts(last), "a thought is missing");
    }
    Ok(())
}
