//! The text as vim sees it: a row of characters, in which the end of each line is a position too.

use unicode_segmentation::UnicodeSegmentation;

use crate::buffer::width;

/// Where a motion ends. One that fails may still have moved the cursor.
pub type Moved = Result<usize, usize>;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Blank,
    Punctuation,
    Word,
    Emoji,
    Hiragana,
    Katakana,
    Ideograph,
    Hangul,
}

pub struct Cells<'a> {
    cells: Vec<(usize, &'a str)>,
    /// The last position, which is the end of the last line.
    pub last: usize,
}

impl<'a> Cells<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cells: Vec<_> = text.grapheme_indices(true).collect();
        let last = cells.len();
        cells.push((text.len(), "\n"));
        Self { cells, last }
    }

    pub fn offset(&self, at: usize) -> usize {
        self.cells[at].0
    }

    pub fn at_offset(&self, offset: usize) -> usize {
        self.cells.partition_point(|cell| cell.0 <= offset) - 1
    }

    pub fn char(&self, at: usize) -> char {
        self.cells[at].1.chars().next().unwrap_or('\n')
    }

    pub fn is_end(&self, at: usize) -> bool {
        self.char(at) == '\n'
    }

    pub fn is_start(&self, at: usize) -> bool {
        at == 0 || self.is_end(at - 1)
    }

    pub fn is_empty_line(&self, at: usize) -> bool {
        self.is_start(at) && self.is_end(at)
    }

    pub fn is_space(&self, at: usize) -> bool {
        matches!(self.char(at), ' ' | '\t')
    }

    pub fn start(&self, at: usize) -> usize {
        (0..=at).rfind(|&at| self.is_start(at)).unwrap_or(0)
    }

    pub fn end(&self, at: usize) -> usize {
        (at..self.last)
            .find(|&at| self.is_end(at))
            .unwrap_or(self.last)
    }

    /// The first position of the line that is no space, which may be its end.
    pub fn indent(&self, at: usize) -> usize {
        let found = (self.start(at)..).find(|&at| !self.is_space(at));
        found.unwrap_or(at)
    }

    /// In normal mode the cursor stands on a character, if its line has one.
    pub fn on_character(&self, at: usize) -> usize {
        at - usize::from(self.is_end(at) && !self.is_start(at))
    }

    /// The start of the line this far below, or of the nearest. It fails only if it cannot move.
    pub fn line_away(&self, at: usize, distance: isize) -> Moved {
        let mut line = self.start(at);
        for _ in 0..distance.unsigned_abs() {
            line = match distance > 0 {
                true if self.end(line) < self.last => self.end(line) + 1,
                false if line > 0 => self.start(line - 1),
                _ if line == self.start(at) => return Err(at),
                _ => break,
            };
        }
        Ok(line)
    }

    /// The column in which the character starts.
    pub fn column(&self, at: usize) -> usize {
        let before = &self.cells[self.start(at)..at];
        before.iter().map(|cell| width(cell.1)).sum()
    }

    pub fn at_column(&self, line: usize, column: usize) -> usize {
        let mut used = 0;
        let found = (line..).find(|&at| {
            used += width(self.cells[at].1);
            used > column || self.is_end(at)
        });
        self.on_character(found.unwrap_or(line))
    }

    /// A word is a run of one class. For `W`, all that is not blank is of one.
    pub fn class(&self, at: usize, is_big: bool) -> Class {
        match self.char(at) {
            c if c.is_whitespace() => Class::Blank,
            _ if is_big => Class::Word,
            '\u{3040}'..='\u{309f}' => Class::Hiragana,
            '\u{30a0}'..='\u{30ff}' => Class::Katakana,
            '\u{3300}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'.. => Class::Ideograph,
            '\u{ac00}'..='\u{d7a3}' => Class::Hangul,
            '\u{1f000}'..='\u{1faff}' => Class::Emoji,
            c if c.is_alphanumeric() || c == '_' => Class::Word,
            _ => Class::Punctuation,
        }
    }

    /// The position after the run of one class that `at` is in. Blanks run across lines.
    fn run_end(&self, at: usize, is_big: bool) -> usize {
        let class = self.class(at, is_big);
        let found = (at..self.last).find(|&at| self.class(at, is_big) != class);
        found.unwrap_or(self.last)
    }

    /// The start of the run of one class that `at` is in, within its line.
    pub fn run_start(&self, at: usize, is_big: bool) -> usize {
        let class = self.class(at, is_big);
        let is_first = |&at: &usize| self.is_start(at) || self.class(at - 1, is_big) != class;
        (0..=at).rfind(is_first).unwrap_or(0)
    }

    /// `w`. An operator's last word `stays` in its line.
    pub fn next_word(&self, from: usize, is_big: bool, stays: bool) -> Moved {
        if from + 1 >= self.last && (from == self.last || !self.is_end(from)) {
            return Err(self.last);
        }
        let after = match self.class(from, is_big) {
            Class::Blank => from + 1,
            _ => self.run_end(from, is_big),
        };
        let is_stop = |&at: &usize| {
            self.class(at, is_big) != Class::Blank
                || self.is_empty_line(at)
                || stays && (self.is_end(at) || self.is_start(at))
        };
        Ok((after..self.last).find(is_stop).unwrap_or(self.last))
    }

    /// `b`
    pub fn previous_word(&self, from: usize, is_big: bool) -> Moved {
        let is_stop =
            |&at: &usize| self.class(at, is_big) != Class::Blank || self.is_empty_line(at);
        match (0..from).rfind(is_stop) {
            Some(at) => Ok(self.run_start(at, is_big)),
            None if from > 0 => Ok(0),
            None => Err(0),
        }
    }

    /// `e`. With `stays`, the end of a word is its own. An `object` ends at an empty line too.
    pub fn word_end(&self, from: usize, is_big: bool, stays: bool, is_object: bool) -> Moved {
        let is_word = |at| self.class(at, is_big) != Class::Blank;
        let first = from + usize::from(!(stays && is_word(from)));
        match (first..=self.last).find(|&at| is_word(at) || is_object && self.is_empty_line(at)) {
            Some(at) if is_word(at) => Ok(self.run_end(at, is_big) - 1),
            Some(at) => Ok(at),
            None => Err(self.last),
        }
    }
}
