//! A unified diff, with line numbers, the code's colours and the changed words marked.

use std::ops::Range;

use ratatui::style::{Color, Stylize};
use ratatui::text::Span;
use serde_json::Value;

use super::highlight::Highlighter;
use super::text::{
    ADDED, ADDED_WORDS, Piece, REMOVED, REMOVED_WORDS, Row, chop, gutter, more, padding, shade,
};

#[derive(Default)]
pub struct Diff(Vec<Part>);

enum Part {
    File(String),
    /// A line outside every hunk.
    Note(String),
    Hunk(Hunk),
}

struct Hunk {
    old_start: u64,
    new_start: u64,
    /// Each starts with its sign.
    lines: Vec<String>,
}

impl Diff {
    pub fn parse(text: &str) -> Self {
        let (mut parts, mut lines, mut old_name) = (Vec::new(), text.lines().peekable(), "");
        while let Some(line) = lines.next() {
            if let Some([(old_start, mut old), (new_start, mut new)]) = ranges(line) {
                let mut hunk = Vec::new();
                while let Some(line) = lines.next_if(|line| old + new > 0 || line.starts_with('\\'))
                {
                    old = old.saturating_sub(u64::from(!line.starts_with(['+', '\\'])));
                    new = new.saturating_sub(u64::from(!line.starts_with(['-', '\\'])));
                    hunk.push(line.to_owned());
                }
                parts.push(Part::Hunk(Hunk {
                    old_start,
                    new_start,
                    lines: hunk,
                }));
            } else if let Some(name) = line.strip_prefix("--- ") {
                old_name = name.strip_prefix("a/").unwrap_or(name);
            } else if let Some(name) = line.strip_prefix("+++ ") {
                parts.push(Part::File(match name {
                    "/dev/null" => old_name.to_owned(),
                    name => name.strip_prefix("b/").unwrap_or(name).to_owned(),
                }));
            } else if !line.starts_with("diff --git ") {
                parts.push(Part::Note(line.to_owned()));
            }
        }
        Self(parts)
    }

    /// From the result of an Edit or a Write, if it is one.
    pub fn of_result(result: &Value) -> Option<Self> {
        let hunk = |hunk: &Value| {
            let lines = hunk["lines"].as_array()?.iter().filter_map(Value::as_str);
            Some(Part::Hunk(Hunk {
                old_start: hunk["oldStart"].as_u64()?,
                new_start: hunk["newStart"].as_u64()?,
                lines: lines.map(str::to_owned).collect(),
            }))
        };
        let mut parts: Vec<_> = result["structuredPatch"]
            .as_array()?
            .iter()
            .filter_map(hunk)
            .collect();
        if parts.is_empty() && result["type"] == "create" {
            let lines = result["content"].as_str()?.lines();
            let lines = lines.map(|line| format!("+{line}")).collect();
            parts.push(Part::Hunk(Hunk {
                old_start: 0,
                new_start: 1,
                lines,
            }));
        }
        Some(Self(parts))
    }

    /// `+2 −1`
    pub fn tally(&self) -> Vec<Piece> {
        tally(&self.0)
    }

    /// With a `path`, the diff is of that one file, and does not name it. It shows `most` lines.
    pub fn draw(&self, path: Option<&str>, width: usize, most: usize) -> Vec<Row> {
        let (mut rows, mut left, mut hidden) = (Vec::new(), most, 0);
        let (mut name, mut is_first) = (path.unwrap_or_default(), true);
        for (index, part) in self.0.iter().enumerate() {
            match part {
                Part::File(_) if path.is_some() => {}
                Part::File(file) => {
                    (name, is_first) = (file, true);
                    let rest = &self.0[index + 1..];
                    let own = rest.split(|part| matches!(part, Part::File(_))).next();
                    let title =
                        [vec![file.clone().bold()], tally(own.unwrap_or_default())].concat();
                    rows.extend((!rows.is_empty()).then(Row::default));
                    rows.extend(chop(&title, width));
                }
                Part::Note(note) => rows.extend(chop(&[note.clone().into()], width)),
                Part::Hunk(hunk) => {
                    let shown = hunk.lines.len().min(left);
                    if shown > 0 {
                        rows.extend((!is_first).then(|| Row::from("  ⋮".dim())));
                        rows.extend(hunk.draw(Highlighter::for_path(name), width, shown));
                    }
                    (left, hidden, is_first) =
                        (left - shown, hidden + hunk.lines.len() - shown, false);
                }
            }
        }
        rows.extend(more(hidden));
        rows
    }
}

/// The diff of a question, and the last line that says so if it has been cut.
pub fn split_warning(diff: &str) -> (&str, Option<&str>) {
    match diff.trim_end().rsplit_once("\n\\ ") {
        Some((shown, last)) if last.starts_with("Not shown: ") && !last.contains('\n') => {
            (shown, Some(last))
        }
        _ => (diff, None),
    }
}

