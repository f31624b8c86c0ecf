//! A tool call: while it runs, and with its result.

use ratatui::style::{Style, Stylize};
use ratatui::text::Span;
use serde_json::Value;

use super::diff::Diff;
use super::text::{
    Piece, Row, chop, clip, counted, folded, gutter, head, indent, last, marked, output_line, tail,
};
use crate::terminal::json::{subject, text, text_of};

const LIVE_LINES: usize = 6;
const FOLDED_LINES: usize = 4;
const FOLDED_DIFF: usize = 40;
const FOLDED_NEW_FILE: usize = 10;
/// How much of an output is kept for the transcript, in bytes.
const LONGEST_OUTPUT: usize = 64 << 10;
/// How the lines start that tell the model of a refusal. The user is shown the refusal itself.
const ADVICE: [&str; 2] = ["cordon: refused ", "cordon: This is the sandbox's policy"];
/// How the advice starts that ends a refused call's result.
const FINAL: &str = " This is the sandbox's policy";

pub struct Call {
    pub id: String,
    pub tool: String,
    subject: String,
    /// While it runs, the latest output or a sub-agent's latest calls. Afterwards, the result.
    output: String,
    is_error: bool,
    diff: Option<(Diff, usize)>,
}

impl Call {
    /// Paths are shown from `cwd`.
    pub fn new(id: &str, tool: &str, input: &Value, cwd: &str) -> Self {
        let subject = subject(input);
        let relative = subject.strip_prefix(&format!("{cwd}/"));
        let relative = relative.filter(|_| !cwd.is_empty() && input["command"].is_null());
        Self {
            id: id.to_owned(),
            tool: tool.to_owned(),
            subject: head(relative.unwrap_or(&subject), LONGEST_OUTPUT).to_owned(),
            output: String::new(),
            is_error: false,
            diff: None,
        }
    }

    pub fn add_output(&mut self, more: &str) {
        self.output += more;
        if self.output.len() > 2 * LONGEST_OUTPUT {
            self.output = tail(&self.output, LONGEST_OUTPUT).to_owned();
        }
    }

    /// A call that the sub-agent of this one makes.
    pub fn add_step(&mut self, step: &Call) {
        let subject = step.subject.lines().next().unwrap_or_default();
        self.add_output(&format!("{} {subject}\n", step.name()));
    }

    /// `details` is the line's `tool_use_result`.
    pub fn finish(&mut self, content: &Value, is_error: bool, details: &Value) {
        let streams = [text(&details["stdout"]), text(&details["stderr"])];
        let output = match details["stdout"].is_string() && !is_error && streams != ["", ""] {
            true => streams.map(str::trim_end).join("\n"),
            false => text_of(content),
        };
        self.output = tail(output.trim_matches('\n').trim_end(), LONGEST_OUTPUT).to_owned();
        self.is_error = is_error;
        let lines = if details["type"] == "create" {
            FOLDED_NEW_FILE
        } else {
            FOLDED_DIFF
        };
        self.diff = Diff::of_result(details).map(|diff| (diff, lines));
    }

    /// Whether the task list shows all that there is to say about it.
    pub fn is_bookkeeping(&self) -> bool {
        !self.is_error && ["TodoWrite", "TaskCreate", "TaskUpdate"].contains(&self.tool.as_str())
    }

    pub fn running(&self, mark: Piece, width: usize) -> Vec<Row> {
        let lines = last(tail(&self.output, 8 << 10).lines().collect(), LIVE_LINES);
        let rows = lines
            .into_iter()
            .map(|line| clip(output_line(line).dim(), width - 4));
        [
            marked(mark, self.title(Vec::new(), width, 2)),
            beneath(rows.collect()),
        ]
        .concat()
    }

    pub fn finished(&self, width: usize, is_whole: bool) -> Vec<Row> {
        let most = |lines| if is_whole { usize::MAX } else { lines };
        let is_command = self.tool == "Bash" || self.tool == "!";
        let (note, body) = match (&self.diff, self.tool.as_str()) {
            (Some((diff, lines)), _) => {
                let rows = diff.draw(Some(&self.subject), width - 2, most(*lines));
                (diff.tally(), indent(rows))
            }
            _ if is_command || is_whole => (
                Vec::new(),
                beneath(self.ending(width - 4, most(FOLDED_LINES))),
            ),
            (_, "Read" | "Grep" | "Glob") if !self.is_error => {
                let lines = counted(self.output.lines().count(), "line");
                (vec![format!(" · {lines}").dim()], Vec::new())
            }
            _ => {
                let style = if self.is_error {
                    Style::new().red()
                } else {
                    Style::new().dim()
                };
                let advice = self
                    .output
                    .rfind(FINAL)
                    .filter(|_| self.is_error && self.output.starts_with(ADVICE[0]));
                let output = &self.output[..advice.unwrap_or(self.output.len())];
                (
                    Vec::new(),
                    beneath(folded(output, style, width - 4, FOLDED_LINES)),
                )
            }
        };
        let mark = if self.is_error {
            "● ".red()
        } else {
            "● ".green()
        };
        [marked(mark, self.title(note, width, most(3))), body].concat()
    }

    /// The last lines of the output, where a command says how it went.
    fn ending(&self, width: usize, most: usize) -> Vec<Row> {
        let is_shown =
            |line: &&str| most == usize::MAX || !ADVICE.iter().any(|start| line.starts_with(start));
        let lines: Vec<_> = self.output.lines().filter(is_shown).collect();
        let skipped = Some(lines.len().saturating_sub(most)).filter(|&skipped| skipped > 1);
        let note =
            skipped.map(|lines| format!("… {}", counted(lines, "earlier line")).dim().into());
        let style = if self.is_error {
            Style::new()
        } else {
            Style::new().dim()
        };
        let rows = lines[skipped.unwrap_or(0)..].iter().flat_map(|line| {
            let line = Span::styled(output_line(line), style);
            match most {
                usize::MAX => chop(&[line], width),
                _ => vec![clip(line, width)],
            }
        });
        note.into_iter().chain(rows).collect()
    }

    fn name(&self) -> String {
        match self
            .tool
            .strip_prefix("mcp__")
            .and_then(|name| name.split_once("__"))
        {
            Some((server, tool)) => format!("{server}: {tool}"),
            None => self.tool.clone(),
        }
    }

    fn title(&self, note: Vec<Piece>, width: usize, most: usize) -> Vec<Row> {
        let subject = head(&self.subject, most.saturating_mul(4 * width));
        let mut lines = subject.lines().map(|line| Piece::from(line.to_owned()));
        let first = [
            self.name().bold(),
            " ".into(),
            lines.next().unwrap_or_default(),
        ];
        let mut rows = super::text::wrap(&[first.to_vec(), note].concat(), width - 2);
        rows.extend(lines.flat_map(|line| chop(&[line], width - 2)));
        if rows.len() > most {
            rows.truncate(most);
            rows[most - 1].spans.push(" …".dim());
        }
        rows
    }
}

fn beneath(rows: Vec<Row>) -> Vec<Row> {
    gutter(rows, "  │ ".dim(), "  │ ".dim())
}
