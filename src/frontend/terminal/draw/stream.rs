//! Markdown that is still arriving. Each block goes to the scrollback once no later text can change
//! it, so a frame costs as much as the last block, however long the answer is.

use pulldown_cmark::{CodeBlockKind, Event, Tag};

use super::highlight::Highlighter;
use super::markdown::{self, code_line};
use super::text::{Row, chop, indent, marked};

/// A block that grows longer than this is cut, in bytes.
const LONGEST_BLOCK: usize = 32 << 10;

#[derive(Default)]
pub struct Stream {
    pending: String,
    /// Inside a block of code: its opening fence.
    fence: Option<(String, Highlighter)>,
    has_begun: bool,
    needs_gap: bool,
}

enum Step {
    /// What lies before this offset is complete. Says whether an empty row follows it.
    Cut(usize, bool),
    /// The text starts with a fence, of this language.
    Fence(String),
}

impl Stream {
    pub fn push(&mut self, text: &str) {
        self.pending += text;
    }

    /// The rows that have become final since the last call.
    pub fn settled(&mut self, width: usize) -> Vec<Row> {
        let (pending, room) = (std::mem::take(&mut self.pending), width - 2);
        let (mut rows, mut rest) = (Vec::new(), pending.as_str());
        loop {
            let line = rest.split_once('\n');
            if let (Some((fence, highlighter)), Some((line, after))) = (&mut self.fence, line) {
                rest = after;
                if closes(fence, line) {
                    (self.fence, self.needs_gap) = (None, true);
                } else {
                    let code = code_line(highlighter, line.trim_end_matches('\r'), room);
                    rows.extend(self.commit(code));
                }
                continue;
            }
            let complete = &rest[..rest.rfind('\n').map_or(0, |at| at + 1)];
            match step(complete) {
                Some(Step::Fence(language)) => {
                    let mark = rest.chars().next().unwrap_or('`');
                    let fence = rest.chars().take_while(|&c| c == mark).collect();
                    self.fence = Some((fence, Highlighter::new(&language)));
                    rest = line.map_or("", |(_, after)| after);
                }
                Some(Step::Cut(at, needs_gap)) => {
                    rows.extend(self.commit(markdown::draw(&rest[..at], room)));
                    (rest, self.needs_gap) = (&rest[at..], needs_gap);
                }
                None if rest.len() > LONGEST_BLOCK => {
                    let at = if complete.is_empty() {
                        rest.len()
                    } else {
                        complete.len()
                    };
                    rows.extend(self.commit(self.rows(&rest[..at], room, markdown::draw)));
                    rest = &rest[at..];
                }
                None => break,
            }
        }
        self.pending = rest.to_owned();
        rows
    }

    /// The rows that may still change.
    pub fn unsettled(&self, width: usize) -> Vec<Row> {
        self.place(self.rows(&self.pending, width - 2, markdown::sketch))
    }

    /// All the rows that [`Self::settled`] has not given.
    pub fn finish(mut self, width: usize) -> Vec<Row> {
        if !self.pending.is_empty() && !self.pending.ends_with('\n') {
            self.pending.push('\n');
        }
        let mut rows = self.settled(width);
        rows.extend(self.place(self.rows(&self.pending, width - 2, markdown::draw)));
        rows
    }

    fn rows(&self, text: &str, room: usize, draw: fn(&str, usize) -> Vec<Row>) -> Vec<Row> {
        match &self.fence {
            Some((fence, _)) if fence.starts_with(text) => Vec::new(),
            Some(_) => chop(&[text.to_owned().into()], room),
            None => draw(text, room),
        }
    }

    fn place(&self, rows: Vec<Row>) -> Vec<Row> {
        let gap = (!rows.is_empty() && (self.needs_gap || !self.has_begun)).then(Row::default);
        let rows = match self.has_begun {
            true => indent(rows),
            false => marked("● ".into(), rows),
        };
        gap.into_iter().chain(rows).collect()
    }

    fn commit(&mut self, rows: Vec<Row>) -> Vec<Row> {
        let rows = self.place(rows);
        if !rows.is_empty() {
            (self.has_begun, self.needs_gap) = (true, false);
        }
        rows
    }
}

fn closes(fence: &str, line: &str) -> bool {
    let marks = line.trim();
    !line.starts_with("    ")
        && marks.starts_with(fence)
        && marks.chars().all(|c| fence.contains(c))
}

/// Cuts before the first fence, or else before the last block or the last item of a list.
fn step(lines: &str) -> Option<Step> {
    let (mut depth, mut cut) = (0, None);
    let mut block_start = 0;
    for (event, range) in markdown::parser(lines).into_offset_iter() {
        let start = || lines[..range.start].rfind('\n').map_or(0, |at| at + 1);
        match (&event, depth) {
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), 0)
                if start() == range.start =>
            {
                return Some(match range.start {
                    0 => Step::Fence(language.to_string()),
                    at => Step::Cut(at, true),
                });
            }
            (Event::Start(_) | Event::Rule, 0) => {
                block_start = start();
                cut = (block_start > 0).then_some(Step::Cut(block_start, true));
            }
            (Event::Start(Tag::Item), 1) if start() > block_start => {
                cut = Some(Step::Cut(start(), lines[..start()].ends_with("\n\n")));
            }
            _ => {}
        }
        depth +=
            i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
    }
    cut
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = "# Title\n\nSome **bold** 日本語 text that is long enough to wrap.\nNext.\n\n\
        1. one\n2. two\n   - inner\n\n> quoted\n\n````\nlet a;\n```\n\n````\nAfter.\n\n\
        | a | b |\n|---|--:|\n| 1 | 22 |\n\n---\n\n- loose\n\n- list\n\n[a](http://b) end";

    fn texts(rows: &[Row]) -> Vec<String> {
        rows.iter()
            .map(|row| row.to_string().trim_end().to_owned())
            .collect()
    }

    #[test]
    fn an_answer_looks_the_same_however_it_is_cut_into_pieces() {
        let whole = texts(&marked("● ".into(), markdown::draw(ANSWER, 28)));
        let characters: Vec<_> = ANSWER.chars().collect();
        for size in [1, 2, 3, 7, 40, 1000] {
            let (mut stream, mut rows) = (Stream::default(), Vec::new());
            for piece in characters.chunks(size) {
                stream.push(&piece.iter().collect::<String>());
                rows.extend(stream.settled(30));
                assert!(stream.unsettled(30).len() < 8);
            }
            rows.extend(stream.finish(30));
            assert_eq!(texts(&rows[1..]), whole, "in pieces of {size}");
        }
    }

    #[test]
    fn no_shape_of_text_is_wider_than_the_screen_or_held_without_limit() {
        let table = format!("{}\n{}\n{0}\n", "|word".repeat(40), "|-".repeat(40));
        for text in [
            ">".repeat(20_000),
            "- ".repeat(5000) + "x",
            "語".repeat(20_000),
            table,
        ] {
            let mut stream = Stream::default();
            stream.push(&text);
            let mut rows = stream.settled(30);
            assert!(stream.pending.len() <= LONGEST_BLOCK);
            rows.extend(stream.finish(30));
            assert!(rows.iter().all(|row| row.width() <= 30));
        }
    }
}
