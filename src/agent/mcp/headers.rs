//! The headers in which a request of the revision 2026-07-28 repeats parts of its body.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::remote::Headers;
use crate::text;

pub const VERSION: &str = "mcp-protocol-version";
const MARK: &str = "x-mcp-header";

/// An argument that goes into a header too.
#[derive(Clone)]
pub struct Mirror {
    path: Vec<String>,
    header: String,
}

/// `None` if `message` is not such a request. `mirrors` are those of the tool that it may call.
pub fn of(message: &Value, mirrors: &[Mirror]) -> Option<Headers> {
    let (method, params) = (text(&message["method"]), &message["params"]);
    let version = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str()?;
    let mut headers = vec![
        (VERSION, version.to_owned()),
        ("mcp-method", method.to_owned()),
    ];
    headers.extend(match method {
        "tools/call" | "prompts/get" => Some(("mcp-name", encode(text(&params["name"])))),
        "resources/read" => Some(("mcp-name", encode(text(&params["uri"])))),
        _ => None,
    });
    for Mirror { path, header } in mirrors.iter().filter(|_| method == "tools/call") {
        match path
            .iter()
            .fold(&params["arguments"], |value, key| &value[key])
        {
            Value::String(words) => headers.push((header, encode(words))),
            value @ (Value::Bool(_) | Value::Number(_)) => {
                headers.push((header, value.to_string()))
            }
            _ => {}
        }
    }
    Some(
        headers
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
    )
}

fn encode(value: &str) -> String {
    let is_plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && value.trim() == value
        && !(value.starts_with("=?base64?") && value.ends_with("?="));
    match is_plain {
        true => value.to_owned(),
        false => format!("=?base64?{}?=", BASE64_STANDARD.encode(value)),
    }
}

/// What a tool's schema marks. A client must leave out a tool whose marks break the rules.
pub fn mirrors(schema: &Value) -> Result<Vec<Mirror>, String> {
    let mut found = Vec::new();
    collect(schema, Some(&[]), &mut found)
        .map(|()| found)
        .map_err(|why| format!("its {MARK} {why}"))
}

/// `path` is `None` once the way here has led through anything but `properties`.
fn collect(
    schema: &Value,
    path: Option<&[String]>,
    found: &mut Vec<Mirror>,
) -> Result<(), &'static str> {
    if let Value::Array(items) = schema {
        return items.iter().try_for_each(|item| collect(item, None, found));
    }
    for (key, value) in schema.as_object().into_iter().flatten() {
        match key.as_str() {
            MARK => {
                let path = path.filter(|path| !path.is_empty());
                let path = path.ok_or("is not on a plain property")?.to_vec();
                let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
                let name = value
                    .as_str()
                    .filter(|it| !it.is_empty() && it.chars().all(is_token));
                let header =
                    format!("mcp-param-{}", name.ok_or("is no header's name")?).to_lowercase();
                if !matches!(text(&schema["type"]), "string" | "integer" | "boolean") {
                    return Err("is not on a string, an integer or a boolean");
                }
                if found.iter().any(|other| other.header == header) {
                    return Err("is there twice");
                }
                found.push(Mirror { path, header });
            }
            "properties" | "$defs" | "definitions" | "patternProperties" | "dependentSchemas" => {
                for (name, inner) in value.as_object().into_iter().flatten() {
                    let path = path.filter(|_| key == "properties");
                    let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                    collect(inner, path.as_deref(), found)?;
                }
            }
            "default" | "const" | "enum" | "examples" => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}
