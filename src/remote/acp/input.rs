//! What an editor sends, in the session's terms.

use agent_client_protocol::Error;
use serde_json::{Map, Value, json};
use url::Url;

use super::invalid;
use crate::lines::{items, text};

/// A prompt's blocks as a message's content. Text alone is a string, so that it can be a command.
pub fn content(blocks: &Value) -> Result<Value, Error> {
    let (mut said, mut images) = (String::new(), Vec::new());
    for block in items(blocks) {
        let resource = &block["resource"];
        let part = match text(&block["type"]) {
            "text" => text(&block["text"]).to_owned(),
            "resource_link" => {
                mention(text(&block["uri"])).unwrap_or(text(&block["uri"]).to_owned())
            }
            "resource" => mention(text(&resource["uri"])).unwrap_or_else(|| {
                format!("{}:\n{}\n", text(&resource["uri"]), text(&resource["text"]))
            }),
            "image" => {
                let source = json!({"type": "base64", "media_type": block["mimeType"], "data": block["data"]});
                images.push(json!({"type": "image", "source": source}));
                continue;
            }
            _ => return Err(invalid("a prompt can hold text, images and links to files")),
        };
        if said.ends_with(|c: char| !c.is_whitespace()) && !part.starts_with(char::is_whitespace) {
            said.push(' ');
        }
        said += &part;
    }
    match (said.trim().is_empty(), images.is_empty()) {
        (true, true) => Err(invalid("the prompt is empty")),
        (false, true) => Ok(said.into()),
        (is_blank, false) => {
            images.extend((!is_blank).then(|| json!({"type": "text", "text": said})));
            Ok(images.into())
        }
    }
}

/// A file goes by its name, so that it is read in the sandbox and under the rules.
fn mention(uri: &str) -> Option<String> {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file")?;
    let path = url.to_file_path().ok()?.to_string_lossy().into_owned();
    let mention = match path.contains(char::is_whitespace) {
        true => format!("@\"{path}\""),
        false => format!("@{path}"),
    };
    Some(match url.fragment() {
        Some(lines) => format!("{mention} ({lines})"),
        None => mention,
    })
}

/// An editor's MCP servers, as `--mcp-config` has them.
pub fn servers(servers: &Value) -> Option<Value> {
    let table = |pairs: &Value| -> Map<_, _> {
        let pairs = items(pairs).iter();
        pairs
            .map(|pair| (text(&pair["name"]).to_owned(), pair["value"].clone()))
            .collect()
    };
    let entries = items(servers).iter().map(|server| {
        let entry = match server.get("url") {
            Some(url) => json!({"type": server["type"], "url": url, "headers": table(&server["headers"])}),
            None => json!({"command": server["command"], "args": server["args"], "env": table(&server["env"])}),
        };
        (text(&server["name"]).to_owned(), entry)
    });
    let entries: Map<_, _> = entries.collect();
    (!entries.is_empty()).then(|| entries.into())
}
