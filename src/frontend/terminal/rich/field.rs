//! Text that is being typed, with the editing keys of a shell.

use cordon_editor::{Buffer, shown};

use crate::terminal::draw::text::{Row, counted};
use crate::terminal::keymap::Edit;

/// A paste with more bytes or lines than these is shown as a label.
const LONGEST_SHOWN: usize = 1000;
const MOST_LINES_SHOWN: usize = 10;

#[derive(Default)]
pub struct Field {
    pub buffer: Buffer,
    killed: String,
    /// Each label, and the text that it stands for.
    pastes: Vec<(String, String)>,
}

impl Field {
    pub fn is_empty(&self) -> bool {
        self.buffer.text().is_empty()
    }

    /// Undo goes back a word at a time.
    pub fn type_in(&mut self, character: char, marks_words: bool) {
        if marks_words
            && (character == ' ' || self.is_empty())
            && self.buffer.text().len() < 8 * LONGEST_SHOWN
        {
            self.buffer.checkpoint();
        }
        self.buffer.insert(character.encode_utf8(&mut [0; 4]));
    }

    pub fn paste(&mut self, text: String) {
        self.buffer.checkpoint();
        let lines = text.lines().count();
        if text.len() <= LONGEST_SHOWN && lines <= MOST_LINES_SHOWN {
            return self.buffer.insert(&text);
        }
        let (number, size) = (self.pastes.len() + 1, text.len().div_ceil(1024));
        let label = format!("[paste {number}: {}, {size} KiB]", counted(lines, "line"));
        self.buffer.insert(&label);
        self.pastes.push((label, text));
    }

    /// Replaces all of the text. Only one that is far too long to edit here becomes a label.
    pub fn set(&mut self, text: String) {
        if text.len() > 32 * LONGEST_SHOWN {
            self.buffer.set("");
            self.paste(text);
        } else {
            self.buffer.set(&text.replace("\r\n", "\n"));
        }
    }

    /// The text, with each paste in its label's place.
    pub fn expanded(&self) -> String {
        let (mut text, mut rest) = (String::new(), self.buffer.text());
        while let Some(start) = rest.find("[paste ") {
            let found = self
                .pastes
                .iter()
                .find(|(label, _)| rest[start..].starts_with(label));
            let (length, pasted) = found.map_or((1, "["), |(label, pasted)| (label.len(), pasted));
            text.extend([&rest[..start], pasted]);
            rest = &rest[start + length..];
        }
        text + rest
    }

    pub fn take(&mut self) -> String {
        let text = self.expanded();
        (self.buffer, self.pastes) = Default::default();
        text
    }

    pub fn edit(&mut self, edit: Edit) {
        let (buffer, is_word) = (&mut self.buffer, char::is_alphanumeric);
        let cursor = buffer.cursor();
        let to = match edit {
            Edit::Undo => return buffer.undo(),
            Edit::Yank => {
                buffer.checkpoint();
                return buffer.insert(&self.killed);
            }
            Edit::Left | Edit::DeleteLeft => {
                let label = self
                    .pastes
                    .iter()
                    .find(|(label, _)| buffer.text()[..cursor].ends_with(label));
                label.map_or(buffer.before(), |(label, _)| cursor - label.len())
            }
            Edit::Right | Edit::DeleteRight => buffer.after(),
            Edit::WordLeft | Edit::DeleteWordLeft => buffer.word_before(is_word),
            Edit::WordRight | Edit::DeleteWordRight => buffer.word_after(is_word),
            Edit::DeleteToSpace => buffer.word_before(|c| !c.is_whitespace()),
            Edit::LineStart => buffer.line_start(),
            Edit::LineEnd => buffer.line_end(),
            Edit::DeleteToStart => buffer.line_start().min(buffer.before()),
            Edit::DeleteToEnd => buffer.line_end().max(buffer.after()),
        };
        let range = cursor.min(to)..cursor.max(to);
        match edit {
            Edit::Left
            | Edit::Right
            | Edit::WordLeft
            | Edit::WordRight
            | Edit::LineStart
            | Edit::LineEnd => buffer.move_to(to),
            Edit::DeleteLeft | Edit::DeleteRight => drop(buffer.replace(range, "")),
            _ if range.is_empty() => {}
            _ => {
                buffer.checkpoint();
                self.killed = buffer.replace(range, "");
            }
        }
    }

    /// At `most` so many rows around the cursor, and its row and column among them.
    pub fn rows(&self, width: usize, most: usize) -> (Vec<Row>, (usize, usize)) {
        let rows = self.buffer.rows(width);
        let (row, column) = self.buffer.place(&rows);
        let first = row
            .saturating_sub(most / 2)
            .min(rows.len().saturating_sub(most));
        let shown = rows
            .into_iter()
            .skip(first)
            .take(most)
            .map(|range| shown(&self.buffer.text()[range]).into());
        (shown.collect(), (row - first, column))
    }
}
