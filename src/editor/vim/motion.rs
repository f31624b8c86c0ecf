//! Where a motion leads, and the text that an operator takes on the way.

use super::cells::{Cells, Class, Moved};
use super::command::{Find, Motion, Operator};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Exclusive,
    Inclusive,
    Lines,
}

#[derive(Clone, Copy)]
pub struct Region {
    pub start: usize,
    pub end: usize,
    pub kind: Kind,
}

/// What motions keep between commands.
#[derive(Default)]
pub struct Memory {
    pub find: Option<Find>,
    /// The column that `j` and `k` aim for, once one of them or `$` has been used.
    pub column: Option<usize>,
}

impl Region {
    pub fn between(one: usize, other: usize, kind: Kind) -> Self {
        Self {
            start: one.min(other),
            end: one.max(other),
            kind,
        }
    }

    /// Applies vim's exceptions for text that spans lines. The result is exclusive, or whole lines.
    pub fn for_operator(mut self, cells: &Cells, operator: Operator) -> Self {
        let spans_lines = |region: &Self| cells.end(region.start) < region.end;
        let is_in_indent = self.start <= cells.indent(self.start);
        if self.kind == Kind::Exclusive && spans_lines(&self) && cells.is_start(self.end) {
            self.end -= 1;
            if is_in_indent {
                self.kind = Kind::Lines;
            }
        }
        if self.kind == Kind::Inclusive {
            self.end += usize::from(!cells.is_end(self.end));
            self.kind = Kind::Exclusive;
        }
        let leaves_blanks = (self.end..cells.end(self.end)).all(|at| cells.is_space(at));
        if operator == Operator::Delete && spans_lines(&self) && is_in_indent && leaves_blanks {
            self.kind = Kind::Lines;
        }
        self
    }
}

/// A failure gives the position at which the cursor is left.
pub fn follow(
    cells: &Cells,
    from: usize,
    motion: Motion,
    given: Option<usize>,
    operator: Option<Operator>,
    memory: &mut Memory,
) -> Result<(usize, Kind), usize> {
    let count = given.unwrap_or(1);
    let line = |number: usize| {
        let start = cells.line_away(0, number as isize - 1).unwrap_or(0);
        (cells.on_character(cells.indent(start)), Kind::Lines)
    };
    let reached = match motion {
        Motion::Key(key @ ('j' | 'k')) => {
            let line = cells.line_away(from, count as isize * if key == 'j' { 1 } else { -1 })?;
            let column = *memory.column.get_or_insert(cells.column(from));
            return Ok((cells.at_column(line, column), Kind::Lines));
        }
        Motion::Key('$') => {
            memory.column = Some(usize::MAX);
            let line = cells.line_away(from, count as isize - 1)?;
            return Ok((cells.on_character(cells.end(line)), Kind::Inclusive));
        }
        Motion::Key(key @ ('h' | 'l')) => {
            let to = match (key, operator) {
                ('h', _) => from.saturating_sub(count).max(cells.start(from)),
                (_, Some(_)) => (from + count).min(cells.end(from)),
                (_, None) => cells.on_character((from + count).min(cells.end(from))),
            };
            if to == from && operator.is_none() {
                return Err(from);
            }
            (to, Kind::Exclusive)
        }
        Motion::Key('0') => (cells.start(from), Kind::Exclusive),
        Motion::Key('^') => (cells.on_character(cells.indent(from)), Kind::Exclusive),
        Motion::Key('G') => line(given.unwrap_or(cells.last + 1)),
        Motion::FirstLine => line(count),
        Motion::Find(find) => {
            memory.find = Some(find);
            search(cells, from, find, count, false).ok_or(from)?
        }
        Motion::Key(key @ (';' | ',')) => {
            let mut find = memory.find.ok_or(from)?;
            find.is_forward ^= key == ',';
            search(cells, from, find, count, count == 1).ok_or(from)?
        }
        Motion::Key(key) => {
            memory.column = None;
            words(cells, from, key, count, operator)?
        }
        // Rows are the buffer's business.
        Motion::Row(_) => return Err(from),
    };
    memory.column = None;
    Ok(reached)
}

/// A `t` that is repeated `skips` the character that stopped it last.
fn search(
    cells: &Cells,
    from: usize,
    find: Find,
    count: usize,
    skips: bool,
) -> Option<(usize, Kind)> {
    let is_target = |&at: &usize| cells.char(at) == find.target;
    let (short, skipped) = (
        usize::from(find.is_till),
        usize::from(skips && find.is_till),
    );
    if find.is_forward {
        let ahead = (from + 1..cells.end(from)).skip(skipped);
        Some((
            ahead.filter(is_target).nth(count - 1)? - short,
            Kind::Inclusive,
        ))
    } else {
        let behind = (cells.start(from)..from).rev().skip(skipped);
        Some((
            behind.filter(is_target).nth(count - 1)? + short,
            Kind::Exclusive,
        ))
    }
}

fn words(
    cells: &Cells,
    from: usize,
    key: char,
    count: usize,
    operator: Option<Operator>,
) -> Result<(usize, Kind), usize> {
    let (is_big, key) = (key.is_uppercase(), key.to_ascii_lowercase());
    // `cw` leaves the space after the word.
    let is_change = key == 'w'
        && operator == Some(Operator::Change)
        && cells.class(from, is_big) != Class::Blank;
    let step = |at: usize, number: usize| -> Moved {
        match key {
            // Blanks at the start of the text end the motion, whatever its count.
            'b' if at == 0 && number > 1 && !cells.is_end(0) => Ok(0),
            'b' => cells.previous_word(at, is_big),
            'w' if !is_change => cells.next_word(at, is_big, operator.is_some() && number == count),
            _ => cells.word_end(at, is_big, is_change && number == 1, false),
        }
    };
    let to = match (1..=count).try_fold(from, step) {
        Err(at) if key == 'b' => return Err(at),
        Ok(at) | Err(at) => at,
    };
    Ok(match to > from && cells.on_character(to) != to {
        true => (to - 1, Kind::Inclusive),
        false if key == 'e' || is_change => (to, Kind::Inclusive),
        false => (to, Kind::Exclusive),
    })
}
