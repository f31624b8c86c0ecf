//! How an editor shows a tool call. Editors draw Markdown, so a stranger's text goes in as code.

use std::path::Path;

use cordon_text::printable;
use serde_json::{Value, json};

use crate::lines::{items, text, text_of};

/// A call's title, kind, place and content, from its input.
pub fn describe(id: &Value, tool: &str, input: &Value, cwd: &Path) -> Value {
    let kind = match tool {
        "Read" => "read",
        "Edit" | "Write" | "NotebookEdit" => "edit",
        "Glob" | "Grep" => "search",
        "Bash" => "execute",
        "WebFetch" | "WebSearch" | "SandboxNetworkAccess" => "fetch",
        "Agent" | "Task" | "TodoWrite" => "think",
        "EnterPlanMode" | "ExitPlanMode" => "switch_mode",
        _ => "other",
    };
    let file = ["file_path", "notebook_path"]
        .iter()
        .find_map(|name| input[name].as_str());
    let file = file.map(|file| cwd.join(file));
    let shown = file
        .as_ref()
        .map(|file| file.strip_prefix(cwd).unwrap_or(file).to_string_lossy());
    let subjects = ["command", "pattern", "url", "query", "host", "description"];
    let subject = shown
        .as_deref()
        .or(subjects.iter().find_map(|name| input[name].as_str()));
    let title = match subject {
        Some(command) if tool == "Bash" => code(command),
        Some(subject) => format!("{} {}", printable(tool), code(subject)),
        None => printable(tool),
    };
    let content = match (tool, &file) {
        ("Edit", Some(path)) => vec![diff(
            path,
            input["old_string"].as_str(),
            text(&input["new_string"]),
        )],
        ("Write", Some(path)) => vec![diff(path, None, text(&input["content"]))],
        ("ExitPlanMode", _) => vec![markdown(text(&input["plan"]))],
        _ => Vec::new(),
    };
    let locations: Vec<_> = file.iter().map(|path| json!({"path": path})).collect();
    json!({
        "toolCallId": id, "title": title, "kind": kind, "rawInput": input,
        "locations": locations, "content": content,
    })
}

/// What a finished call shows. Nothing, if what it showed before should stay.
pub fn outcome(block: &Value, result: &Value) -> Option<Vec<Value>> {
    let is_change = result["structuredPatch"].is_array() && block["is_error"] != true;
    if !is_change {
        return Some(vec![markdown(&fenced(&text_of(&block["content"])))]);
    }
    let path = Path::new(text(&result["filePath"]));
    let hunks = items(&result["structuredPatch"]).iter();
    let diffs: Vec<_> = hunks
        .map(|hunk| sides(path, items(&hunk["lines"]).iter().map(text)))
        .collect();
    (!diffs.is_empty()).then_some(diffs)
}

/// Each hunk of a unified diff.
pub fn hunks(path: &Path, unified: &str) -> Vec<Value> {
    let lines: Vec<_> = unified.lines().collect();
    let hunks = lines.split(|line| line.starts_with("@@")).skip(1);
    hunks
        .map(|hunk| sides(path, hunk.iter().copied()))
        .collect()
}

fn sides<'a>(path: &Path, lines: impl Iterator<Item = &'a str>) -> Value {
    let (mut old, mut new) = (String::new(), String::new());
    for (sign, line) in lines.filter_map(|line| line.split_at_checked(1)) {
        for (side, own) in [(&mut old, "-"), (&mut new, "+")] {
            if sign == own || sign == " " {
                side.extend([line, "\n"]);
            }
        }
    }
    diff(path, Some(old.as_str()).filter(|old| !old.is_empty()), &new)
}

fn diff(path: &Path, old: Option<&str>, new: &str) -> Value {
    json!({"type": "diff", "path": path, "oldText": old, "newText": new})
}

pub fn markdown(text: &str) -> Value {
    json!({"type": "content", "content": {"type": "text", "text": text}})
}

/// One line of code, which the text cannot end.
pub fn code(text: &str) -> String {
    let (ticks, text) = (ticks(text, 1), printable(text));
    let space = if text.contains('`') { " " } else { "" };
    format!("{ticks}{space}{text}{space}{ticks}")
}

/// A block of code, which the text cannot end.
pub fn fenced(text: &str) -> String {
    let ticks = ticks(text, 3);
    format!("{ticks}\n{}\n{ticks}", text.trim_end())
}

fn ticks(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}