fn tally(parts: &[Part]) -> Vec<Piece> {
    let count = |sign| {
        let of_part = |part: &Part| match part {
            Part::Hunk(hunk) => hunk
                .lines
                .iter()
                .filter(|line| line.starts_with(sign))
                .count(),
            _ => 0,
        };
        Some(parts.iter().map(of_part).sum::<usize>()).filter(|&count| count > 0)
    };
    let added = count('+').map(|count| format!(" +{count}").green());
    let removed = count('-').map(|count| format!(" −{count}").red());
    added.into_iter().chain(removed).collect()
}

/// The start and the length of both sides, from `@@ -1,2 +1,3 @@`.
fn ranges(line: &str) -> Option<[(u64, u64); 2]> {
    let (old, new) = line
        .strip_prefix("@@ -")?
        .split(" @@")
        .next()?
        .split_once(" +")?;
    let range = |text: &str| {
        let (start, length) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse().ok()?, length.parse::<u32>().ok()?.into()))
    };
    Some([range(old)?, range(new)?])
}

impl Hunk {
    fn draw(&self, mut new_side: Highlighter, width: usize, most: usize) -> Vec<Row> {
        let (mut old, mut new, mut old_side) = (self.old_start, self.new_start, new_side.clone());
        let highest = old.max(new).saturating_add(self.lines.len() as u64);
        let digits = highest.to_string().len().max(3);
        let mut rows = Vec::new();
        for (line, partner) in self.lines.iter().zip(self.partners()).take(most) {
            let text = line.get(1..).unwrap_or(line);
            let (number, sign, mut pieces, shades) = match line.chars().next() {
                Some('+') => (
                    new,
                    "+ ".green(),
                    new_side.line(text),
                    Some((ADDED, ADDED_WORDS)),
                ),
                Some('-') => (
                    old,
                    "- ".red(),
                    old_side.line(text),
                    Some((REMOVED, REMOVED_WORDS)),
                ),
                Some('\\') => {
                    rows.extend(chop(&[padding(digits + 2), text.to_owned().dim()], width));
                    continue;
                }
                _ => (new, "  ".into(), new_side.line(text), None),
            };
            if shades.is_none() {
                old_side = new_side.clone();
            }
            old = old.saturating_add(u64::from(!line.starts_with('+')));
            new = new.saturating_add(u64::from(!line.starts_with('-')));
            if let Some(((_, strong), partner)) = shades.zip(partner) {
                pieces = mark(pieces, changed(text, &self.lines[partner][1..]), strong);
            }
            let code = chop(&pieces, width.saturating_sub(digits + 3).max(1));
            let number = format!("{number:digits$} ").dim();
            for mut row in gutter(
                gutter(code, sign.clone(), sign),
                number,
                padding(digits + 1),
            ) {
                if let Some((colour, _)) = shades {
                    shade(&mut row, colour);
                }
                rows.push(row);
            }
        }
        rows
    }

    /// Where some lines are replaced by as many, the index of each one's other version.
    fn partners(&self) -> Vec<Option<usize>> {
        let run = |start: usize, sign| {
            let lines = self.lines[start..].iter();
            lines.take_while(|line| line.starts_with(sign)).count()
        };
        let (mut partners, mut start) = (vec![None; self.lines.len()], 0);
        while start < partners.len() {
            let removed = run(start, '-');
            if removed > 0 && run(start + removed, '+') == removed {
                for old in start..start + removed {
                    (partners[old], partners[old + removed]) = (Some(old + removed), Some(old));
                }
            }
            start += removed.max(1);
        }
        partners
    }
}

/// The part of `text` between the start and the end that it shares with `other`, unless that is most of it.
fn changed(text: &str, other: &str) -> Range<usize> {
    let shared = |(one, other): (char, char)| (one == other).then_some(one.len_utf8());
    let start: usize = text.chars().zip(other.chars()).map_while(shared).sum();
    let ends = text[start..]
        .chars()
        .rev()
        .zip(other[start..].chars().rev());
    let end = text.len() - ends.map_while(shared).sum::<usize>();
    match (end - start) * 3 > text.trim().len() * 2 {
        true => 0..0,
        false => start..end,
    }
}

fn mark(pieces: Vec<Piece>, range: Range<usize>, colour: Color) -> Vec<Piece> {
    let (mut marked, mut offset) = (Vec::new(), 0);
    for Span { content, style } in pieces {
        let within = |at: usize| at.saturating_sub(offset).min(content.len());
        let (start, end) = (within(range.start), within(range.end));
        let parts = [
            (0..start, style),
            (start..end, style.bg(colour)),
            (end..content.len(), style),
        ];
        let parts = parts.into_iter().filter(|(part, _)| !part.is_empty());
        marked.extend(parts.map(|(part, style)| Span::styled(content[part].to_owned(), style)));
        offset += content.len();
    }
    marked
}
