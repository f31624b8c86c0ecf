//! Text objects: words, quoted strings and brackets.

use super::cells::{Cells, Class};
use super::motion::{Kind, Region};

/// A failure gives the position at which the cursor is left.
pub fn select(
    cells: &Cells,
    at: usize,
    kind: char,
    is_around: bool,
    count: usize,
) -> Result<Region, usize> {
    let pair = match kind {
        'w' | 'W' => return words(cells, at, kind == 'W', is_around, count),
        '"' | '\'' | '`' => return quoted(cells, at, kind, is_around, count).ok_or(at),
        '(' | ')' | 'b' => ['(', ')'],
        '{' | '}' | 'B' => ['{', '}'],
        '[' | ']' => ['[', ']'],
        '<' | '>' => ['<', '>'],
        _ => return Err(at),
    };
    bracketed(cells, at, pair, is_around, count).ok_or(at)
}

/// The next character, passing over the end of a line that has any.
fn forward(cells: &Cells, at: usize) -> Option<usize> {
    (at + 1..=cells.last).find(|&at| cells.on_character(at) == at)
}

fn backward(cells: &Cells, at: usize) -> usize {
    cells.on_character(at.saturating_sub(1))
}

fn words(
    cells: &Cells,
    at: usize,
    is_big: bool,
    is_around: bool,
    count: usize,
) -> Result<Region, usize> {
    let is_blank = |at| cells.class(at, is_big) == Class::Blank;
    let next = |at| cells.next_word(at, is_big, true);
    let (mut start, mut kind) = (cells.run_start(at, is_big), Kind::Inclusive);
    let mut end = match is_blank(start) == is_around {
        true => cells.word_end(start, is_big, true, true)?,
        false => backward(cells, next(start).unwrap_or_else(|at| at)),
    };
    for number in 2..=count {
        let from = forward(cells, end).ok_or(cells.last)?;
        (end, kind) = match (is_blank(from) == is_around, next(from)) {
            (true, _) => (cells.word_end(from, is_big, true, true)?, Kind::Inclusive),
            (false, Err(at)) if number < count => return Err(at),
            (false, Ok(at) | Err(at)) if cells.is_start(at) => (at, Kind::Exclusive),
            (false, Ok(at) | Err(at)) => (at - 1, Kind::Inclusive),
        };
    }
    // With no space after it, a word takes the space before it, unless that is the indent.
    let lacks_space = !is_blank(end) || kind == Kind::Exclusive;
    if is_around && !is_blank(start) && lacks_space && !cells.is_start(start) {
        let before = cells.run_start(start - 1, is_big);
        if is_blank(before) && !cells.is_start(before) {
            start = before;
        }
    }
    Ok(Region::between(start, end, kind))
}

fn is_escaped(cells: &Cells, at: usize) -> bool {
    let before = (0..at).rev().take_while(|&at| cells.char(at) == '\\');
    before.count() % 2 == 1
}

fn quoted(cells: &Cells, at: usize, quote: char, is_around: bool, count: usize) -> Option<Region> {
    let line = cells.start(at)..cells.end(at);
    let is_quote = |&at: &usize| cells.char(at) == quote && !is_escaped(cells, at);
    let quotes: Vec<_> = line.clone().filter(is_quote).collect();
    let before = quotes.partition_point(|&quote| quote < at);
    // On a quote, only counting from the line's start tells whether it opens or closes.
    let first = match is_quote(&at) {
        true => before - before % 2,
        false => before.saturating_sub(1),
    };
    let (mut start, mut end) = (*quotes.get(first)?, quotes.get(first + 1)? + 1);
    if is_around && cells.is_space(end) {
        end = (end..).find(|&at| !cells.is_space(at))?;
    } else if is_around {
        start -= (line.start..start)
            .rev()
            .take_while(|&at| cells.is_space(at))
            .count();
    } else if count == 1 {
        (start, end) = (start + 1, end - 1);
    }
    Some(Region::between(start, end, Kind::Exclusive))
}

/// The first `wanted` on the `way` that no `other` before it accounts for.
fn unmatched(
    cells: &Cells,
    mut way: impl Iterator<Item = usize>,
    [wanted, other]: [char; 2],
) -> Option<usize> {
    let mut depth = 0;
    way.find(|&at| {
        let c = cells.char(at);
        if (c == wanted || c == other) && !is_escaped(cells, at) {
            depth += if c == wanted { -1 } else { 1 };
        }
        depth < 0
    })
}

fn bracketed(
    cells: &Cells,
    mut at: usize,
    [open, close]: [char; 2],
    is_around: bool,
    count: usize,
) -> Option<Region> {
    if open == '{' {
        at = at.max(cells.indent(at));
    }
    at += usize::from(cells.char(at) == open);
    let outward = |at, _| unmatched(cells, (0..at).rev(), [open, close]);
    let onward = |at, _| unmatched(cells, at + 1..cells.last, [open, close]);
    let start = match outward(at, 0) {
        Some(_) => (0..count).try_fold(at, outward)?,
        None => (0..count).try_fold(at, onward)?,
    };
    let end = unmatched(cells, start + 1..cells.last, [close, open])?;
    if is_around {
        return Some(Region::between(start, end, Kind::Inclusive));
    }
    // A closing bracket on a line of its own stays there, with its indent.
    let (start, mut last) = (forward(cells, start)?, backward(cells, end));
    let mut is_alone = cells.is_start(end);
    while last < cells.indent(last) {
        let was_start = cells.is_start(last);
        (is_alone, last) = (true, backward(cells, last));
        if was_start {
            break;
        }
    }
    Some(match is_alone {
        true => Region::between(start, forward(cells, last)?, Kind::Exclusive),
        false if start <= last => Region::between(start, last, Kind::Inclusive),
        false => Region::between(start, start, Kind::Exclusive),
    })
}
