//! The commands that change text. Each leaves the cursor where vim does.

use super::cells::Cells;
use super::command::Operator;
use super::motion::{Kind, Region};
use crate::buffer::{Buffer, width};

const SHIFT_WIDTH: usize = 2;
/// The most that a count may make of a put or an insertion, in bytes.
const LONGEST_REPEAT: usize = 1 << 20;

#[derive(Default)]
pub struct Register {
    text: String,
    is_lines: bool,
}

pub fn repeated(text: &str, count: usize) -> String {
    text.repeat(count.min((LONGEST_REPEAT / text.len().max(1)).max(1)))
}

fn go_to_indent(buffer: &mut Buffer, offset: usize) {
    buffer.move_to(offset);
    let line = &buffer.text()[buffer.line_start()..buffer.line_end()];
    let rest = line.trim_start_matches([' ', '\t']).len();
    buffer.move_to(buffer.line_end() - rest);
}

pub fn operate(
    buffer: &mut Buffer,
    cells: &Cells,
    operator: Operator,
    region: Region,
    register: &mut Register,
) {
    let takes_nothing = region.start == region.end
        && (region.kind == Kind::Exclusive
            || operator == Operator::Delete && cells.is_end(region.end));
    let region = region.for_operator(cells, operator);
    let lines = cells.offset(cells.start(region.start))..cells.offset(cells.end(region.end));
    let is_lines = region.kind == Kind::Lines;
    let range = match is_lines {
        true => lines.clone(),
        false => cells.offset(region.start)..cells.offset(region.end),
    };
    if let Operator::Indent | Operator::Dedent = operator {
        let shift = |line: &str| {
            let rest = line.trim_start_matches([' ', '\t']);
            let indent = match (operator, width(&line[..line.len() - rest.len()])) {
                _ if line.is_empty() => 0,
                (Operator::Indent, indent) => indent + SHIFT_WIDTH,
                (_, indent) => indent.saturating_sub(SHIFT_WIDTH),
            };
            " ".repeat(indent) + rest
        };
        let shifted: Vec<_> = buffer.text()[lines.clone()]
            .split('\n')
            .map(shift)
            .collect();
        buffer.replace(lines.clone(), &shifted.join("\n"));
        return go_to_indent(buffer, lines.start);
    }
    if operator == Operator::Yank || is_lines || !takes_nothing {
        let text = buffer.text()[range.clone()].to_owned();
        *register = Register { text, is_lines };
    }
    match operator {
        Operator::Yank => buffer.move_to(cells.offset(region.start)),
        Operator::Delete if is_lines => {
            let range = match range.end < buffer.text().len() {
                true => range.start..range.end + 1,
                false => range.start.saturating_sub(1)..range.end,
            };
            buffer.replace(range.clone(), "");
            go_to_indent(buffer, range.start);
        }
        _ => drop(buffer.replace(range, "")),
    }
}

pub fn put(buffer: &mut Buffer, register: &Register, is_after: bool, count: usize) {
    let text = &register.text;
    if register.is_lines {
        let (at, text) = match is_after {
            true => (buffer.line_end(), format!("\n{text}")),
            false => (buffer.line_start(), format!("{text}\n")),
        };
        buffer.replace(at..at, &repeated(&text, count));
        go_to_indent(buffer, at + usize::from(is_after));
    } else if !text.is_empty() {
        let at = match is_after {
            true => buffer.after().min(buffer.line_end()),
            false => buffer.cursor(),
        };
        buffer.replace(at..at, &repeated(text, count));
        buffer.move_to(if text.contains('\n') {
            at
        } else {
            buffer.before()
        });
    }
}

/// `r`. It fails if the line is too short.
pub fn replace(buffer: &mut Buffer, cells: &Cells, at: usize, with: char, count: usize) -> bool {
    let fits = at + count <= cells.end(at);
    if fits {
        let range = cells.offset(at)..cells.offset(at + count);
        buffer.replace(range, &with.to_string().repeat(count));
        buffer.move_to(buffer.before());
    }
    fits
}

/// `~`. It fails on an empty line.
pub fn swap_case(buffer: &mut Buffer, cells: &Cells, at: usize, count: usize) -> bool {
    let range = cells.offset(at)..cells.offset((at + count).min(cells.end(at)));
    let swap = |c: char| match c.is_uppercase() {
        true => c.to_lowercase().to_string(),
        false => c.to_uppercase().to_string(),
    };
    let swapped: String = buffer.text()[range.clone()].chars().map(swap).collect();
    !buffer.replace(range, &swapped).is_empty()
}

/// `J`. Gives the number of lines that have become one.
pub fn join(buffer: &mut Buffer, count: usize) -> usize {
    let start = buffer.line_start();
    let mut lines = buffer.text()[start..].split('\n').take(count.max(2));
    let mut joined = lines.next().unwrap_or_default().to_owned();
    let (mut length, mut seam, mut taken) = (joined.len(), 0, 1);
    let mut has_space = joined.ends_with([' ', '\t']);
    for line in lines {
        let rest = line.trim_start_matches([' ', '\t']);
        (length, seam, taken) = (length + 1 + line.len(), joined.len(), taken + 1);
        if !(rest.is_empty() || rest.starts_with(')') || joined.is_empty() || has_space) {
            joined.push(' ');
        }
        joined += rest;
        has_space = rest.ends_with([' ', '\t']);
    }
    if taken > 1 || count > 2 {
        buffer.replace(start..start + length, &joined);
        buffer.move_to(start + seam);
    }
    taken
}
