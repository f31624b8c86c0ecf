//! The `stream-json` lines that more than one transport reads or writes.

use serde_json::{Value, json};

/// A string member, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list member, or nothing.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A line's type and subtype.
pub fn kind(line: &Value) -> (&str, &str) {
    (text(&line["type"]), text(&line["subtype"]))
}

/// Whether the line is the echo of a prompt, which begins its turn.
pub fn begins_turn(line: &Value) -> bool {
    line["type"] == "user" && line["isReplay"] == true
}

pub fn initialize() -> Value {
    json!({"subtype": "initialize", "cordon": {"interactive": true}})
}

pub fn prompt(uuid: &str, content: &Value) -> Value {
    json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": content}})
}

pub fn request(id: &str, request: Value) -> Value {
    json!({"type": "control_request", "request_id": id, "request": request})
}

pub fn response(id: &Value, result: Result<Value, String>) -> Value {
    let response = match result {
        Ok(body) => json!({"subtype": "success", "request_id": id, "response": body}),
        Err(error) => json!({"subtype": "error", "request_id": id, "error": error}),
    };
    json!({"type": "control_response", "response": response})
}

/// What a `control_response` says.
pub fn outcome(line: &Value) -> Result<Value, String> {
    let response = &line["response"];
    match response["subtype"] == "success" {
        true => Ok(response["response"].clone()),
        false => Err(text(&response["error"]).to_owned()),
    }
}

pub fn notice(text: &str) -> Value {
    json!({"type": "system", "subtype": "cordon_notice", "text": text})
}

/// The text of a message's content, which is a string or a list of blocks.
pub fn text_of(content: &Value) -> String {
    let texts = items(content).iter().map(|block| &block["text"]);
    let texts = texts.chain([content]).filter_map(Value::as_str);
    texts.collect::<Vec<_>>().join("\n")
}
