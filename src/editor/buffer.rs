//! Text with a cursor, and its undo history. Positions are byte offsets between graphemes.

use std::collections::VecDeque;
use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

const UNDO_STEPS: usize = 200;

#[derive(Default)]
pub struct Buffer {
    text: String,
    cursor: usize,
    undone: Vec<(String, usize)>,
    done: VecDeque<(String, usize)>,
}

/// One line of text as a terminal may be given it.
pub fn shown(text: &str) -> String {
    cordon_text::printable(text.replace('\t', "    "))
}

/// The columns that [`shown`] text takes.
pub fn width(text: &str) -> usize {
    match text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        true => text.len(),
        false => shown(text).width(),
    }
}

impl Buffer {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn cursor(&self) -> usize {
        self.cursor
    }

    pub fn move_to(&mut self, position: usize) {
        self.cursor = self.text.floor_char_boundary(position);
    }

    /// Leaves the cursor after the new text, and gives the old.
    pub fn replace(&mut self, range: Range<usize>, text: &str) -> String {
        let old = self.text[range.clone()].to_owned();
        self.cursor = range.start + text.len();
        self.text.replace_range(range, text);
        old
    }

    pub fn insert(&mut self, text: &str) {
        self.replace(self.cursor..self.cursor, text);
    }

    /// Replaces all of the text, as one step of undo.
    pub fn set(&mut self, text: &str) {
        self.checkpoint();
        self.replace(0..self.text.len(), text);
    }

    /// Marks the state that the next undo goes back to.
    pub fn checkpoint(&mut self) {
        self.undone.clear();
        self.done.pop_back_if(|(text, _)| *text == self.text);
        if self.done.len() == UNDO_STEPS {
            self.done.pop_front();
        }
        self.done.push_back((self.text.clone(), self.cursor));
    }

    pub fn undo(&mut self) {
        self.done.pop_back_if(|(text, _)| *text == self.text);
        if let Some(state) = self.done.pop_back() {
            self.undone.push((self.text.clone(), self.cursor));
            (self.text, self.cursor) = state;
        }
    }

    pub fn redo(&mut self) {
        if let Some(state) = self.undone.pop() {
            self.done.push_back((self.text.clone(), self.cursor));
            (self.text, self.cursor) = state;
        }
    }

    pub fn before(&self) -> usize {
        let grapheme = self.text[..self.cursor].graphemes(true).next_back();
        self.cursor - grapheme.map_or(0, str::len)
    }

    pub fn after(&self) -> usize {
        let grapheme = self.text[self.cursor..].graphemes(true).next();
        self.cursor + grapheme.map_or(0, str::len)
    }

    pub fn line_start(&self) -> usize {
        self.text[..self.cursor].rfind('\n').map_or(0, |at| at + 1)
    }

    pub fn line_end(&self) -> usize {
        let rest = &self.text[self.cursor..];
        self.cursor + rest.find('\n').unwrap_or(rest.len())
    }

    /// The start of the word before the cursor, where `is_word` says what words are made of.
    pub fn word_before(&self, is_word: impl Fn(char) -> bool) -> usize {
        let text = self.text[..self.cursor].trim_end_matches(|c| !is_word(c));
        text.trim_end_matches(is_word).len()
    }

    pub fn word_after(&self, is_word: impl Fn(char) -> bool) -> usize {
        let rest = self.text[self.cursor..].trim_start_matches(|c| !is_word(c));
        self.text.len() - rest.trim_start_matches(is_word).len()
    }

    /// The rows that the text takes in this many columns. They break after a space where they can.
    pub fn rows(&self, columns: usize) -> Vec<Range<usize>> {
        let (mut rows, mut start, mut used, mut last_break) = (Vec::new(), 0, 0, None);
        for (at, grapheme) in self.text.grapheme_indices(true) {
            if grapheme == "\n" {
                rows.push(start..at);
                (start, used, last_break) = (at + 1, 0, None);
                continue;
            }
            while used + width(grapheme) > columns && at > start {
                let end = last_break.take().unwrap_or(at);
                rows.push(start..end);
                (start, used) = (end, width(&self.text[end..at]));
            }
            used += width(grapheme);
            if grapheme == " " {
                last_break = Some(at + 1);
            }
        }
        rows.push(start..self.text.len());
        rows
    }

    /// The cursor's row among `rows`, and its column.
    pub fn place(&self, rows: &[Range<usize>]) -> (usize, usize) {
        let row = rows.partition_point(|row| row.start <= self.cursor) - 1;
        (row, width(&self.text[rows[row].start..self.cursor]))
    }

    /// The position this many rows below the cursor, if there is such a row.
    pub fn rows_away(&self, columns: usize, distance: isize) -> Option<usize> {
        let rows = self.rows(columns);
        let (row, column) = self.place(&rows);
        let row = row.checked_add_signed(distance)?;
        let (range, mut used) = (rows.get(row)?, 0);
        let is_wrapped = rows
            .get(row + 1)
            .is_some_and(|next| next.start == range.end);
        let mut graphemes = self.text[range.clone()].grapheme_indices(true);
        let found = graphemes.find(|(at, grapheme)| {
            used += width(grapheme);
            used > column || is_wrapped && at + grapheme.len() == range.len()
        });
        Some(found.map_or(range.end, |(at, _)| range.start + at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_break_at_spaces_and_count_wide_characters_twice() {
        let mut buffer = Buffer::default();
        buffer.set("one two three\n日本語です👩‍💻");
        let rows = buffer.rows(8);
        let texts: Vec<_> = rows.iter().map(|row| &buffer.text[row.clone()]).collect();
        assert_eq!(texts, ["one two ", "three", "日本語で", "す👩‍💻"]);
        assert_eq!(buffer.place(&rows), (3, 4));
        assert_eq!(&buffer.text[buffer.before()..], "👩‍💻");
        assert_eq!(buffer.rows_away(8, -2), Some("one two thre".len()));
        assert_eq!(buffer.rows_away(8, 1), None);
    }
}
