//! What the terminal shows. All that comes from the loop is made printable and is indented, so it
//! can neither move the cursor nor start a line as Cordon's own words do.

use std::io::{self, Write};

use cordon_text::{json_line, printable};
use serde_json::Value;

/// How much of a call and of its result is shown.
const WIDEST: usize = 160;
const MOST_LINES: usize = 4;
/// The field that says most about a call.
const TELLING: [&str; 9] = [
    "command",
    "file_path",
    "notebook_path",
    "pattern",
    "url",
    "query",
    "description",
    "task_id",
    "name",
];

#[derive(Default)]
pub struct Screen {
    is_mid_line: bool,
}

/// As [`printable`], but lines and tabs stay.
pub fn plain(text: &str) -> String {
    let line = |line: &str| {
        line.split('\t')
            .map(printable)
            .collect::<Vec<_>>()
            .join("\t")
    };
    text.replace("\r\n", "\n")
        .split('\n')
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Writes one of Cordon's own lines to standard error, which may be closed.
pub fn warn(text: &str) {
    let _ = io::stderr().write_all(format!("cordon: {}\n", printable(text)).as_bytes());
}

pub fn print_json(line: &Value) -> io::Result<()> {
    io::stdout().write_all(json_line(line).as_bytes())
}

impl Screen {
    /// Writes Cordon's own text at the start of a line.
    pub fn write(&mut self, text: &str) {
        let start = if self.is_mid_line { "\n" } else { "" };
        self.put(&format!("{start}{text}"));
    }

    fn put(&mut self, text: &str) {
        if !text.is_empty() {
            self.is_mid_line = !text.ends_with('\n');
            // A terminal that has gone sends a signal.
            let _ = io::stdout()
                .write_all(text.as_bytes())
                .and_then(|()| io::stdout().flush());
        }
    }

    /// The person has ended the line.
    pub fn note_enter(&mut self) {
        self.is_mid_line = false;
    }

    pub fn notice(&mut self, notice: &str) {
        self.write(&format!("cordon: {}\n", printable(notice)));
    }

    /// The next piece of the model's text.
    pub fn stream(&mut self, piece: &str) {
        for part in plain(piece).split_inclusive('\n') {
            let indent = if self.is_mid_line { "" } else { "  " };
            self.put(&format!("{indent}{part}"));
        }
    }

    /// Shows a line of `stream-json`. The text of an answer has been streamed already.
    pub fn show(&mut self, line: &Value) {
        let indent = if line["parent_tool_use_id"].is_string() {
            "    "
        } else {
            "  "
        };
        for block in line["message"]["content"].as_array().into_iter().flatten() {
            let rows = match text(&block["type"]) {
                "tool_use" => call(text(&block["name"]), &block["input"]),
                "tool_result" => result(&block["content"]),
                _ => Vec::new(),
            };
            rows.iter().for_each(|row| {
                self.write(&format!(
                    "{indent}{:.WIDEST$}\n",
                    printable(row.replace('\t', "  "))
                ))
            });
        }
        match text(&line["subtype"]) {
            "api_retry" => self.notice(&format!(
                "{}: trying again",
                text(&line["cordon"]["message"])
            )),
            "compact_boundary" => self.notice("the conversation is now a summary"),
            _ => line["errors"]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|error| self.notice(text(error))),
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn call(tool: &str, input: &Value) -> Vec<String> {
    let about = TELLING.iter().find_map(|field| input[field].as_str());
    let steps = input["todos"].as_array().into_iter().flatten().map(|step| {
        let mark = match text(&step["status"]) {
            "completed" => 'x',
            "in_progress" => '>',
            _ => ' ',
        };
        format!("  [{mark}] {}", text(&step["content"]))
    });
    [format!("* {tool} {}", about.unwrap_or_default())]
        .into_iter()
        .chain(steps)
        .collect()
}

fn result(content: &Value) -> Vec<String> {
    let first = content.as_str().or(content[0]["text"].as_str());
    let mut lines = first.unwrap_or("[an attachment]").lines();
    let mut rows: Vec<_> = lines
        .by_ref()
        .take(MOST_LINES)
        .map(|line| format!("  | {line}"))
        .collect();
    rows.extend(
        Some(lines.count())
            .filter(|&more| more > 0)
            .map(|more| format!("  | … and {more} more")),
    );
    rows
}
