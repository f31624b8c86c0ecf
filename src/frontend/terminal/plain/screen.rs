//! What the terminal shows. All that comes from the loop is made printable and is indented, so it
//! can neither move the cursor nor start a line as Cordon's own words do.

use cordon_text::printable;
use serde_json::Value;

use crate::screen::plain;
use crate::terminal::device::tty;
use crate::terminal::json::{items, subject, text, text_of};

/// How much of a call and of its result is shown.
const WIDEST: usize = 160;
const MOST_LINES: usize = 4;

#[derive(Default)]
pub struct Screen {
    is_mid_line: bool,
    /// The text of this reply has come in pieces.
    has_streamed: bool,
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
            tty::write(text);
        }
    }

    /// The person has ended the line.
    pub fn note_enter(&mut self) {
        self.is_mid_line = false;
    }

    pub fn notice(&mut self, notice: &str) {
        self.write(&format!("cordon: {}\n", printable(notice)));
    }

    /// Writes somebody else's text, with `mark` before each line.
    pub fn quote(&mut self, mark: &str, text: &str) {
        for line in plain(text).lines() {
            self.write(&format!("  {mark}{line}\n"));
        }
    }

    pub fn end_reply(&mut self) {
        self.has_streamed = false;
    }

    /// The next piece of the model's text.
    fn stream(&mut self, piece: &str) {
        for part in plain(piece).split_inclusive('\n') {
            let indent = if self.is_mid_line { "" } else { "  " };
            self.put(&format!("{indent}{part}"));
        }
    }

    /// Shows a line of `stream-json`.
    pub fn show(&mut self, line: &Value) {
        let is_own = line["parent_tool_use_id"].is_null();
        if let Some(piece) = line["event"]["delta"]["text"].as_str().filter(|_| is_own) {
            self.has_streamed = true;
            self.stream(piece);
        }
        let indent = if is_own { "  " } else { "    " };
        for block in items(&line["message"]["content"]) {
            let rows = match text(&block["type"]) {
                "tool_use" => call(text(&block["name"]), &block["input"]),
                "tool_result" => result(&block["content"]),
                "text" if is_own && !self.has_streamed && line["type"] == "assistant" => {
                    self.quote("", text(&block["text"]));
                    continue;
                }
                _ => Vec::new(),
            };
            rows.iter().for_each(|row| {
                self.write(&format!(
                    "{indent}{:.WIDEST$}\n",
                    printable(row.replace('\t', "  "))
                ))
            });
        }
    }
}

fn call(tool: &str, input: &Value) -> Vec<String> {
    let steps = items(&input["todos"]).iter().map(|step| {
        let mark = match text(&step["status"]) {
            "completed" => 'x',
            "in_progress" => '>',
            _ => ' ',
        };
        format!("  [{mark}] {}", text(&step["content"]))
    });
    [format!("* {tool} {}", subject(input))]
        .into_iter()
        .chain(steps)
        .collect()
}

fn result(content: &Value) -> Vec<String> {
    let text = text_of(content);
    let mut lines = text.lines();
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
