//! Reads members of the session's lines. What is absent, or of another type, is empty.

use serde_json::Value;

/// The members that say most about a call, the best first.
const TELLING: [&str; 12] = [
    "command",
    "file_path",
    "notebook_path",
    "pattern",
    "url",
    "query",
    "subject",
    "description",
    "skill",
    "task_id",
    "name",
    "to",
];

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn texts(value: &Value) -> Vec<String> {
    items(value)
        .iter()
        .map(|item| text(item).to_owned())
        .collect()
}

/// The text of a message's content, which is a string or a list of blocks.
pub fn text_of(content: &Value) -> String {
    let blocks = items(content).iter().map(|block| &block["text"]);
    let texts: Vec<_> = blocks.chain([content]).filter_map(Value::as_str).collect();
    match texts.is_empty() && !items(content).is_empty() {
        true => "[an attachment]".to_owned(),
        false => texts.join("\n"),
    }
}

/// What a call with this input is about.
pub fn subject(input: &Value) -> String {
    let telling = TELLING.iter().find_map(|member| input[member].as_str());
    let is_spelt_out = |input: &&serde_json::Map<_, _>| {
        !input.is_empty()
            && !["plan", "questions", "todos"]
                .iter()
                .any(|&key| input.contains_key(key))
    };
    let whole = || {
        input
            .as_object()
            .filter(is_spelt_out)
            .map(|_| input.to_string())
    };
    telling
        .map(str::to_owned)
        .or_else(whole)
        .unwrap_or_default()
}
