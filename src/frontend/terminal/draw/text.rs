//! Rows of styled text: wrapping, clipping and folding.

use cordon_editor::{shown, width};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;

/// The background of its own style fills the row to the edge of the screen.
pub type Row = Line<'static>;
pub type Piece = Span<'static>;

pub const ACCENT: Color = Color::Cyan;
/// The painter gives these backgrounds shades that suit the terminal's own.
pub const BAND: Color = Color::Indexed(236);
pub const ADDED: Color = Color::Indexed(22);
pub const ADDED_WORDS: Color = Color::Indexed(28);
pub const REMOVED: Color = Color::Indexed(52);
pub const REMOVED_WORDS: Color = Color::Indexed(88);

/// How much of one line is looked at where text is folded, in bytes.
const LONGEST_FOLDED: usize = 2000;

pub fn columns(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| width(&piece.content)).sum()
}

/// Breaks after spaces where it can.
pub fn wrap(pieces: &[Piece], limit: usize) -> Vec<Row> {
    split(pieces, limit, true)
}

/// Breaks at the limit, and keeps every space.
pub fn chop(pieces: &[Piece], limit: usize) -> Vec<Row> {
    split(pieces, limit, false)
}

fn split(pieces: &[Piece], limit: usize, by_words: bool) -> Vec<Row> {
    let printable = |piece: &Piece| Span::styled(shown(&piece.content), piece.style);
    let pieces: Vec<_> = pieces.iter().map(printable).collect();
    if columns(&pieces) <= limit {
        return vec![pieces.into()];
    }
    let cells = pieces.iter().flat_map(|piece| {
        let graphemes = piece.content.graphemes(true);
        graphemes.map(|grapheme| (grapheme, piece.style))
    });
    let cells: Vec<_> = cells.collect();
    let (mut rows, mut start) = (Vec::new(), 0);
    while start < cells.len() {
        let mut used = 0;
        let fitting = cells[start..].iter().take_while(|cell| {
            used += width(cell.0);
            used <= limit
        });
        let mut end = start + fitting.count().max(1);
        if by_words && end < cells.len() {
            // Chinese and Japanese have no spaces, and break anywhere.
            let may_break = |&at: &usize| cells[at].0 == " " || width(cells[at - 1].0) > 1;
            end = (start + 1..=end).rfind(may_break).unwrap_or(end);
        }
        let runs = cells[start..end].chunk_by(|one, other| one.1 == other.1);
        let piece = |run: &[(&str, Style)]| {
            Span::styled(run.iter().map(|cell| cell.0).collect::<String>(), run[0].1)
        };
        rows.push(runs.map(piece).collect());
        let spaces = cells[end..]
            .iter()
            .take_while(|cell| by_words && cell.0 == " ");
        start = end + spaces.count();
    }
    rows
}

/// One row, which ends in an ellipsis if it was too long.
pub fn clip(row: impl Into<Row>, limit: usize) -> Row {
    let mut row = row.into();
    for piece in &mut row.spans {
        piece.content = shown(head(&piece.content, LONGEST_FOLDED)).into();
    }
    if columns(&row.spans) > limit {
        row.spans = chop(&row.spans, limit.saturating_sub(1))
            .swap_remove(0)
            .spans;
        row.spans.push("…".dim());
    }
    row
}

/// Each line of `text`, wrapped.
pub fn paragraphs(text: &str, style: Style, limit: usize) -> Vec<Row> {
    let wrapped = |line: &str| wrap(&[Span::styled(line.to_owned(), style)], limit);
    text.lines().flat_map(wrapped).collect()
}

/// As [`paragraphs`], but only the first rows, at a cost that does not grow with the text's length.
pub fn folded(text: &str, style: Style, limit: usize, most: usize) -> Vec<Row> {
    let start = head(text, most.saturating_mul(LONGEST_FOLDED));
    let (mut rows, mut lines) = (Vec::new(), start.lines());
    let mut whole = 0;
    while rows.len() < most
        && let Some(line) = lines.next()
    {
        rows.extend(wrap(&[Span::styled(line.to_owned(), style)], limit));
        whole += usize::from(rows.len() <= most);
    }
    rows.truncate(most);
    rows.extend(more(text.lines().count() - whole));
    rows
}

/// Says how many lines are left out, if any are.
pub fn more(lines: usize) -> Option<Row> {
    (lines > 0).then(|| format!("… {}", counted(lines, "more line")).dim().into())
}

/// Puts `first` before the first row, and `rest` before the others.
pub fn gutter(mut rows: Vec<Row>, first: Piece, rest: Piece) -> Vec<Row> {
    for (index, row) in rows.iter_mut().enumerate() {
        row.spans
            .insert(0, if index == 0 { &first } else { &rest }.clone());
    }
    rows
}

pub fn indent(rows: Vec<Row>) -> Vec<Row> {
    gutter(rows, "  ".into(), "  ".into())
}

/// Puts a mark of two columns before the rows.
pub fn marked(mark: Piece, rows: Vec<Row>) -> Vec<Row> {
    gutter(rows, mark, "  ".into())
}

pub fn shade(row: &mut Row, colour: Color) {
    row.style.bg = Some(colour);
    for piece in &mut row.spans {
        piece.style.bg.get_or_insert(colour);
    }
}

pub fn padding(columns: usize) -> Piece {
    " ".repeat(columns).into()
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

pub fn last<T>(mut rows: Vec<T>, count: usize) -> Vec<T> {
    rows.split_off(rows.len().saturating_sub(count))
}

/// A line of a command's output without its colours, and as its progress bar was last drawn. Any
/// other sequence stays, and is spelt out.
pub fn output_line(line: &str) -> String {
    let line = line.rsplit('\r').find(|part| !part.is_empty());
    let mut parts = line.unwrap_or_default().split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        match rest.strip_prefix(['m', 'K']) {
            Some(rest) => plain += rest,
            None => plain.extend(["\x1b[", part]),
        }
    }
    plain
}
